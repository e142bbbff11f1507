"""The ceiling on the memory of a worker and its children, watched from the notebook.

No limit of the system's will do: Wine ignores job objects, and drivers reserve far more address space than they use.
"""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from oxinb.errors import OxinbError
from oxinb.runtime.failures import Ending, WorkerLost
from oxinb.wording import size

VARIABLE = "OXINB_MEMORY_GB"
SHARE_OF_FREE = 0.75  # the rest is for the notebook, which receives the outputs
_FAMILY_SECONDS = 1  # listing a process's children reads every process
_WELL_WITHIN = 0.5
_CGROUP = Path("/sys/fs/cgroup")


@dataclass
class _Allowance:
    growth: float
    held: dict[int, int] = field(default_factory=dict)  # by each worker, when it was first watched


_allowance: ContextVar[_Allowance | None] = ContextVar("allowance", default=None)


@contextmanager
def growing_at_most(growth: float) -> Iterator[None]:
    """A lower ceiling, for work that is not worth the machine's memory: this many bytes over what the worker holds."""
    token = _allowance.set(_Allowance(growth))
    try:
        yield
    finally:
        _allowance.reset(token)


def configured_ceiling() -> float | None:
    """In bytes."""
    if not (setting := os.environ.get(VARIABLE, "").strip()):
        return None
    with suppress(ValueError):
        if float(setting) > 0:
            return float(setting) * 1e9
    raise OxinbError(f"{VARIABLE} is a number of gigabytes above 0, such as 4 or 0.5; not '{setting}'.")


def free_memory() -> int:
    """The machine's, or what is left in this container if that is less."""
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # there is no cgroup, or its limit is "max"
        limit = int((_CGROUP / "memory.max").read_text())
        free = min(free, limit - int((_CGROUP / "memory.stat").read_text().split()[1]))  # less its anonymous memory
    return free


def over_ceiling(ceiling: float, doing: str) -> WorkerLost:
    return WorkerLost(
        f"The worker passed its memory ceiling of {size(ceiling)} while {doing}, and was stopped. "
        f"Try smaller inputs, or set {VARIABLE} higher if the machine has the memory.",
        Ending.OVER_CEILING,
    )


class MemoryWatch:
    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._family: list[psutil.Process] = []
        self._listed = -math.inf
        self._room = 0

    def check(self, doing: str) -> None:
        """Raises WorkerLost. By default the ceiling follows what is free, as other programs take and return memory."""
        if is_due := time.monotonic() > self._listed + _FAMILY_SECONDS:
            self.list_family()
        used = 0
        for member in self._family:
            with suppress(psutil.Error):
                used += member.memory_info().rss
        # Reading what is free takes long enough to slow a timed call, so that is left until it may matter.
        if is_due or used > _WELL_WITHIN * self._room:
            self._room = used + free_memory()
        ceiling = configured_ceiling() or SHARE_OF_FREE * self._room
        if allowance := _allowance.get():
            ceiling = min(ceiling, allowance.held.setdefault(self._pid, used) + allowance.growth)
        if used > ceiling:
            raise over_ceiling(ceiling, doing)

    def list_family(self) -> list[psutil.Process]:
        """The worker's process, and all that it started."""
        self._listed = time.monotonic()
        with suppress(psutil.Error):
            worker = psutil.Process(self._pid)
            self._family = [*worker.children(recursive=True), worker]
        return self._family
