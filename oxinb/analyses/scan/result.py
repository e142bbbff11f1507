"""The result of `scan`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from oxinb.analyses.scan.task import DONE
from oxinb.results.result import Result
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
        from oxinb.views.charts.scan import plot_causes

        return plot_causes(self, ax)

    @property
    def _headline(self) -> str:
        placed = self.table[self.table["source"] != ""]
        if placed.empty:
            return "No model could be placed."
        sources = placed["source"].value_counts()
        source = sources.index[0] if len(sources) == 1 else listing(f"{n:,} {name}" for name, n in sources.items())
        cut = f" The scan stopped after {len(self.table):,} of {self._planned:,}." if self.interrupted else ""
        falling = (placed["fallbacks"] > 0).sum()
        return f"Real work falls to the CPU in {falling:,} of {count(len(placed), 'model')} ({source}).{cut}"

    def _findings(self) -> list[str]:
        table = self.table
        sentences = [self._headline, self._stopped]
        for status, rows in table[table["status"] != DONE].groupby("status"):
            sentences.append(f"{str(status).capitalize()}: {_names(rows)}. The column 'detail' says why.")
        if "passed" in table:
            sentences += self._comparison_findings()
        for row in self.causes[:_MOST_CAUSES].to_dict("records"):
            sentences.append(
                f"{shorten(row['op'], 50)} ({row['reason']}) affects {count(row['models'], 'model')}, and is the only "
                f"cause in {row['only_cause']:,}. In '{shorten(row['example'], 50)}': {row['detail']}"
            )
        if len(self.causes) > _MOST_CAUSES:
            sentences.append(f"There are {count(len(self.causes) - _MOST_CAUSES, 'lesser cause')} in .causes.")
        if len(places := table.loc[table["machine"] != "", ["adapter", "machine"]].drop_duplicates()) > 1:
            sentences.append(f"The rows come from {len(places)} kinds of machine; each row names its own.")
        return list(filter(None, [*sentences, self._why_predicted]))

    def _comparison_findings(self) -> list[str]:
        table = self.table
        ran = table[table["ran_on"] == DIRECTML]
        wrong, stood_in = ran[ran["passed"].eq(False)], table[table["ran_on"] == CPU]
        ahead, behind = (ran["winner"].str.startswith(name).sum() for name in (DIRECTML, CPU))
        software = " A software adapter says nothing about a GPU's speed." * self.provenance.software_adapter
        speed = f"Of {count(len(ran), 'model')} timed, DirectML is faster in {ahead:,} and the CPU in {behind:,}."
        return [
            f"The outputs differ beyond their tolerance in {_names(wrong)}." if len(wrong) else "",
            speed + software if len(ran) else "",
            f"DirectML did not run {_names(stood_in)}; the CPU stood in." if len(stood_in) else "",
        ]

    def _headlines(self) -> dict[str, Any]:
        return {"interrupted": self.interrupted}

    def _charts(self) -> dict[str, Callable[[Any], Any]]:
        return {"causes": self.plot_causes}

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {"causes": self.causes, "table": self.table}


def _names(rows: pd.DataFrame) -> str:
    return quoted((shorten(name, 50) for name in rows["model"]), most=3)
