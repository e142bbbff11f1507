"""The rows of `Advice.table`."""

import math
from dataclasses import dataclass, field
from enum import StrEnum

from oxinb.advice.trial import OnDevice
from oxinb.runtime.providers import CPU, DIRECTML, in_runtime, title_of


class Status(StrEnum):
    BEST = "best"
    VERIFIED = "verified"
    NOT_ALLOWED = "not allowed"
    REJECTED = "rejected"
    NOT_TESTED = "not tested"


@dataclass(frozen=True)
class CandidateRow:
    """One candidate in `Advice.table`. Its fields are the columns, and so a part of the saved format."""

    candidate: str
    status: Status
    why: str
    costs: str
    cpu_nodes: float
    fallbacks: float
    warnings: float
    cpu_error: float
    directml: OnDevice
    directml_error: float
    top1: float
    median_ms: float
    low_ms: float
    high_ms: float
    speedup: float
    speedup_low: float
    speedup_high: float
    changes: str
    baseline_ms: float = math.nan
    score: float = math.nan
    reshape_ms: float = math.nan
    on_device_ms: float = math.nan
    transfer_ms: float = math.nan
    start_ms: float = math.nan
    pays_from: float = math.nan
    gpu_mb: float = math.nan
    host_mb: float = math.nan
    gpu_budget_mb: float = math.nan
    file_mb: float = math.nan
    runs_on: str = DIRECTML
    plugin: OnDevice = OnDevice.UNTESTED
    plugin_error: float = math.nan
    step_ms: float = math.nan
    prompt_ms: float = math.nan
    fixes: list[str] = field(default_factory=list)

    @property
    def stays_on_cpu(self) -> bool:
        return self.runs_on == CPU

    @property
    def outcome(self) -> OnDevice:
        """What came of running it on its own provider, whether that is DirectML or a plug-in."""
        return self.directml if self.plugin is OnDevice.UNTESTED else self.plugin

    @property
    def is_faulty(self) -> bool:
        return self.outcome in (OnDevice.FAILS, OnDevice.DIFFERS)

    @property
    def device(self) -> str:
        """The name of its provider and runtime in a sentence. For the CPU's row it is DirectML's."""
        kind, _, runtime = self.runs_on.partition("@")
        return in_runtime(title_of(DIRECTML if kind == CPU else kind), runtime)
