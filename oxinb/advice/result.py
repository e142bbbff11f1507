"""The result of `advise`."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import pandas as pd

from oxinb.advice import findings
from oxinb.advice.candidate import Candidate
from oxinb.advice.goal import Goal
from oxinb.advice.rows import CandidateRow, Status
from oxinb.analyses.compare.result import Comparison
from oxinb.errors import OxinbError
from oxinb.model.pipeline import Pipeline
from oxinb.placement.result import Placement
from oxinb.results.findings import Finding
from oxinb.results.result import Result
from oxinb.rows import rows_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Advice(Result, kind="advice"):
    """What was tried, and what is best.

    table: a row for each candidate, the original first. One that `runs_on` a plug-in has its outcome in `plugin`.
        A model with state is ranked by `step_ms`, which `median_ms` repeats; `prompt_ms` is its first call.
    before, after: the placements of the original and the best. With a cache of fixed length, `after` is a step's.
    stages: for a pipeline, each stage's own advice.  whole: its best against the original on the CPU, a Comparison.
    untried: what the budget, or an interrupt, left unfinished.
    """

    _TABLES = ("table", "inputs")
    _ROWS = MappingProxyType({"table": CandidateRow})
    _CHARTS = ("candidates",)

    table: pd.DataFrame
    inputs: pd.DataFrame
    before: Placement | None
    after: Placement | None
    _reference: str  # what gave the outputs that candidates are checked against
    _examples: int
    _absence: str  # why there is no DirectML
    _cpu_fault: str = ""  # why DirectML's values are the reference
    _mended: str = ""  # the fix that avoids a known fault of the CPU, and so gives the reference
    _metric: str = ""
    _goal: str = Goal.SPEED.value
    _noise: str = ""  # how random nodes were made inputs
    _dropped: str = ""  # which outputs of a pipeline were left out
    _limit: str = ""  # where a call's time goes, if nothing helped
    _fixed: str = ""  # what a cache of fixed length costs
    _hint: str = ""
    _condition: str = ""  # how the best must be run to give right values
    _doubt: str = ""  # why the reference may be wrong
    _interrupted: bool = False
    _seconds_needed: float = 0.0  # for what is untried, and could become the best
    untried: tuple[str, ...] = ()
    stages: "dict[str, Advice]" = field(default_factory=dict)
    whole: Comparison | None = None
    _pipeline: Pipeline | None = field(default=None, metadata={"saved": False})
    _candidates: Mapping[str, Candidate] = field(default_factory=dict, metadata={"saved": False})

    @property
    def candidates(self) -> dict[str, Any]:
        """Every Candidate that passed its checks, allowed or not, by its name in `table`. A split one is a Pipeline."""
        if self._pipeline:
            raise OxinbError("A pipeline's candidates are those of each of its .stages.")
        return {name: candidate._delivered for name, candidate in self._models.items()}

    @property
    def best(self) -> Any:
        """The best verified Candidate that is allowed; the original if nothing helps. With stages, a Pipeline."""
        return self._pipeline or self._models[self._best.candidate]._delivered

    def plot_candidates(self, ax: "Axes | None" = None) -> "Axes":
        """Plot each candidate's latency, or its CPU nodes where speed was not measured."""
        return self._plot("advice.plot_candidates", ax)

    def plot_tradeoff(self, ax: "Axes | None" = None) -> "Axes":
        """Plot each candidate's time against its GPU memory and error; without a GPU, the size of its file."""
        return self._plot("tradeoff.plot_tradeoff", ax)

    @property
    def _models(self) -> Mapping[str, Candidate]:
        """The candidates by name. Raises for saved advice, which holds none."""
        if not self._candidates:
            raise OxinbError("Saved advice holds no models. Call oxinb.advise again, and save advice.best.")
        return self._candidates

    @cached_property
    def _rows(self) -> list[CandidateRow]:
        return rows_of(CandidateRow, self.table)

    @property
    def _best(self) -> CandidateRow:
        return next(row for row in self._rows if row.status is Status.BEST)

    @property
    def _timed(self) -> bool:
        """True if any candidate's speed was measured."""
        return bool(self.table["median_ms"].notna().any())

    def _headlines(self) -> dict[str, Any]:
        stages = ", ".join(f"{name}: {stage._best.candidate}" for name, stage in self.stages.items())
        return {"best": stages or self._best.candidate, "speed_measured": self._timed}

    def _findings(self) -> Iterator[Finding]:
        return findings.findings(self)

    def _charts(self) -> dict[str, Callable[[Any], Any]]:
        has_sizes = any(row.file_mb > 0 for row in self._rows)
        return super()._charts() | ({"tradeoff": self.plot_tradeoff} if has_sizes else {})

    def _placed(self) -> Placement | None:
        return self.after or self.before
