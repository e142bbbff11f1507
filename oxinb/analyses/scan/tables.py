"""A scan's tables, from the rows that its tasks returned."""

from collections.abc import Mapping
from dataclasses import replace

import pandas as pd

from oxinb.results.journal import Row
from oxinb.results.provenance import Provenance
from oxinb.runtime.engine import Adapter

_COUNTS = ("directml_nodes", "cpu_nodes", "fallbacks", "share", "copies", "warnings")
_TIMES = ("cpu_ms", "directml_ms", "speedup")


def models(rows: Mapping[str, Row], *, compared: bool) -> pd.DataFrame:
    records = [{"model": name, **row, **_where(row)} for name, row in rows.items()]
    comparison = ("ran_on", *_TIMES, "winner", "passed") if compared else ()
    table = pd.DataFrame()
    for column in ("model", "status", "source", *_COUNTS, "cause", *comparison, "adapter", "machine", "detail"):
        cells = [record.get(column) for record in records]
        if column in (*_COUNTS, *_TIMES):
            table[column] = pd.Series(cells, dtype=float)
        else:
            table[column] = pd.Series(cells, dtype=object) if column == "passed" else [cell or "" for cell in cells]
    return table.assign(speedup=table["cpu_ms"] / table["directml_ms"]) if compared else table


def causes(rows: Mapping[str, Row]) -> pd.DataFrame:
    found = pd.DataFrame(
        [{"model": name, **cause} for name, row in rows.items() for cause in row.get("causes", ())],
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


def provenance(rows: Mapping[str, Row], here: Provenance) -> Provenance:
    """That of the first row from an adapter, else of the first row, with every adapter that took part."""
    each = [found for row in rows.values() if (found := _provenance(row))]
    first = next((found for found in each if found.adapters), each[0] if each else here)
    return replace(first, adapters=tuple(dict.fromkeys(adapter for found in each for adapter in found.adapters)))


def _provenance(row: Row) -> Provenance | None:
    stored = row.get("provenance")
    return stored and Provenance(**stored | {"adapters": tuple(Adapter(**each) for each in stored["adapters"])})


def _where(row: Row) -> dict[str, str]:
    if not (found := _provenance(row)):
        return {}
    system = f"through Wine {found.wine}" if found.wine else found.system
    adapters = (f"{a.name}, driver {a.driver}{', software adapter' * a.software}" for a in found.adapters)
    return {"adapter": "".join(adapters), "machine": f"{system} · {found.processor} · ONNX Runtime {found.runtime}"}
