"""The result of `compare`."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from oxinb.analyses.compare import findings
from oxinb.analyses.compare.agreement import ErrorRow
from oxinb.execution.benchmark import Benchmark, LatencyRow
from oxinb.execution.judging.judge import MEASURE, Judge
from oxinb.execution.statistics import FEWEST_ROUNDS_FOR_A_WINNER
from oxinb.graph.values import Array
from oxinb.placement.result import Placement
from oxinb.results.findings import Finding
from oxinb.results.result import Result
from oxinb.rows import rows_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Result, kind="comparison"):
    """Speed and agreement of several providers. The first provider is the reference.

    latency: a row for each provider.  errors: a row for each other provider and output; where they disagree,
        `at_fault` is "directml", "cpu", or None if neither is to blame.
    samples: every timed call, with its round.  inputs: what was fed, without the values.
    """

    _HEADLINES = ("winner", "passed")
    _TABLES = ("latency", "errors", "inputs")
    _CHARTS = ("latency", "distribution", "run_order", "startup", "error", "error_histogram")

    latency: pd.DataFrame
    errors: pd.DataFrame
    samples: pd.DataFrame
    inputs: pd.DataFrame
    placement: Placement | None
    pace_ms: float = 0.0
    _model_notes: tuple[str, ...] = ()
    _measure: int = 1
    _model_hash: str = ""
    _one_at_a_time: bool = False
    _unreached: tuple[str, ...] = ()
    _precision: str
    _histograms: Array  # a row for each row of `errors`

    @property
    def winner(self) -> str | None:
        """The label of the clearly fastest provider; None when too close to call, or when one did not run."""
        if self._measure < MEASURE and self.samples["round"].nunique() < FEWEST_ROUNDS_FOR_A_WINNER:
            return None  # as it was when it was saved
        if findings.is_within_drift(self):
            return None
        return Benchmark(self._latencies, self.samples).winner

    @property
    def passed(self) -> bool | None:
        """False if any output is beyond its tolerance, True if all were tested and none is, else None."""
        verdicts = list(self.errors["passed"])
        if False in verdicts:
            return False
        return True if verdicts and None not in verdicts and self.latency["ran_on"].notna().all() else None

    def with_tolerance(self, tolerance: float | None) -> "Comparison":
        """The same measurements, judged again. None restores the defaults."""
        return replace(self, errors=Judge(self._precision, tolerance).table(self.errors))

    def plot_latency(self, ax: "Axes | None" = None) -> "Axes":
        """Bars of the median call, with intervals. Save with `ax.figure.savefig("latency.svg")`."""
        return self._plot("latency.plot_latency", ax)

    def plot_distribution(self, ax: "Axes | None" = None) -> "Axes":
        """How the times of each provider's calls are spread."""
        return self._plot("timing.plot_distribution", ax)

    def plot_run_order(self, ax: "Axes | None" = None) -> "Axes":
        """The calls in the order in which they ran, which shows drift and pauses."""
        return self._plot("timing.plot_run_order", ax)

    def plot_startup(self, ax: "Axes | None" = None) -> "Axes":
        """Session creation, the first run and the steady state."""
        return self._plot("latency.plot_startup", ax)

    def plot_error(self, ax: "Axes | None" = None) -> "Axes":
        """Each output's largest error against its tolerance."""
        return self._plot("error.plot_error", ax)

    def plot_error_histogram(self, ax: "Axes | None" = None) -> "Axes":
        """How the errors of each output's elements are spread, against its tolerance."""
        return self._plot("error_histogram.plot_error_histogram", ax)

    @cached_property
    def _latencies(self) -> list[LatencyRow]:
        return rows_of(LatencyRow, self.latency)

    @cached_property
    def _errors(self) -> list[ErrorRow]:
        return rows_of(ErrorRow, self.errors)

    def _upgraded(self) -> Self:
        if "at_fault" in self.errors:
            return self
        nobody = pd.Series([None] * len(self.errors), dtype=object)
        return replace(self, errors=self.errors.assign(noise_tolerance=math.nan, at_fault=nobody, opinion=""))

    def _findings(self) -> Iterable[Finding]:
        return findings.findings(self)

    def _charts(self) -> dict[str, Callable[[Any], Any]]:
        return super()._charts() | (self.placement._charts() if self.placement else {})

    def _raw_tables(self) -> dict[str, pd.DataFrame]:
        return {"samples": self.samples}
