"""What clearly differs between two surveys."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from oxinb.analyses.compare.findings import SOFTWARE_CAVEAT
from oxinb.analyses.survey.findings import named
from oxinb.analyses.survey.models import Case
from oxinb.analyses.survey.rows import NOT_RUN
from oxinb.wording import count, duration, listing

if TYPE_CHECKING:
    from oxinb.analyses.survey.result import Survey

_KEY = list(Case._fields)
_CLEAR = 1.25  # the gap between intervals: separate runs differ by more than the rounds of one
_CHANGES = {"placement": "Placed elsewhere", "verdict": "Another verdict", "slower": "Slower", "faster": "Faster"}


def table(older: "Survey", newer: "Survey") -> pd.DataFrame:
    before, after = (run.table.set_index(_KEY).to_dict("index") for run in (older, newer))
    rows = [
        (*case, *change, row["detail"])  # type: ignore[misc]
        for case, row in after.items()
        if case in before and (change := _change(before[case], row))
    ]
    rows.sort(key=lambda row: list(_CHANGES).index(row[len(_KEY)]))
    return pd.DataFrame(rows, columns=[*_KEY, "change", "before", "after", "detail"])


def _change(old: dict[Any, Any], new: dict[Any, Any]) -> tuple[str, str, str] | None:
    if old["device"] != new["device"] and old["device"] and new["device"]:
        return "placement", old["device"], new["device"]
    if old["verdict"] != new["verdict"] and NOT_RUN not in (old["verdict"], new["verdict"]):
        return "verdict", old["verdict"], new["verdict"]
    for change, slow, quick in (("slower", new, old), ("faster", old, new)):
        if slow["directml_low_ms"] > _CLEAR * quick["directml_high_ms"]:
            return change, duration(old["directml_ms"]), duration(new["directml_ms"])
    return None


def findings(older: "Survey", newer: "Survey", changed: pd.DataFrame) -> list[str]:
    shared = len(older.table[_KEY].merge(newer.table[_KEY]))
    between = f"From {_machine(older)} to {_machine(newer)}"
    if not shared:
        return [f"{between}: the surveys have no row in common. Use the same operators, types, opsets and sizes."]
    sentences = [f"{between}: {len(changed):,} of {count(shared, 'shared row')} clearly changed."]
    for change, words in _CHANGES.items():
        if len(rows := changed[changed["change"] == change]):
            sentences.append(f"{words}, in {count(len(rows), 'row')}: {named(rows)}.")
    if apart := len(older.table) + len(newer.table) - 2 * shared:
        sentences.append(f"Left out {count(apart, 'row')} that only one survey has.")
    if older.provenance.software_adapter or newer.provenance.software_adapter:
        sentences.append(SOFTWARE_CAVEAT)
    return sentences


def _machine(run: "Survey") -> str:
    adapters = [f"{each.name} (driver {each.driver})" for each in run.provenance.adapters]
    return listing(adapters) if adapters else "a prediction without DirectML"
