"""A survey's findings, and the sizes from which DirectML wins."""

import itertools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from oxinb.analyses.survey.rows import Verdict
from oxinb.placement.rows import Source
from oxinb.results.findings import Finding, Kind, software_caveat
from oxinb.runtime.providers import DIRECTML
from oxinb.wording import count, listing

if TYPE_CHECKING:
    from oxinb.analyses.survey.result import Survey

SERIES = ["op", "type", "opset"]
_TROUBLE = {
    Verdict.DIFFERS: (Kind.WRONG_VALUES, "DirectML gives other values than the CPU for"),
    Verdict.FAILS: (Kind.FAILURE, "These failed:"),
    Verdict.CRASHES: (Kind.FAILURE, "These crashed or hung:"),
    Verdict.UNCHECKED: (Kind.CAVEAT, "These run on DirectML, but are unchecked because the CPU cannot run them:"),
    Verdict.ON_CPU: (Kind.PLACEMENT, "DirectML leaves these to the CPU:"),
    Verdict.SPLIT: (Kind.PLACEMENT, "These run partly on each, and so were not timed as DirectML:"),
    Verdict.NO_KERNEL: (Kind.PLACEMENT, "Neither can run"),
}


def findings(run: "Survey") -> Iterator[Finding]:
    table = run.table
    yield Finding(Kind.INTERRUPTED if run.interrupted else Kind.PLACEMENT, headline(run))
    yield Finding(Kind.CAVEAT, run._why_predicted)
    if len(run.crossovers):
        yield Finding(Kind.SPEED, speed(run))
        yield software_caveat(run.provenance)
        yield Finding(Kind.DETAIL, _about_float16(run))
    for verdict, (kind, words) in _TROUBLE.items():
        if len(rows := table[table["verdict"] == verdict]):
            yield Finding(kind, f"{words} {named(rows)}.")
    if skipped := int((table["verdict"] == Verdict.SKIPPED).sum()):
        text = f"Skipped {count(skipped, 'row')}, such as types that ONNX does not define; the table says why."
        yield Finding(Kind.DETAIL, text)


def headline(run: "Survey") -> str:
    table = run.table[run.table["verdict"] != Verdict.SKIPPED]
    cut = f"Interrupted after {len(run.table):,} of {count(run._planned, 'row')}. " if run.interrupted else ""
    if table.empty:
        return f"{cut}Nothing was run. {run.table['detail'].iloc[0]}"
    shares = listing(
        (
            f"{rows['op'][rows['device'] == DIRECTML].nunique()} of {count(rows['op'].nunique(), 'operator')} in {kind}"
            for kind, rows in table.groupby("type", sort=False)
        ),
        most=12,
    )
    if run.source == Source.PREDICTED:
        return f"{cut}DirectML was not tested. It is predicted to take {shares}."
    checked = table["verdict"][table["verdict"].isin([Verdict.AGREES, Verdict.DIFFERS])]
    agreement = (
        f" It agrees with the CPU in {(checked == Verdict.AGREES).sum():,} of {count(len(checked), 'checked row')}."
    )
    return f"{cut}DirectML takes {shares}.{agreement if len(checked) else ''}"


def speed(run: "Survey") -> str:
    found = run.crossovers
    if found.empty:
        return "Nothing was timed on both DirectML and the CPU."
    ahead = found["crossover"].dropna().astype(int)
    if ahead.empty:
        return (
            f"DirectML is faster than the CPU for no operator, at sizes up to {found['largest_size'].max():,} elements."
        )
    sizes = listing(f"{number} from {size:,}" for size, number in sorted(ahead.value_counts().to_dict().items()))
    return (
        f"With large enough inputs, DirectML is faster than the CPU in {len(ahead)} of {count(len(found), 'case')}, "
        f"copies included: {sizes} elements."
    )


def caveats(run: "Survey") -> list[str]:
    return list(filter(None, (software_caveat(run.provenance).text, _about_float16(run))))


def _about_float16(run: "Survey") -> str:
    text = "The CPU computes most float16 operators in float32, and its times include the casts."
    return text if (run.crossovers["type"] == "float16").any() else ""


def named(rows: pd.DataFrame) -> str:
    return listing(f"{op} ({', '.join(own['type'].unique())})" for op, own in rows.groupby("op", sort=False))


def crossovers(table: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for series, own in table.groupby(SERIES, sort=False):
        if len(both := own[own["speedup"].notna()]):
            wins = ((own["faster"] == DIRECTML) & (own["verdict"] == Verdict.AGREES)).tolist()
            run = len(list(itertools.takewhile(bool, reversed(wins))))
            last = both.iloc[-1]
            rows.append((*series, own["size"].iloc[-run] if run else math.nan, last["size"], last["speedup"]))
    columns = [*SERIES, "crossover", "largest_size", "speedup"]
    return pd.DataFrame(rows, columns=columns).astype({"crossover": float, "speedup": float})
