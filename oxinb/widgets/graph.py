"""The graph in a notebook. Python folds and lays out; the browser pans, searches and colours."""

import math
import uuid
from typing import Any
from weakref import WeakKeyDictionary, proxy

import anywidget
import traitlets

from oxinb.errors import OxinbError
from oxinb.placement.result import Placement
from oxinb.remedies import Audience, reworded
from oxinb.views.graph.colouring import ARITHMETIC, DEVICE, MEMORY, REASON, Columns, colourings
from oxinb.views.graph.details import node_details
from oxinb.views.graph.excerpt import in_view
from oxinb.views.graph.folding import Folding
from oxinb.views.graph.network import Network
from oxinb.views.graph.payload import nodes_data, scene_data, script, static, texts_data, to_json
from oxinb.views.graph.scene import make_scene
from oxinb.views.graph.svg import picture
from oxinb.wording import quoted

_NEIGHBOURHOOD_STEPS = 2


class _View:
    """One placement, as the user left it."""

    def __init__(self, placement: Placement) -> None:
        self.network = network = Network(placement)
        network.placement = proxy(placement)  # or the cache of views would keep its own keys alive
        self.folding = Folding(network)
        self.nodes = to_json({**nodes_data(network), "key": uuid.uuid4().hex})
        self.selected: str = next((network.rows[node].id for node in network.fallbacks), "")
        self.only: list[int] = []
        self.note = ""
        self.window = [-math.inf, -math.inf, math.inf, math.inf]  # the part of the scene that is on the screen
        self.constants = False
        self.columns: Columns = {}
        self.colourings, self.texts = "", ""
        self.lay_out()

    def lay_out(self) -> None:
        self.drawn = make_scene(self.network, self.folding, only=self.only, constants=self.constants)
        about = {"alone": bool(self.only), "constants": self.constants, "note": self.note if self.only else ""}
        self.scene = to_json(scene_data(self.network, self.drawn) | about)

    def complete(self, columns: Columns) -> None:
        """Add the texts and the colourings. Equal errors may have other tolerances, so only the same objects count."""
        self.texts = self.texts or to_json(texts_data(self.network, Audience.WIDGET))
        is_same = [(t, id(each)) for t, each in columns.items()] == [(t, id(each)) for t, each in self.columns.items()]
        if not (is_same and self.colourings):
            self.colourings, self.columns = to_json(colourings(self.network, columns)), dict(columns)

    def reveal(self, node: int) -> None:
        if node >= self.network.placed or node in self.only:
            return
        if self.only:
            self.act("neighbourhood", node)
        elif self.folding.reveal(node):
            self.lay_out()

    def act(self, action: str, node: int) -> None:
        """For "close", `node` is the number of a frame."""
        network = self.network
        if action == "constants":
            self.constants = not self.constants
        elif action == "neighbourhood" and 0 <= node < network.placed:
            self.only, self.note = network.neighbourhood(node, steps=_NEIGHBOURHOOD_STEPS)
        elif action == "open":
            self.folding.open(node)
        elif action == "close" and node < len(self.drawn.frames):
            self.folding.close(self.drawn.frames[node].rows)
        elif action == "collapse":
            self.only = []
            self.folding.close_all()
        elif action == "whole":
            self.only = []
            self.folding.reveal(node)
        self.lay_out()


class GraphWidget(anywidget.AnyWidget):
    """selected: a node's id, or "". Setting it brings the node into view. colour: the title of what colours nodes."""

    _esm = script("widget.js")
    _css = static("graph.css")

    selected = traitlets.Unicode("").tag(sync=True)
    colour = traitlets.Unicode(DEVICE).tag(sync=True)
    # JSON as text, which ipywidgets passes on without walking through it.
    _nodes = traitlets.Unicode("null").tag(sync=True)
    _texts = traitlets.Unicode("null").tag(sync=True)
    _scene = traitlets.Unicode("null").tag(sync=True)
    _colourings = traitlets.Unicode("[]").tag(sync=True)
    _details = traitlets.Unicode("null").tag(sync=True)

    def __init__(self) -> None:
        self._shown: WeakKeyDictionary[Placement, _View] = WeakKeyDictionary()
        self._placement: Placement | None = None
        self._view: _View | None = None
        super().__init__()
        self.on_msg(self._on_message)

    def show(
        self, placement: Placement, columns: Columns | None = None, colour: str | None = None, *, bare: bool = False
    ) -> None:
        """Draw `placement`, as it was left if it was shown before. Without `colour` the present one stays if it can.

        bare: only the picture, which is quicker. The next call adds the rest.
        """
        columns = columns or {}
        if colour is not None:
            _check_colour(colour, columns)
        if placement not in self._shown:
            self._shown[placement] = _View(placement)
        view = self._shown[placement]
        if not bare:
            view.complete(columns)
        self._placement, self._view = placement, view
        with self.hold_sync():
            self._nodes, self._texts, self._colourings = view.nodes, view.texts or "null", view.colourings or "[]"
            self.colour = colour or (self.colour if self.colour in _titles(columns) else DEVICE)
            self.selected = view.selected
            self._publish(view)

    def svg(self, *, whole: bool) -> str:
        """In the colours on show: what is on the screen, or else as much of the graph as fits a page."""
        view = self._view
        assert view
        shown = None if whole else in_view(view.network, view.drawn, view.window)
        return picture(view.network, view.columns, self.colour, shown)

    def _publish(self, view: _View) -> None:
        node = view.network.position.get(view.selected)
        sections = [] if node is None else node_details(view.network, node, view.columns)
        sections = [
            (title, [(key, text if key else reworded(text, Audience.WIDGET)) for key, text in rows])
            for title, rows in sections
        ]
        with self.hold_sync():
            self._scene, self._details = view.scene, to_json({"id": view.selected, "sections": sections})

    @traitlets.validate("selected")
    def _valid_selected(self, proposal: Any) -> Any:
        if (id := proposal["value"]) and not (self._view and id in self._view.network.position):
            raise OxinbError(f"The graph has no node with the id '{id}'. Take one from placement.nodes['id'].")
        return id

    @traitlets.validate("colour")
    def _valid_colour(self, proposal: Any) -> Any:
        _check_colour(proposal["value"], self._view.columns if self._view else {})
        return proposal["value"]

    @traitlets.observe("selected")
    def _on_selected(self, _: Any) -> None:
        if (view := self._view) and view.selected != self.selected:
            view.selected = self.selected
            if self.selected:
                view.reveal(view.network.position[self.selected])
            self._publish(view)

    def _on_message(self, _: object, content: dict[str, Any], buffers: object) -> None:
        if (view := self._view) and "view" in content:
            view.window = content["view"]
        elif view and "action" in content:
            view.act(content["action"], content["node"])
            self._publish(view)


def _titles(columns: Columns) -> list[str]:
    return [DEVICE, REASON, ARITHMETIC, MEMORY, *columns]


def _check_colour(colour: str, columns: Columns) -> None:
    if colour not in _titles(columns):
        raise OxinbError(f"Nodes cannot be coloured by '{colour}'. Choose from {quoted(_titles(columns))}.")
