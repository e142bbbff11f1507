"""Shows progress in a log, or as a bar that leaves no trace. In a cell, a widget would outlive its kernel."""

import html
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from oxinb.wording import printable

_FIRST_SECONDS, _EVERY_SECONDS, _LINE_SECONDS = 0.5, 0.2, 3


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    ipython: Any = sys.modules.get("IPython")
    in_a_cell = ipython and hasattr(ipython.get_ipython(), "kernel")
    in_a_terminal = sys.stderr is not None and sys.stderr.isatty()
    with (
        _in_a_cell(ipython.display.display) if in_a_cell else _in_a_terminal() if in_a_terminal else _in_a_log() as own
    ):
        yield own


@contextmanager
def _in_a_log() -> Iterator[Callable[[str, float], None]]:
    """A line now and then on standard error, for a script whose output is no terminal. Quick work prints none."""
    start, shown = time.monotonic(), ""
    due = start + _LINE_SECONDS

    def report(doing: str, _fraction: float) -> None:
        nonlocal due, shown
        if (now := time.monotonic()) > due and doing != shown and sys.stderr is not None:
            print(f"oxinb, after {now - start:.0f} s: {printable(doing)}", file=sys.stderr, flush=True)
            due, shown = now + _LINE_SECONDS, doing

    yield report


@contextmanager
def _in_a_terminal() -> Iterator[Callable[[str, float], None]]:
    from tqdm import tqdm  # not at start-up

    layout = "{desc} {bar} {percentage:3.0f}%"
    with tqdm(total=1.0, leave=False, bar_format=layout, miniters=0) as bar:

        def report(doing: str, fraction: float) -> None:
            bar.set_description_str(text := printable(doing), refresh=text != bar.desc)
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
