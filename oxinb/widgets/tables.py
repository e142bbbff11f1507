"""A page of a table, with the few columns that matter. Its file has them all."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from oxinb.remedies import Audience, reworded
from oxinb.views.html import cell
from oxinb.views.links import Links
from oxinb.widgets.state import Paging

ROWS = 10
_MOST_COLUMNS = 7
_LATENCY = "run stage provider median_ms p90_ms speedup on_device_ms first_ms gpu_mb host_mb"
_ERRORS = "run stage provider output error tolerance score passed at_fault"
_COLUMNS = {
    "placement causes": "example op nodes reason bytes detail",
    "placement warnings": "name op kind detail",
    "placement transfers": "tensor direction bytes cause",
    "comparison latency": _LATENCY,
    "comparison stage_latency": _LATENCY,
    "comparison errors": _ERRORS,
    "comparison stage_errors": _ERRORS,
    "comparison steps": "step provider error passed text ms",
    "side_by_side overview": "run verdict error provider median_ms cpu_ms cpu_nodes",
    "side_by_side latency": _LATENCY,
    "side_by_side errors": _ERRORS,
    "layer_errors table": "name op tensor error isolated_error magnitude passed",
    "profile table": "name op device ms gpu_ms share",
    "profile operators": "op device calls ms gpu_ms share",
    "sweep table": "point provider median_ms throughput speedup gpu_mb host_mb cause",
    "sweep reshaping": "point provider first_ms median_ms slowdown",
    "advice table": "stage candidate status directml cpu_nodes median_ms step_ms speedup gpu_mb file_mb why",
}
_HEADINGS = {
    "ms": "ms",
    "gpu_ms": "GPU ms",
    "gpu_mb": "GPU MB",
    "host_mb": "host MB",
    "file_mb": "file MB",
    "mb": "estimated MB",
    "cpu_ms": "CPU ms",
    "cpu_nodes": "CPU nodes",
    "directml": "on DirectML",
    "example": "first",
}
_NODE_NAMES = ("name", "example", "cause")
_SENTENCES = ("why", "detail", "cause", "finding")


@dataclass(frozen=True)
class Cell:
    text: str
    node: str
    is_number: bool


@dataclass(frozen=True)
class TablePage:
    headings: dict[str, str]
    rows: list[list[Cell]]
    shown: pd.DataFrame
    paging: Paging
    total: int

    @property
    def first(self) -> int:
        return self.paging.page * ROWS

    @property
    def last_page(self) -> int:
        return max(self.total - 1, 0) // ROWS


def table_page(kind: str, name: str, table: pd.DataFrame, paging: Paging, links: Links) -> TablePage:
    wanted = _COLUMNS.get(f"{kind} {name}", "").split() or list(table.columns[:_MOST_COLUMNS])
    columns = [each for each in wanted if each in table and (table[each].notna() & table[each].ne("")).any()]
    if paging.column in columns:
        table = table.sort_values(paging.column, ascending=not paging.falling, kind="stable", key=_comparable)
    paging = Paging(paging.column, paging.falling, min(paging.page, max(len(table) - 1, 0) // ROWS))
    shown = table[paging.page * ROWS :][:ROWS]
    cells = [_cells(shown, each, links if name != "inputs" else Links(None)) for each in columns]
    rows = [list(each) for each in zip(*cells, strict=True)]
    headings = {each: _HEADINGS.get(each, each.replace("_", " ")) for each in columns}
    return TablePage(headings, rows, shown, paging, len(table))


def _comparable(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Numbers within text go by their value, so that N=16 follows N=4."""
    if pd.api.types.is_numeric_dtype(column):
        return column
    return column.map(lambda each: re.sub(r"\d+", lambda run: run[0].zfill(20), str(each)), na_action="ignore")


def _cells(shown: pd.DataFrame, column: str, links: Links) -> Iterator[Cell]:
    ids = shown.get("cause_id" if column == "cause" else "id", [""] * len(shown))
    fell_back = shown.get("fell_back", [False] * len(shown))
    for value, id, stands_in in zip(shown[column].tolist(), ids, fell_back, strict=True):
        text = f"{value:.0%}" if column == "share" and not math.isnan(value) else cell(value)
        text = f"cpu, in place of {text}" if column == "provider" and stands_in else text
        node = (links.by_id(id) if id else links.by_name(text)) if column in _NODE_NAMES else ""
        is_number = isinstance(value, int | float) and not isinstance(value, bool)
        yield Cell(reworded(text, Audience.WIDGET) if column in _SENTENCES and not node else text, node, is_number)
