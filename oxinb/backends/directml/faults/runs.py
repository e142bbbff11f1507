"""What each fault's example gave on each runtime and adapter, as `scripts.try_faults` recorded it."""

import json
from dataclasses import dataclass
from functools import cache

from oxinb.paths import bundled
from oxinb.runtime.providers import DEFAULT

FILE = bundled("data") / "fault_runs.json"
RIGHT, UNCHECKED = "right", "unchecked"


@dataclass(frozen=True)
class FaultRun:
    """The outcome of each fault's example, by the fault's name, on one adapter and one `build` of a `runtime`."""

    runtime: str
    software: bool
    build: str
    adapter: str
    outcomes: dict[str, str]


@cache
def fault_runs() -> tuple[FaultRun, ...]:
    return tuple(FaultRun(**run) for run in json.loads(FILE.read_text("utf-8")))


@cache
def cured_in(runtime: str) -> frozenset[str]:
    """The faults whose example was right on every adapter that this runtime was tried on."""
    runs = [run.outcomes for run in fault_runs() if run.runtime == runtime != DEFAULT]
    return frozenset(name for name in set().union(*runs) if all(run.get(name, RIGHT) == RIGHT for run in runs))
