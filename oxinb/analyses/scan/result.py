"""The result of `scan`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pandas as pd

from oxinb.analyses.scan.rows import SharedCause, Status
from oxinb.results.findings import Finding, Kind, software_caveat
from oxinb.results.result import Result
from oxinb.rows import rows_of
from oxinb.runtime.providers import CPU, DIRECTML
from oxinb.wording import count, listing, quoted, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_CAUSES = 5


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Scan(Result, kind="scan"):
    """Many models. `model` is the name of their folder.

    table: a row for each model. `status` is "done", "unreadable", "failed", "crashed" or "timed out". `fallbacks`
        counts the CPU nodes that do real work, and `share` is DirectML's of the estimated arithmetic.
    causes: a row for each operator and reason, that of the most models first. `only_cause` counts the models that
        have no other. `detail` is that of the `example`.
    """

    _HEADLINES = ("interrupted",)
    _CHARTS = ("causes",)
    _TABLES = ("causes", "table")

    table: pd.DataFrame
    causes: pd.DataFrame
    _planned: int
    _stopped: str = ""
    _why_predicted: str = ""

    @property
    def interrupted(self) -> bool:
        """Whether some of the models have no row."""
        return len(self.table) < self._planned

    def plot_causes(self, ax: "Axes | None" = None) -> "Axes":
        """Bars of the number of models that each cause of fallback affects."""
        return self._plot("scan.plot_causes", ax)

    @property
    def _headline(self) -> str:
        placed = self.table[self.table["source"] != ""]
        if placed.empty:
            return "No model could be placed."
        sources = placed["source"].value_counts()
        source = sources.index[0] if len(sources) == 1 else listing(f"{n:,} {name}" for name, n in sources.items())
        cut = f" The scan stopped after {len(self.table):,} of {self._planned:,}." if self.interrupted else ""
        falling = (placed["fallbacks"] > 0).sum()
        return f"DirectML leaves real work to the CPU in {falling:,} of {count(len(placed), 'model')} ({source}).{cut}"

    def _findings(self) -> Iterator[Finding]:
        table = self.table
        yield Finding(Kind.PLACEMENT, self._headline)
        yield Finding(Kind.CAVEAT, self._stopped)
        undone = table[table["status"] != Status.DONE].groupby("status")
        if failures := [f"{str(status).capitalize()}: {_names(rows)}." for status, rows in undone]:
            yield Finding(Kind.FAILURE, f"{' '.join(failures)} The column 'detail' says why.")
        if "passed" in table:
            yield from self._comparison_findings()
        for row in rows_of(SharedCause, self.causes[:_MOST_CAUSES]):
            yield Finding(
                Kind.FALLBACK,
                f"{shorten(row.op, 50)} ({row.reason}) affects {count(row.models, 'model')}, and is the only "
                f"cause in {row.only_cause:,}. In '{shorten(row.example, 50)}': {row.detail}",
            )
        if len(self.causes) > _MOST_CAUSES:
            lesser = count(len(self.causes) - _MOST_CAUSES, "lesser one")
            yield Finding(Kind.DETAIL, f"The table of causes has {lesser}.")
        if len(places := table.loc[table["machine"] != "", ["adapter", "machine"]].drop_duplicates()) > 1:
            yield Finding(Kind.DETAIL, f"The rows come from {len(places)} kinds of machine; each row names its own.")
        yield Finding(Kind.NOTE, self._why_predicted)

    def _comparison_findings(self) -> Iterator[Finding]:
        ran = self.table[self.table["ran_on"] == DIRECTML]
        if len(wrong := ran[ran["passed"].eq(False)]):
            yield Finding(Kind.WRONG_VALUES, f"The outputs differ beyond their tolerance in {_names(wrong)}.")
        if len(ran):
            ahead, behind = (~ran["winner"].isin([CPU, ""])).sum(), (ran["winner"] == CPU).sum()
            speed = f"Of {count(len(ran), 'model')} timed, DirectML is faster in {ahead:,} and the CPU in {behind:,}."
            yield Finding(Kind.SPEED, speed)
            yield software_caveat(self.provenance)
        if len(stood_in := self.table[self.table["ran_on"] == CPU]):
            yield Finding(Kind.CAVEAT, f"DirectML did not run {_names(stood_in)}; the CPU stood in.")


def _names(rows: pd.DataFrame) -> str:
    return quoted((shorten(name, 50) for name in rows["model"]), most=3)
