"""What clearly differs between two surveys."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from oxinb.analyses.survey.findings import named
from oxinb.analyses.survey.models import SurveyCase
from oxinb.analyses.survey.rows import SurveyRow, Verdict
from oxinb.results.findings import Finding, Kind, software_caveat
from oxinb.rows import rows_of
from oxinb.wording import count, duration, listing

if TYPE_CHECKING:
    from oxinb.analyses.survey.result import Survey

_KEY = list(SurveyCase._fields)
_CLEAR = 1.25  # the gap between intervals: separate runs differ by more than the rounds of one
_CHANGES = {"placement": "Placed elsewhere", "verdict": "Another verdict", "slower": "Slower", "faster": "Faster"}


def table(older: "Survey", newer: "Survey") -> pd.DataFrame:
    before = {row.case: row for row in rows_of(SurveyRow, older.table)}
    shared = (row for row in rows_of(SurveyRow, newer.table) if row.case in before)
    rows = [(*row.case, *change, row.detail) for row in shared if (change := _change(before[row.case], row))]
    rows.sort(key=lambda row: list(_CHANGES).index(str(row[len(_KEY)])))
    return pd.DataFrame(rows, columns=[*_KEY, "change", "before", "after", "detail"])


def _change(old: SurveyRow, new: SurveyRow) -> tuple[str, str, str] | None:
    if old.device != new.device and old.device and new.device:
        return "placement", old.device, new.device
    if old.verdict != new.verdict and Verdict.NOT_RUN not in (old.verdict, new.verdict):
        return "verdict", old.verdict.value, new.verdict.value
    for change, slow, quick in (("slower", new, old), ("faster", old, new)):
        if slow.directml_low_ms > _CLEAR * quick.directml_high_ms:
            return change, duration(old.directml_ms), duration(new.directml_ms)
    return None


def findings(older: "Survey", newer: "Survey", changed: pd.DataFrame) -> Iterator[Finding]:
    shared = len(older.table[_KEY].merge(newer.table[_KEY]))
    between = f"from {_machine(older)} to {_machine(newer)}"
    if not shared:
        remedy = "Use the same operators, types, opsets and sizes."
        yield Finding(Kind.NOT_TESTED, f"The surveys have no row in common, {between}. {remedy}")
        return
    text = f"{len(changed):,} of the {count(shared, 'row')} that both surveys have clearly changed"
    yield Finding(Kind.CHANGE, f"{text}, {between}.")
    for change, words in _CHANGES.items():
        if len(rows := changed[changed["change"] == change]):
            yield Finding(Kind.CHANGE, f"{words}, in {count(len(rows), 'row')}: {named(rows)}.")
    if apart := len(older.table) + len(newer.table) - 2 * shared:
        yield Finding(Kind.CAVEAT, f"Left out {count(apart, 'row')} that only one survey has.")
    yield software_caveat(older.provenance, newer.provenance)


def _machine(run: "Survey") -> str:
    adapters = [f"{each.name} (driver {each.driver})" for each in run.provenance.adapters]
    return listing(adapters) if adapters else "a prediction without DirectML"
