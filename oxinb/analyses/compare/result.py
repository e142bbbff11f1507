"""The result of `compare`."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from oxinb.analyses.compare import findings as comparison_findings
from oxinb.execution.benchmark import winner
from oxinb.execution.judge import judged
from oxinb.graph.values import Array
from oxinb.placement.result import Placement
from oxinb.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(Result, kind="comparison"):
    """Speed and agreement of several providers. The first provider is the reference.

    latency: a row for each provider.  errors: a row for each other provider and output.
    samples: every timed call, with its round.  inputs: what was fed, without the values.
    """

    latency: pd.DataFrame
    errors: pd.DataFrame
    samples: pd.DataFrame
    inputs: pd.DataFrame
    placement: Placement | None
    pace_ms: float = 0.0
    _model_notes: tuple[str, ...] = ()
    _precision: str
    _histograms: Array  # a row for each row of `errors`

    @property
    def winner(self) -> str | None:
        """The label of the clearly fastest provider; None when too close to call, or when one did not run."""
        return winner(self.latency, self.samples)

    @property
    def passed(self) -> bool | None:
        """False if any output is beyond its tolerance, True if all were tested and none is, else None."""
        verdicts = list(self.errors["passed"])
        if False in verdicts:
            return False
        return True if verdicts and None not in verdicts and self.latency["ran_on"].notna().all() else None

    def with_tolerance(self, tolerance: float | None) -> "Comparison":
        """The same measurements, judged again. None restores the defaults."""
        return replace(self, errors=judged(self.errors, self._precision, tolerance))

    def plot_latency(self, ax: "Axes | None" = None) -> "Axes":
        """Bars of the median call, with intervals. Save with `ax.figure.savefig("latency.svg")`."""
        from oxinb.views.charts.latency import plot_latency

        return plot_latency(self, ax)

    def plot_distribution(self, ax: "Axes | None" = None) -> "Axes":
        """How the times of each provider's calls are spread."""
        from oxinb.views.charts.timing import plot_distribution

        return plot_distribution(self, ax)

    def plot_run_order(self, ax: "Axes | None" = None) -> "Axes":
        """The calls in the order in which they ran, which shows drift and pauses."""
        from oxinb.views.charts.timing import plot_run_order

        return plot_run_order(self, ax)

    def plot_startup(self, ax: "Axes | None" = None) -> "Axes":
        """Session creation, the first run and the steady state."""
        from oxinb.views.charts.latency import plot_startup

        return plot_startup(self, ax)

    def plot_error(self, ax: "Axes | None" = None) -> "Axes":
        """Each output's largest error against its tolerance."""
        from oxinb.views.charts.error import plot_error

        return plot_error(self, ax)

    def plot_error_histogram(self, ax: "Axes | None" = None) -> "Axes":
        """How the errors of each output's elements are spread, against its tolerance."""
        from oxinb.views.charts.error_histogram import plot_error_histogram

        return plot_error_histogram(self, ax)

    def _headlines(self) -> dict[str, Any]:
        return {"winner": self.winner, "passed": self.passed}

    def _findings(self) -> list[str]:
        return [*comparison_findings.findings(self), *self._model_notes]

    def _charts(self) -> dict[str, Callable[[Any], Any]]:
        names = ("latency", "distribution", "run_order", "startup", "error", "error_histogram")
        own = {name: getattr(self, f"plot_{name}") for name in names}
        return own | (self.placement._charts() if self.placement else {})

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {"latency": self.latency, "errors": self.errors, "inputs": self.inputs}

    def _raw_tables(self) -> dict[str, pd.DataFrame]:
        return {"samples": self.samples}

    def _placed(self) -> Placement | None:
        return self.placement
