"""The result of `survey(hunt=N)`."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from oxinb.analyses.hunt.trials import FAULTY, Outcome
from oxinb.results.findings import Finding, Kind
from oxinb.results.result import Result
from oxinb.rows import rows_of
from oxinb.wording import count, listing

_MOST_SHOWN = 8


@dataclass
class HuntRow:
    case: int
    op: str
    outcome: Outcome
    warned: str = ""
    detail: str = ""
    condition: str = ""
    model: str = ""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Hunt(Result, kind="hunt"):
    """`table` has a row for each random model: its `outcome`, and the known faults that `place` had `warned` of.

    The first fault of a kind that was not foreseen also has its smallest `model`, as text, and its `condition`.
    """

    _HEADLINES = ("seed", "interrupted")
    _TABLES = ("faults",)

    table: pd.DataFrame
    seed: int
    _planned: int

    @property
    def interrupted(self) -> bool:
        """Whether it stopped before it had tried all the models."""
        return len(self.table) < self._planned

    @property
    def faults(self) -> pd.DataFrame:
        """The models that DirectML refuses, gets wrong, or crashes or hangs on."""
        return self.table[self.table["outcome"].isin(FAULTY)].reset_index(drop=True)

    def _raw_tables(self) -> dict[str, pd.DataFrame]:
        return {"table": self.table}

    def _findings(self) -> Iterator[Finding]:
        rows = rows_of(HuntRow, self.table)
        faulty = [row for row in rows if row.outcome in FAULTY]
        foreseen = f", and oxinb warned of {sum(bool(row.warned) for row in faulty):,} of those" if faulty else ""
        text = f"DirectML refuses or gets wrong {len(faulty):,} of {count(len(rows), 'random model')}{foreseen}."
        yield Finding(Kind.FAILURE, text)
        if self.interrupted:
            yield Finding(Kind.INTERRUPTED, f"The hunt was interrupted; {self._planned:,} models were planned.")
        if self.provenance.software_adapter:
            yield Finding(Kind.CAVEAT, "The adapter is software, so a GPU's driver may have other faults.")
        for row in [each for each in faulty if each.condition][:_MOST_SHOWN]:
            yield Finding(Kind.CAUSE, f"{row.op} has a new fault ({row.outcome}). When it shows: {row.condition}.")
        for outcome, text in (
            (Outcome.UNFINISHED, "These never finished, and may have taken the machine down"),
            (Outcome.CPU_WRONG, "The CPU is the one that is wrong in"),
        ):
            if found := [f"case {row.case} ({row.op})" for row in rows if row.outcome is outcome]:
                yield Finding(Kind.CAVEAT, f"{text}: {listing(found, most=_MOST_SHOWN)}.")
