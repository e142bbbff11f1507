"""The results of `survey`, and of setting two surveys side by side."""

from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from oxinb.analyses.survey import changes, findings
from oxinb.analyses.survey.rows import FAULTY
from oxinb.paths import PathLike, sparing
from oxinb.results.findings import Finding
from oxinb.results.result import Result, result_or_file

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Survey(Result, kind="survey"):
    """`table` has a row for each operator, type, opset and size; docs/reference/survey.md explains its columns.

    source: whether placement is "observed" or "predicted".
    """

    _HEADLINES = ("source", "interrupted")
    _TABLES = ("faults", "crossovers", "table")

    provider: str
    source: str
    table: pd.DataFrame
    _planned: int
    _why_predicted: str

    @property
    def interrupted(self) -> bool:
        """Whether it stopped before it had all its rows."""
        return len(self.table) < self._planned

    @cached_property
    def faults(self) -> pd.DataFrame:
        """The rows that differ from the CPU, fail or crash."""
        rows = self.table[self.table["verdict"].isin(FAULTY)]
        return rows[["op", "type", "opset", "size", "verdict", "error", "detail"]].reset_index(drop=True)

    @cached_property
    def crossovers(self) -> pd.DataFrame:
        """A row for each operator, type and opset that was timed on both sides.

        `crossover` is the size from which DirectML is right and clearly faster at every larger size, or NaN.
        `speedup` is that at `largest_size`.
        """
        return findings.crossovers(self.table)

    @sparing()
    def changes_since(self, older: "Survey | PathLike") -> "SurveyChanges":
        """What is clearly different from an earlier survey, or its saved file: after a new driver, say."""
        return SurveyChanges(model=self.model, provenance=self.provenance, older=opened(older), newer=self)

    def plot_overview(self, ax: "Axes | None" = None) -> "Axes":
        """Each operator against each type: where it runs, and whether it is right."""
        return self._plot("survey.plot_overview", ax)

    def plot_speedup(self, ax: "Axes | None" = None) -> "Axes":
        """DirectML's speed-up over the CPU against size, a line for each operator and type."""
        return self._plot("survey.plot_speedup", ax)

    def _findings(self) -> Iterable[Finding]:
        return findings.findings(self)

    def _charts(self) -> dict[str, Callable[[Any], Any]]:
        return {"overview": self.plot_overview} | ({"speedup": self.plot_speedup} if len(self.crossovers) else {})

    def _origin(self) -> str:
        return f"{self.model} of {self.provider} · placement {self.source} · {self.provenance}"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SurveyChanges(Result, kind="survey_changes"):
    """Two surveys side by side. `provenance` is the newer one's; each has its own."""

    _TABLES = ("table",)

    older: Survey
    newer: Survey

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each case whose `change` is "placement", "verdict", "slower" or "faster", `before` and `after`."""
        return changes.table(self.older, self.newer)

    def _headlines(self) -> dict[str, Any]:
        return {"older": asdict(self.older.provenance), "newer": asdict(self.newer.provenance)}

    def _findings(self) -> Iterable[Finding]:
        return changes.findings(self.older, self.newer, self.table)

    def _origin(self) -> str:
        return f"before: {self.older._origin()}\nafter: {self.newer._origin()}"


def opened(given: Survey | PathLike) -> Survey:
    return result_or_file(given, Survey, "Expected a result of survey")
