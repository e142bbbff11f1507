"""A progress bar that leaves no trace: in a terminal, or in a cell, where a widget would outlive its kernel."""

import html
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_FIRST_SECONDS, _EVERY_SECONDS = 0.5, 0.2


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    ipython: Any = sys.modules.get("IPython")
    in_a_cell = ipython and hasattr(ipython.get_ipython(), "kernel")
    with _in_a_cell(ipython.display.display) if in_a_cell else _in_a_terminal() as report:
        yield report


@contextmanager
def _in_a_terminal() -> Iterator[Callable[[str, float], None]]:
    from tqdm import tqdm  # not at start-up

    layout = "{desc} {bar} {percentage:3.0f}%"
    with tqdm(total=1.0, leave=False, disable=None, bar_format=layout, miniters=0) as bar:

        def report(doing: str, fraction: float) -> None:
            bar.set_description_str(doing, refresh=False)
            bar.update(min(fraction, 1.0) - bar.n)

        yield report


@contextmanager
def _in_a_cell(display: Callable[..., object]) -> Iterator[Callable[[str, float], None]]:
    name, due, shown = uuid.uuid4().hex, time.monotonic() + _FIRST_SECONDS, ""

    def report(doing: str, fraction: float) -> None:
        nonlocal due, shown
        if time.monotonic() > due or (shown and doing != shown):
            bar = f'<progress max="1" value="{min(fraction, 1):.2f}"></progress> {html.escape(doing)}'
            display(
                {"text/html": f'<div class="mathjax_ignore">{bar}</div>'}, raw=True, display_id=name, update=bool(shown)
            )
            due, shown = time.monotonic() + _EVERY_SECONDS, doing or " "

    try:
        yield report
    finally:
        if shown:
            display({"text/plain": ""}, raw=True, display_id=name, update=True)
