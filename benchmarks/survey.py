"""Every operator in float32 and float16 on this machine's DirectML, and the survey recorded on a GPU.

An interrupted run goes on where it stopped.
"""

import sys
from typing import Any

import oxinb
from oxinb.analyses.survey import findings
from oxinb.paths import cache_dir


def _figures(run: oxinb.Survey) -> dict[str, Any]:
    table = run.table
    ran = table[table["directml_ms"].notna()].groupby("op")["type"].agg(set)
    figures = {
        "on": str(run.provenance),
        "rows": [f"{number} {verdict}" for verdict, number in table["verdict"].value_counts().items()],
        "operators run on DirectML in both float32 and float16": sum({"float32", "float16"} <= each for each in ran),
    }
    for (op, kind, verdict), rows in run.faults.groupby(["op", "type", "verdict"]):
        figures[f"{op}, {kind}"] = f"{verdict} at {', '.join(map(str, rows['size']))}: {rows['detail'].iloc[-1]}"
    return figures if run.provenance.software_adapter else figures | {"speed": findings.speed(run)}


def measure() -> dict[str, Any]:
    journal = cache_dir() / "survey-benchmark.jsonl"
    run = oxinb.survey(sizes=4096, seconds=0.01, resume=journal)
    if run.interrupted or run.source != "observed":
        sys.exit(findings.headline(run))
    figures = {"here": _figures(run), "GPU": _figures(oxinb.load_run("recorded:survey"))}
    journal.unlink()
    return figures
