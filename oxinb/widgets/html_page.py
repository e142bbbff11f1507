"""HTML that Python draws. Its buttons and fields call back, and may be answered with a file."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import anywidget
import traitlets

from oxinb.views.graph.payload import static


@dataclass(frozen=True)
class Press:
    """A control's `data-` attributes and its value. `view` is where it was pressed.

    `in_jupyter`: that is a page of JupyterLab's, where a download works. `file` is the content of an upload.
    """

    action: str
    name: str = ""
    item: str = ""
    value: str = ""
    view: str = ""
    in_jupyter: bool = False
    file: bytes | None = None


class HtmlPage(anywidget.AnyWidget):
    _esm = static("dom.js") + Path(__file__).with_name("html_page.js").read_text("utf-8")
    _css = static("graph.css") + Path(__file__).with_name("explorer.css").read_text("utf-8")
    html = traitlets.Unicode().tag(sync=True)
    progress = traitlets.List[Any](["", 0]).tag(sync=True)

    def __init__(self, pressed: Callable[["HtmlPage", Press], None]) -> None:
        super().__init__()
        pieces: list[bytes] = []  # Jupyter drops the connection on a message of over 10 MB

        def receive(_: Any, content: dict[str, Any], buffers: list[memoryview]) -> None:
            pieces[:] = [*([] if content.get("first") else pieces), *map(bytes, buffers)]
            if content.get("last", True):
                known = {each.name: content[each.name] for each in fields(Press) if each.name in content}
                file = b"".join(pieces) if "last" in content else None
                pieces[:] = [] if "last" in content else pieces
                pressed(self, Press(**known, file=file))

        self.on_msg(receive)

    def download(self, name: str, data: bytes, view: str) -> None:
        self.send({"name": name, "view": view}, [data])
