"""A page of the explorer: HTML whose buttons call back into Python, which may answer with a file."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget
import traitlets


class HtmlPage(anywidget.AnyWidget):
    _esm = Path(__file__).with_name("html_page.js").read_text("utf-8")
    _css = Path(__file__).with_name("explorer.css").read_text("utf-8")
    html = traitlets.Unicode().tag(sync=True)

    def __init__(self, pressed: Callable[["HtmlPage", dict[str, str]], None]) -> None:
        """`pressed` gets the `data-` attributes of the button."""
        super().__init__()

        def receive(_: Any, content: dict[str, str], _buffers: Any) -> None:
            pressed(self, content)

        self.on_msg(receive)

    def download(self, name: str, data: bytes, view: str) -> None:
        self.send({"name": name, "view": view}, [data])
