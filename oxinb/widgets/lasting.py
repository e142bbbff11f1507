"""Shows a widget together with a static form, which takes its place in a notebook that has lost its kernel."""

import uuid
from typing import Any

import ipywidgets
from IPython import display

from oxinb.views.html import templates

_macros: Any = templates.get_template("lasting.html").module


class Lasting:
    """The static form is an output of its own, so that it can follow the widget without drawing that again."""

    def __init__(self, widget: ipywidgets.DOMWidget) -> None:
        self._widget, self._id = widget, f"oxinb-{uuid.uuid4().hex}"
        self.is_on_show = False
        widget.add_class("oxinb-live")

    def show_widget(self) -> None:
        bundle = {**self._widget._repr_mimebundle_(), "text/plain": ""}
        display.display(bundle, raw=True)  # type: ignore[no-untyped-call]

    def show_static(self, html: str, text: str, *, again: bool = False) -> None:
        """`again`: in place of what was shown before."""
        bundle = {"text/html": str(_macros.lasting(html)), "text/plain": text}
        display.display(bundle, raw=True, display_id=self._id, update=again)  # type: ignore[no-untyped-call]
        self.is_on_show = True
