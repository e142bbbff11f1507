"""Progress and cancellation of long work, for whoever is watching: a terminal, a cell or a widget."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from oxinb.progress_bar import progress_bar

Report = Callable[[str, float], None]


class Cancelled(KeyboardInterrupt):
    """A watcher's request to stop, handled wherever an interrupted cell is."""


class OutOfTime(BaseException):
    """No Exception, because those are taken for a failure of the work."""


@dataclass(frozen=True)
class Watcher:
    """Receives (what is being done, fraction finished), and can ask for the work to stop.

    `make_way` is called when work that nobody watches has waited some seconds for a worker that this holds.
    """

    report: Report
    cancel: threading.Event = field(default_factory=threading.Event)
    make_way: Callable[[], None] = lambda: None


_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)
_deadline: ContextVar[float] = ContextVar("deadline", default=math.inf)
_nested: ContextVar[bool] = ContextVar("nested", default=False)


def watcher() -> Watcher | None:
    return _watcher.get()


@contextmanager
def watched_by(own: Watcher) -> Iterator[None]:
    token = _watcher.set(own)
    try:
        yield
    finally:
        _watcher.reset(token)


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """After that `time.monotonic()`, work that can be cancelled raises OutOfTime."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


def silent(_doing: str, _fraction: float) -> None:
    """A Report that nobody sees."""


def stop_if_cancelled() -> None:
    if (own := watcher()) and own.cancel.is_set():
        raise Cancelled
    if time.monotonic() > _deadline.get():
        raise OutOfTime


@contextmanager
def progress() -> Iterator[Report]:
    """Yield a function to report progress with. Of nested pieces of work only the outermost is shown."""
    if _nested.get():
        yield silent
        return
    token = _nested.set(True)
    try:
        if own := watcher():
            yield own.report
        else:
            with progress_bar() as report:
                yield report
    finally:
        _nested.reset(token)
