"""What is known of one candidate: its placement, its outputs and its time."""

import math
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cached_property

from onnx.external_data_helper import ExternalDataInfo

from oxinb.advice.candidate import Candidate
from oxinb.backends.directml.faults import FAULTS
from oxinb.backends.protocol import Effect
from oxinb.execution.benchmark import LatencyRow
from oxinb.execution.example import Example
from oxinb.execution.judging.opinion import Opinion
from oxinb.graph import walk
from oxinb.model.model import graph_of
from oxinb.placement.findings import fallback_costs
from oxinb.placement.result import Placement
from oxinb.runtime.providers import CPU
from oxinb.runtime.session import WorkerSession
from oxinb.runtime.usage import Usage, usage_of

BY_CHANCE = frozenset(fault.name for fault in FAULTS if fault.by_chance)


class OnDevice(StrEnum):
    """What came of running a candidate on DirectML."""

    AGREES = "agrees"
    DIFFERS = "differs"
    FAILS = "fails"
    UNUSED = "takes no node"
    UNTESTED = "not tested"


@dataclass(frozen=True)
class Outcome:
    """The result of checking a candidate's outputs on one provider.

    objection: why it is wrong; empty if it is not. It is no verdict unless the outputs were `tested`.
    example, output: the input on which it goes wrong, and the output that does.
    """

    error: float = math.nan
    top1: float = math.nan
    objection: str = ""
    tested: bool = True
    score: float = math.nan
    caveat: str = ""
    example: Example | None = None
    output: str = ""
    has_failed: bool = False  # it did not run at all


@dataclass(frozen=True)
class StartUp:
    """The time and memory of creating a session and making its first call, on inputs that all candidates share."""

    ms: float = math.nan
    usage: Usage = field(default_factory=Usage)

    @classmethod
    def of(cls, session: WorkerSession) -> "StartUp":
        return cls(session.create_ms + (session.first_ms or math.nan), usage_of(session) or Usage())


@dataclass(eq=False)
class Trial:
    """A candidate, with all that has been found out about it.

    cpu: whether the rewrite is right.  directml: whether its provider then gets it right too. Until it `is_verified`,
        both are about a few inputs only.
    seconds: how long it took to place and to try.  parent: what it was made from.
    waived: the permissions that measurement has shown it not to need.
    """

    candidate: Candidate
    placement: Placement | None = None
    cpu: Outcome = Outcome()
    directml: Outcome = Outcome()
    on_directml: OnDevice = OnDevice.UNTESTED
    is_verified: bool = False
    opinion: Opinion | None = None
    caveat: str = ""
    timing: LatencyRow | None = None
    start_up: StartUp = field(default_factory=StartUp)
    reshape_ms: float = math.nan
    waived: frozenset[str] = frozenset()
    seconds: float = 0
    parent: "Trial | None" = None

    @property
    def objection(self) -> str:
        return self.cpu.objection or self.directml.objection

    @property
    def awaits_verification(self) -> bool:
        return not (self.is_verified or self.objection)

    @property
    def ms(self) -> float:
        return self.timing.median_ms if self.timing else math.nan

    @cached_property
    def file_mb(self) -> float:
        """The size of its file, with external weights."""
        proto = graph_of(self.candidate).proto
        outside = sum(ExternalDataInfo(tensor).length or 0 for tensor, _ in walk.external_tensors(proto))
        return float(proto.ByteSize() + outside) / 1e6

    @property
    def permissions(self) -> frozenset[str]:
        """The permissions that the user must give for it."""
        return frozenset(self.candidate._permissions) - self.waived

    @property
    def stays_on_cpu(self) -> bool:
        return self.candidate.provider._kind == CPU

    # The search ranks every trial at each step, so these are read from the placement's tables only once.
    @cached_property
    def warnings(self) -> list[tuple[str, Effect]]:
        """The name and the kind of each warning in its placement."""
        return list(self.placement.warnings[["hazard", "kind"]].itertuples(index=False)) if self.placement else []

    @cached_property
    def fallback_costs(self) -> list[float]:
        """The estimated cost of each node that falls back to the CPU."""
        return fallback_costs(self.placement.nodes, self.placement.transfers)["cost"].tolist() if self.placement else []

    @cached_property
    def cpu_nodes(self) -> int:
        return self.placement.counts[CPU] if self.placement else 0

    @property
    def hazards(self) -> set[str]:
        return {name for name, _ in self.warnings}

    @property
    def is_faulty(self) -> bool:
        """Whether the rewrite is right, and its provider refuses it or gets it wrong."""
        return self.on_directml in (OnDevice.FAILS, OnDevice.DIFFERS) and not self.cpu.objection

    @property
    def needs_remedy(self) -> bool:
        """True if it is faulty, or has a node that leaves memory unwritten and so may agree by chance."""
        return self.is_faulty or (not self.objection and not self.hazards.isdisjoint(BY_CHANCE))
