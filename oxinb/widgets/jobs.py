"""Runs the explorer's work in the background, one job at a time, in the order given."""

import logging
import time
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass

from oxinb.activity import Cancelled, Report, Watcher, stop_if_cancelled, watched_by
from oxinb.errors import OxinbError

_SECONDS_BETWEEN_REPORTS = 0.1
_DISPLACED = "Stopped, because a cell was waiting for the same worker. Start it again when that cell has finished."


def failure_of(work: Callable[[], object]) -> str:
    """Does the work. A failure becomes a sentence, because a widget has no cell to raise in."""
    try:
        work()
    except Cancelled:
        return "Cancelled."
    except OxinbError as error:
        return str(error)
    except Exception as error:
        logging.getLogger("oxinb").exception("The explorer failed")
        return f"oxinb itself failed ({type(error).__name__}: {error}). The kernel's log has the details."
    return ""


@dataclass(eq=False)
class _Job:
    name: str
    watcher: Watcher
    displaced: bool = False


class Jobs:
    def __init__(self, report: Report, changed: Callable[[str], None]) -> None:
        """`changed` is called when a job is added or ends, with its failure if it had one."""
        self._thread = futures.ThreadPoolExecutor(1, thread_name_prefix="oxinb-explorer")
        self._show, self.changed = report, changed
        self._jobs: list[_Job] = []
        self._last: futures.Future[None] | None = None
        self._reported = 0.0

    @property
    def busy(self) -> list[str]:
        """The names of those that run or wait."""
        return [each.name for each in list(self._jobs)]

    def submit(self, name: str, doing: str, work: Callable[[], object]) -> None:
        self._jobs.append(job := _Job(name, Watcher(self._report, make_way=self._make_way)))
        self.changed("")
        self._last = self._thread.submit(self._work, job, doing, work)

    def cancel(self) -> None:
        for each in list(self._jobs):
            each.watcher.cancel.set()

    def wait(self) -> None:
        try:
            while self._last and not self._last.done():  # in short waits, which Windows can interrupt
                futures.wait([self._last], 0.1)
        except KeyboardInterrupt:
            self.cancel()
            raise

    def _work(self, job: _Job, doing: str, work: Callable[[], object]) -> None:
        def unless_cancelled() -> None:
            stop_if_cancelled()
            work()

        self._show(doing, 0)
        with watched_by(job.watcher):
            failure = failure_of(unless_cancelled)
        self._jobs.remove(job)
        self.changed(_DISPLACED if job.displaced else failure)

    def _make_way(self) -> None:
        for each in list(self._jobs):
            each.displaced = True
            each.watcher.cancel.set()

    def _report(self, doing: str, fraction: float) -> None:
        if time.monotonic() > self._reported + _SECONDS_BETWEEN_REPORTS or not fraction:
            self._reported = time.monotonic()
            self._show(doing, fraction)
