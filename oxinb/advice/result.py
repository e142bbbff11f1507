"""The result of `advise`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pandas as pd

from oxinb.advice.candidate import ORIGINAL, STAY_ON_CPU, Candidate
from oxinb.advice.verification import AGREES
from oxinb.errors import OxinbError
from oxinb.model.inputs.request import what_was_chosen
from oxinb.placement.result import Placement
from oxinb.results.result import Result
from oxinb.wording import count, duration, listing

if TYPE_CHECKING:
    from matplotlib.axes import Axes

BEST, VERIFIED, NOT_ALLOWED, REJECTED = "best", "verified", "not allowed", "rejected"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Advice(Result, kind="advice"):
    """What was tried, and what is best.

    table: a row for each candidate, the original first.  before, after: the placements of the original and the best.
    """

    table: pd.DataFrame
    inputs: pd.DataFrame
    before: Placement | None
    after: Placement | None
    _reference: str
    _examples: int
    _absence: str
    _candidates: Mapping[str, Candidate] = field(default_factory=dict, metadata={"saved": False})

    @property
    def candidates(self) -> dict[str, Candidate]:
        """Every candidate that passed its checks, allowed or not, by its name in `table`."""
        if not self._candidates:
            raise OxinbError("Saved advice holds no models. Call oxinb.advise again, and save advice.best.")
        return dict(self._candidates)

    @property
    def best(self) -> Candidate:
        """The best verified candidate that is allowed; the original when nothing helps."""
        return self.candidates[self._best["candidate"]]

    def plot_candidates(self, ax: "Axes | None" = None) -> "Axes":
        """Each candidate's latency, or its CPU nodes where speed was not measured."""
        from oxinb.views.charts.advice import plot_candidates

        return plot_candidates(self, ax)

    @property
    def _best(self) -> "pd.Series[Any]":
        return self.table[self.table["status"] == BEST].iloc[0]

    @property
    def _timed(self) -> bool:
        return bool(self.table["median_ms"].notna().any())

    def _headlines(self) -> dict[str, Any]:
        return {"best": self._best["candidate"], "speed_measured": self._timed}

    def _findings(self) -> list[str]:
        best, original = self._best, self.table.iloc[0]
        sentences = [self._verdict(), best["changes"]]
        if original["why"]:
            sentences.append(f"The original does not work on DirectML. {original['why']}")
        if best["changes"]:
            where = "on the CPU and on DirectML" if best["directml"] == AGREES else "on the CPU"
            error = max(best[["cpu_error", "directml_error"]].dropna(), default=0)
            sentences.append(
                f"Its outputs {where} match the original's on {self._reference}, over "
                f"{count(self._examples, 'input')}: the largest error is {error:.2g}."
            )
        if self._absence:
            sentences.append(f"DirectML was not tested, and speed was not measured. {self._absence}")
        elif not self._timed:
            why = "the adapter is software" if self.provenance.software_adapter else "nothing runs on DirectML"
            sentences.append(f"Speed was not measured, because {why}. The candidates are ranked by placement.")
        return [each for each in [*sentences, *self._alternatives(), *what_was_chosen(self.inputs)] if each]

    def _verdict(self) -> str:
        best, original = self._best, self.table.iloc[0]
        if best["candidate"] == ORIGINAL:
            return "Nothing that was tried and is allowed helps: keep the original."
        opening = "Stay on the CPU" if best["candidate"] == STAY_ON_CPU else f"Best: {best['candidate']}"
        if original["why"] and best["candidate"] != STAY_ON_CPU:
            return f"{opening}: it works on DirectML."
        if original["why"]:
            cured = (self.table["directml"] == AGREES).any()
            why = "a fix cures DirectML, but it is slower or not allowed" if cured else "no fix cures DirectML"
            return f"{opening}: {why}."
        if best["speedup"] > 0:
            return (
                f"{opening}: {_gain(best)} as the original on DirectML, which takes {duration(original['median_ms'])}."
            )
        if not (self.before and self.after):
            return f"{opening}."
        return (
            f"{opening}: {count(self.after.counts['cpu'], 'CPU node')} and "
            f"{count(len(self.after.warnings), 'warning')}, "
            f"from {self.before.counts['cpu']:,} and {len(self.before.warnings):,} ({self.after.source})."
        )

    def _alternatives(self) -> list[str]:
        table, best = self.table, self._best
        sentences = []
        by_speed = table.sort_values("speedup", ascending=False, kind="stable")
        on_directml = by_speed[(by_speed["status"] == VERIFIED) & (by_speed["speedup"] > 0)]
        if best["candidate"] == STAY_ON_CPU and len(on_directml):
            runner_up = on_directml.iloc[0]
            sentences.append(
                f"The best on DirectML is {runner_up['candidate']}, at {duration(runner_up['median_ms'])}."
            )
        waiting = by_speed[by_speed["status"] == NOT_ALLOWED]
        if self._timed:
            for _, row in waiting[waiting["speedup_low"] > best["speedup_high"]].iterrows():
                sentences.append(f"{row['candidate']} would do better: {_gain(row)}. {row['why']}")
        elif len(waiting):
            sentences.append(f"Also verified, but not allowed: {listing(waiting['candidate'])}. See allow=.")
        if rejected := int((table["status"][1:] == REJECTED).sum()):
            sentences.append(f"{count(rejected, 'candidate was', 'candidates were')} rejected; .table says why.")
        return sentences

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {"table": self.table, "inputs": self.inputs}

    def _charts(self) -> dict[str, Callable[[Any], Any]]:
        return {"candidates": self.plot_candidates}

    def _placed(self) -> Placement | None:
        return self.after or self.before


def _gain(row: "pd.Series[Any]") -> str:
    interval = f"{row['speedup_low']:.3g} to {row['speedup_high']:.3g}"
    return f"{duration(row['median_ms'])} a call, {row['speedup']:.3g} times ({interval}) as fast"
