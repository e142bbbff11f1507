"""An upload button that sends its file in pieces: Jupyter drops the connection on a message of over 10 MB."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import anywidget


class Upload(anywidget.AnyWidget):
    _esm = Path(__file__).with_name("upload.js").read_text("utf-8")

    def __init__(self, uploaded: Callable[[str, bytes], None]) -> None:
        super().__init__()
        pieces: list[bytes] = []

        def receive(_: Any, content: dict[str, Any], buffers: list[memoryview]) -> None:
            if content["first"]:
                pieces.clear()
            pieces.extend(map(bytes, buffers))
            if content["last"]:
                uploaded(content["name"], b"".join(pieces))
                pieces.clear()

        self.on_msg(receive)
