"""Hands a scan's models to an executor, a bounded amount at a time, and gathers their rows."""

import contextlib
import queue
from collections.abc import Callable
from concurrent import futures
from functools import partial
from typing import Any

from oxinb.activity import stop_if_cancelled
from oxinb.analyses.scan.packed_model import PackedModel
from oxinb.analyses.scan.rows import ScanRow, Status
from oxinb.analyses.scan.task import Settings, examine_quietly
from oxinb.errors import OxinbError

_MOST_TASKS, _MOST_BYTES = 256, 2**30


def as_executor(given: Any) -> futures.Executor:
    if hasattr(given, "get_executor"):  # a Dask client
        given = given.get_executor(pure=False)
    if not isinstance(given, futures.Executor):
        raise OxinbError(f"executor is a concurrent.futures.Executor or a Dask Client; not {given!r}.")
    return given


class Dispatcher:
    def __init__(self, executor: futures.Executor, settings: Settings) -> None:
        self._executor, self._settings = executor, settings
        self._pending: dict[futures.Future[ScanRow], tuple[Callable[[ScanRow], None], int]] = {}
        # Not futures.wait(): interrupted, that can keep its futures locked, and the executor then never ends.
        self._arrived: queue.SimpleQueue[futures.Future[ScanRow]] = queue.SimpleQueue()

    def submit(self, packed: PackedModel, keep: Callable[[ScanRow], None]) -> None:
        """`keep` is given the row later, in this thread."""
        try:
            # As a partial, because Dask would search arguments for tasks of its own.
            future = self._executor.submit(partial(examine_quietly, packed, self._settings))
        except Exception as error:
            raise _unusable(error) from error
        self._pending[future] = keep, packed.length
        future.add_done_callback(self._arrived.put)
        self._gather(0)
        while len(self._pending) >= _MOST_TASKS or sum(length for _, length in self._pending.values()) > _MOST_BYTES:
            self._gather(0.1)

    def finish(self) -> None:
        while self._pending:
            self._gather(0.1)

    def abandon(self, error: BaseException) -> None:
        """Keep the rows that have arrived, and withdraw the rest. The executor stays the caller's."""
        broken = isinstance(error.__cause__, futures.BrokenExecutor)  # it is failing them, and a cancelled one stops it
        for future, (keep, _) in self._pending.items():
            if not broken:
                future.cancel()
            if future.done() and not future.cancelled() and not future.exception():
                keep(future.result())

    def _gather(self, seconds: float) -> None:
        stop_if_cancelled()
        with contextlib.suppress(queue.Empty):
            while True:
                future = self._arrived.get(timeout=seconds)
                keep, _ = self._pending.pop(future)
                keep(_row(future))
                seconds = 0


def _row(future: "futures.Future[ScanRow]") -> ScanRow:
    try:
        return future.result()
    except OxinbError:
        raise
    except Exception as error:
        if type(error).__name__ == "KilledWorker":  # Dask's, after several tries
            return ScanRow(status=Status.CRASHED, detail="Every Dask worker that was given this model died.")
        raise _unusable(error) from error


def _unusable(error: Exception) -> OxinbError:
    return OxinbError(f"The executor cannot go on: {error!r}. Start a new one, with oxinb on each of its workers.")
