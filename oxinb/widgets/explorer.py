"""The explorer: passes each press to its action, and draws the state that comes of it."""

import copy
import html
import itertools
from dataclasses import replace
from typing import Any

import ipywidgets as widgets
import pandas as pd

from oxinb.analyses.compare.result import Comparison
from oxinb.backends.registry import devices
from oxinb.model.inputs.given import Given
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.model import Model, ModelLike
from oxinb.model.pipeline import Pipeline
from oxinb.placement.result import Placement
from oxinb.results.result import Result
from oxinb.rows import rows_of
from oxinb.runtime.engine import DeviceRow
from oxinb.runtime.providers import DIRECTML
from oxinb.widgets.actions import Actions
from oxinb.widgets.analyses import PLACEMENT, RUN
from oxinb.widgets.calls import Named
from oxinb.widgets.downloads import file_for, fix_file, save_into
from oxinb.widgets.graph import GraphWidget
from oxinb.widgets.html_page import HtmlPage, Press
from oxinb.widgets.jobs import Jobs, failure_of
from oxinb.widgets.lasting import Lasting
from oxinb.widgets.pages import TITLES, Pages, by_switch_name
from oxinb.widgets.state import State
from oxinb.widgets.subject import keep_upload, open_address
from oxinb.wording import listing

_FOLDER = "oxinb-files"  # where a page cannot download, as in VS Code
_ONLY_LOOKING = ("tab", "options", "chart", "sort", "page", "node", "cancel")


class Explorer:
    """What `oxinb.explore` returns. Its properties give what is on show, and follow the clicks."""

    def __init__(self, source: ModelLike | Pipeline | Result, shapes: Shapes | None, inputs: Given) -> None:
        rows = rows_of(DeviceRow, devices())
        self._devices = by_switch_name(rows)
        self._head, self._graph, self._body = HtmlPage(self._pressed), GraphWidget(), HtmlPage(self._pressed)
        self._box = widgets.VBox([self._head, self._graph, self._body])
        for name in ("oxinb-explorer", "tex2jax_ignore", "mathjax_ignore"):
            self._box.add_class(name)
        self._lasting, self._still, self._drawings = Lasting(self._box), object(), itertools.count()
        self._jobs = Jobs(lambda doing, share: setattr(self._head, "progress", [doing, round(share, 2)]), self._redraw)
        self._actions = Actions(self._jobs, self._devices)
        given = None if inputs is None else Named(copy.deepcopy(inputs), "inputs", "yours from Python", 0)
        provider = min(name for name in self._devices if name.startswith(DIRECTML) and "@" not in name)
        self._actions.show(open_address(source), provider=provider, shapes=copy.copy(shapes or {}), given=given)
        self._redraw(bare=self._state.choice is not None)

    @property
    def model(self) -> Model | Pipeline | None:
        """The chosen version. None while a saved result is on show."""
        return self._state.choice.subject.model if self._state.choice else None

    @property
    def placement(self) -> Placement | None:
        """The placement whose graph is on show."""
        return self._on_show(PLACEMENT)  # type: ignore[no-any-return]

    @property
    def run(self) -> Comparison | None:
        """The comparison on show, judged by the tolerance control."""
        return self._on_show(RUN)  # type: ignore[no-any-return]

    @property
    def runs(self) -> dict[str, Comparison]:
        """Every variant of this model that has been run, by label."""
        return self._state.runs

    @property
    def results(self) -> dict[str, Result]:
        """The further results for these settings, such as "layer_errors" or "sweep"."""
        if saved := self._state.saved:
            return {saved._kind: saved}
        return {name: each for name, each in self._state.current.items() if name not in (PLACEMENT, RUN)}

    @property
    def node(self) -> "pd.Series[Any] | None":
        """The selected row of `placement.nodes`."""
        if self.placement is None:
            return None
        rows = self.placement.nodes[self.placement.nodes["id"] == self._graph.selected]
        return rows.iloc[0] if len(rows) else None

    @property
    def code(self) -> str:
        """A few lines that give the same results without the widget."""
        return self._state.code

    def measure(self) -> Comparison | None:
        """Press Run, and wait for the result. None if the run fails; the widget says why."""
        self._jobs.wait()
        before = self.run
        self._pressed(self._head, Press("start", RUN))
        self._jobs.wait()
        return self.run if self.run is not before and RUN in self._state.current else None

    @property
    def _state(self) -> State:
        return self._actions.state

    def _on_show(self, name: str) -> Any:
        return shown.result if (shown := self._state.shown.get(name)) else None

    def _pressed(self, page: HtmlPage, press: Press) -> None:
        def act() -> None:
            if press.action == "download":
                self._download(page, press)
            elif press.action == "take":
                self._take(page, press)
            elif press.action == "node":
                self._graph.selected = press.name
                self._actions.update(tab="where")
            else:
                uploaded = press if press.file is None else replace(press, value=keep_upload(press.value, press.file))
                getattr(self._actions, press.action)(uploaded)

        with self._actions.lock:
            if press.action not in _ONLY_LOOKING and not (press.action == "start" and self._state.refused):
                self._actions.update(message="", notice="")
            self._actions.update(refused=self._state.refused and press.action in _ONLY_LOOKING)
            if failure := failure_of(act):
                self._actions.update(refused=press.action in ("set", "size"))
            self._redraw(failure)

    def _download(self, page: HtmlPage, press: Press) -> None:
        old = [TITLES[name] for name, each in self._state.shown.items() if each.old]
        self._deliver(page, press, *file_for(self._state, press.name, press.item, self._graph))
        if old and press.item == "report":
            notice = f"Marked as old in the report, having been made with other settings: {listing(old)}."
            self._actions.update(notice=f"{self._state.notice} {notice}".strip())

    def _take(self, page: HtmlPage, press: Press) -> None:
        """Download a fixed model, unless the file that it was made from has changed since."""
        if self._state.choice and self._actions.is_rewritten():
            return self._actions.update(notice=f"{self._state.notice} Nothing was downloaded: press Advise again.")
        path = self._deliver(page, press, *fix_file(self._state, press.name, press.item))
        key = self._state.key, press.name
        self._actions.update(taken={**self._state.taken, key: (press.item, path)})

    def _deliver(self, page: HtmlPage, press: Press, name: str, data: bytes) -> str:
        """Return the file's path, or nothing where the browser has it."""
        folder = self._state.settings.folder
        if press.in_jupyter and not folder:
            page.download(name, data, press.view)
            return ""
        path = save_into(folder or _FOLDER, name, data)
        self._actions.update(notice=f"Saved as {path}")
        return str(path)

    def _redraw(self, failure: str = "", *, bare: bool = False) -> None:
        """`bare`: only the cards and the graph's picture, so that the browser can paint while the rest is drawn."""
        with self._actions.lock:
            if failure:
                self._actions.update(message=failure)
            if failure := failure_of(lambda: self._draw(bare)):  # such as a saved table that holds what it should not
                self._actions.update(message=failure)
                self._body.html = ""
                if failure_of(lambda: setattr(self._head, "html", self._pages.draw("head"))):
                    self._head.html = f'<p class="oxinb-message">{html.escape(failure)} Run the cell again.</p>'

    @property
    def _pages(self) -> Pages:
        return Pages(self._state, self._devices, self._jobs.busy)

    def _draw(self, bare: bool) -> None:
        state, pages, placed = self._state, self._pages, self._state.shown.get(PLACEMENT)
        # With a number, so that a box goes back from text that was refused also when nothing else changes.
        number = f"<i hidden>{next(self._drawings)}</i>"
        self._head.html, self._body.html = pages.draw("head") + number, "" if bare else pages.draw("body") + number
        self._graph.layout.display = None if placed and state.tab == "where" else "none"
        (self._graph.add_class if placed and placed.old else self._graph.remove_class)("oxinb-old")
        if placed:
            self._graph.show(placed.result, state.columns, bare=bare)
        if self._lasting.is_on_show and self._still != state.shown:
            self._show_still(again=True)

    def _show_still(self, *, again: bool) -> None:
        self._still = self._state.shown
        self._lasting.show_static(self._pages.draw("still"), repr(self), again=again)

    def __repr__(self) -> str:
        current = self._state.current
        return repr(self._state.saved or current.get(RUN) or current.get(PLACEMENT) or self.placement)

    def _ipython_display_(self) -> None:
        with self._actions.lock:
            self._lasting.show_widget()
            self._redraw()
            self._show_still(again=False)
