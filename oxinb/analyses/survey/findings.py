"""A survey in sentences, and the sizes from which DirectML wins."""

import itertools
import math
from typing import TYPE_CHECKING

import pandas as pd

from oxinb.analyses.compare.findings import SOFTWARE_CAVEAT
from oxinb.analyses.survey.rows import AGREES, CRASHES, DIFFERS, FAILS, NO_KERNEL, ON_CPU, SKIPPED, SPLIT, UNCHECKED
from oxinb.runtime.providers import DIRECTML
from oxinb.wording import count, listing

if TYPE_CHECKING:
    from oxinb.analyses.survey.result import Survey

SERIES = ["op", "type", "opset"]
FLOAT16_CAVEAT = "The CPU computes most float16 operators in float32, and its times include the casts."
_TROUBLE = {
    DIFFERS: "DirectML differs from the CPU",
    FAILS: "Failed",
    CRASHES: "Crashed or hung",
    UNCHECKED: "Run on DirectML, but unchecked because the CPU cannot run them",
    ON_CPU: "Left to the CPU",
    SPLIT: "Split between the two, and so not timed as DirectML",
    NO_KERNEL: "Run by neither",
}


def findings(run: "Survey") -> list[str]:
    table = run.table
    sentences = [headline(run), run._why_predicted]
    sentences += [
        f"{words}: {named(rows)}." for v, words in _TROUBLE.items() if len(rows := table[table["verdict"] == v])
    ]
    if len(run.crossovers):
        sentences += [speed(run), *caveats(run)]
    if skipped := int((table["verdict"] == SKIPPED).sum()):
        sentences.append(
            f"Skipped {count(skipped, 'row')}, such as types that ONNX does not define; the table says why."
        )
    return list(filter(None, sentences))


def headline(run: "Survey") -> str:
    table = run.table[run.table["verdict"] != SKIPPED]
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
    if run.source == "predicted":
        return f"{cut}DirectML was not tested. It is predicted to take {shares}."
    checked = table["verdict"][table["verdict"].isin([AGREES, DIFFERS])]
    agreement = f" It agrees with the CPU in {(checked == AGREES).sum():,} of {count(len(checked), 'checked row')}."
    return f"{cut}DirectML takes {shares}.{agreement if len(checked) else ''}"


def speed(run: "Survey") -> str:
    found = run.crossovers
    if found.empty:
        return "Nothing was timed on both DirectML and the CPU."
    ahead = found["crossover"].dropna().astype(int)
    if ahead.empty:
        return f"DirectML overtakes the CPU for no operator, up to {found['largest_size'].max():,} elements."
    sizes = listing(f"{number} from {size:,}" for size, number in sorted(ahead.value_counts().to_dict().items()))
    return (
        f"DirectML overtakes the CPU in {len(ahead)} of {count(len(found), 'case')}, copies included: {sizes} elements."
    )


def caveats(run: "Survey") -> list[str]:
    wanted = {
        SOFTWARE_CAVEAT: run.provenance.software_adapter,
        FLOAT16_CAVEAT: "float16" in set(run.crossovers["type"]),
    }
    return [sentence for sentence, applies in wanted.items() if applies]


def named(rows: pd.DataFrame) -> str:
    return listing(f"{op} ({', '.join(own['type'].unique())})" for op, own in rows.groupby("op", sort=False))


def crossovers(table: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for series, own in table.groupby(SERIES, sort=False):
        if len(both := own[own["speedup"].notna()]):
            wins = ((own["faster"] == DIRECTML) & (own["verdict"] == AGREES)).tolist()
            run = len(list(itertools.takewhile(bool, reversed(wins))))
            last = both.iloc[-1]
            rows.append((*series, own["size"].iloc[-run] if run else math.nan, last["size"], last["speedup"]))
    columns = [*SERIES, "crossover", "largest_size", "speedup"]
    return pd.DataFrame(rows, columns=columns).astype({"crossover": float, "speedup": float})
