"""What a scan learns of one model. It travels between processes, and is kept as JSON for resuming."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

from oxinb.backends.protocol import Reason
from oxinb.errors import OxinbError
from oxinb.results.provenance import Provenance
from oxinb.runtime.engine import Adapter
from oxinb.runtime.failures import Ending, WorkerLost, is_over_ceiling


class Status(StrEnum):
    DONE = "done"
    UNREADABLE = "unreadable"
    FAILED = "failed"
    CRASHED = "crashed"
    TIMED_OUT = "timed out"


@dataclass
class ScanRow:
    """The columns of `Scan.table`, then what the other tables are made from. `stamp` is the model's version."""

    model: str = ""
    status: Status = Status.DONE
    source: str = ""
    directml_nodes: float = math.nan
    cpu_nodes: float = math.nan
    fallbacks: float = math.nan
    share: float = math.nan
    copies: float = math.nan
    warnings: float = math.nan
    cause: str = ""
    ran_on: str = ""
    cpu_ms: float = math.nan
    directml_ms: float = math.nan
    speedup: float = math.nan
    winner: str = ""
    passed: bool | None = None
    adapter: str = ""
    machine: str = ""
    detail: str = ""
    causes: list[dict[str, Any]] = field(default_factory=list)
    provenance: Provenance | None = None
    why_predicted: str = ""
    stamp: str = ""
    over_ceiling: bool = False

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "ScanRow":
        row = cls(**{name: value for name, value in stored.items() if value is not None})
        if origin := stored.get("provenance"):
            row.provenance = Provenance(**origin | {"adapters": tuple(Adapter(**each) for each in origin["adapters"])})
        return row

    @classmethod
    def failed(cls, error: Exception, status: Status = Status.FAILED) -> "ScanRow":
        if isinstance(error, WorkerLost):
            status = {Ending.TIMED_OUT: Status.TIMED_OUT, Ending.CRASHED: Status.CRASHED}.get(error.ending, status)
        detail = str(error) if isinstance(error, OxinbError) else repr(error)
        return cls(status=status, detail=detail, over_ceiling=is_over_ceiling(error))


@dataclass(frozen=True)
class SharedCause:
    """A row of `Scan.causes`."""

    op: str
    reason: Reason
    models: int
    only_cause: int
    nodes: int
    crossings: int
    example: str
    detail: str
