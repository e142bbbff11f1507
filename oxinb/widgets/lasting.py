"""Shows a widget together with a static form, which takes its place in a notebook that has lost its kernel."""

import itertools
import uuid
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets
import traitlets
from IPython import display

from oxinb.views.html import templates

_macros: Any = templates.get_template("lasting.html").module


class _Keeper(anywidget.AnyWidget):
    """Never on show: it writes `still` into the notebook of any page that is open."""

    _esm = Path(__file__).with_name("lasting.js").read_text("utf-8")
    still = traitlets.Dict().tag(sync=True)


class Lasting:
    """The static form is an output of its own, so that it can follow the widget without drawing that again."""

    def __init__(self, widget: ipywidgets.DOMWidget) -> None:
        self._widget, self._id, self._numbers = widget, f"oxinb-{uuid.uuid4().hex}", itertools.count()
        self._keeper: _Keeper | None = None
        self.is_on_show = False
        widget.add_class("oxinb-live")

    def show_widget(self) -> None:
        bundle = {**self._widget._repr_mimebundle_(), "text/plain": ""}
        display.display(bundle, raw=True)  # type: ignore[no-untyped-call]

    def show_static(self, html: str, text: str, *, again: bool = False) -> None:
        """`again`: in place of what was shown before."""
        bundle = {"text/html": str(_macros.lasting(html)), "text/plain": text}
        metadata = {"oxinb": {"id": self._id, "number": next(self._numbers)}}
        display.display(bundle, raw=True, metadata=metadata, display_id=self._id, update=again)  # type: ignore[no-untyped-call]
        self.is_on_show = True
        if again:
            self._keeper = self._keeper or _Keeper()
            self._keeper.still = {"data": bundle, "metadata": metadata}
