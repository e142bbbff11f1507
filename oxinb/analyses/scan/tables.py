"""A scan's tables, from the rows that its tasks returned."""

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from oxinb.analyses.scan.rows import ScanRow
from oxinb.results.provenance import Provenance
from oxinb.rows import table_of

_COMPARED = ["ran_on", "cpu_ms", "directml_ms", "speedup", "winner", "passed"]


def models(rows: Sequence[ScanRow], *, compared: bool) -> pd.DataFrame:
    table = table_of(ScanRow, map(_with_machine, rows)).loc[:, "model":"detail"].astype({"passed": object})
    return table.assign(speedup=table["cpu_ms"] / table["directml_ms"]) if compared else table.drop(columns=_COMPARED)


def _with_machine(row: ScanRow) -> ScanRow:
    if not (found := row.provenance):
        return row
    system = f"through Wine {found.wine}" if found.wine else found.system
    adapters = (f"{a.name}, driver {a.driver}{', software adapter' * a.software}" for a in found.adapters)
    return replace(
        row, adapter="".join(adapters), machine=f"{system} · {found.processor} · ONNX Runtime {found.runtime}"
    )


def causes(rows: Sequence[ScanRow]) -> pd.DataFrame:
    found = pd.DataFrame(
        [{"model": row.model, **cause} for row in rows for cause in row.causes],
        columns=["model", "op", "reason", "nodes", "crossings", "detail"],
    )
    distinct = found.drop_duplicates(["model", "op", "reason"])["model"].value_counts()
    found["alone"] = found["model"].where(found["model"].map(distinct) == 1)
    table = found.groupby(["op", "reason"], as_index=False).agg(
        models=("model", "nunique"),
        only_cause=("alone", "nunique"),
        nodes=("nodes", "sum"),
        crossings=("crossings", "sum"),
        example=("model", "first"),
        detail=("detail", "first"),
    )
    return table.sort_values(["models", "only_cause", "nodes"], ascending=False, kind="stable", ignore_index=True)


def provenance(rows: Sequence[ScanRow], here: Provenance) -> Provenance:
    """That of the first row from an adapter, else of the first row, with every adapter that took part."""
    each = [row.provenance for row in rows if row.provenance]
    first = next((found for found in each if found.adapters), each[0] if each else here)
    return replace(first, adapters=tuple(dict.fromkeys(adapter for found in each for adapter in found.adapters)))
