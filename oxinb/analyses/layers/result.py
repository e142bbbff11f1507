"""The result of `layer_errors`."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import TYPE_CHECKING

import pandas as pd

from oxinb.analyses.layers import damage, findings
from oxinb.analyses.layers.lockstep import OutputRow
from oxinb.analyses.layers.rows import judge_tensors
from oxinb.execution.judging.judge import Judge
from oxinb.execution.judging.precision import Precision
from oxinb.placement.result import Placement
from oxinb.results.columns import Error
from oxinb.results.findings import Finding
from oxinb.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LayerErrors(Result, kind="layer_errors"):
    """Each tensor against the reference's, which is the first provider's.

    table: a row for each tensor and other provider, in graph order; with one provider, the rows are its own.
    outputs: the error of the model's outputs, as it is and with its tensors exposed.
    inputs: what was fed, without the values.
    at_fault: "directml" or "cpu", where a third opinion shows whose fault a difference is; else None.
    """

    _HEADLINES = ("first_bad", "at_fault")
    _CHARTS = ("errors",)
    _TABLES = ("table", "outputs", "inputs")
    _ROWS = MappingProxyType({"outputs": OutputRow})

    table: pd.DataFrame
    outputs: pd.DataFrame
    inputs: pd.DataFrame
    placement: Placement | None
    at_fault: str | None = None
    _node_at_fault: str | None = None
    _opinion: str = ""  # on the first bad node
    _reference: str
    _precision: str
    _finer: dict[str, str] = field(default_factory=dict)
    _absences: tuple[str, ...]
    _notes: tuple[str, ...]
    _model_notes: tuple[str, ...] = ()

    @property
    def first_bad(self) -> str | None:
        """The name of the node that does the damage: the first whose error leaps, or else passes the tolerance."""
        bad = damage.first_bad(self.table)
        return str(bad["name"].iloc[0]) if len(bad) else None

    def with_tolerance(self, tolerance: float | None) -> "LayerErrors":
        """The same measurements, judged again. None restores the defaults."""
        judge = Judge(Precision(self._precision, self._finer), tolerance)
        return replace(self, table=judge_tensors(judge, self.table), outputs=judge.table(self.outputs))

    def plot_errors(self, ax: "Axes | None" = None) -> "Axes":
        """Each tensor's error along the graph, against the tolerance."""
        return self._plot("layers.plot_errors", ax)

    def _findings(self) -> Iterable[Finding]:
        return findings.findings(self)

    def _node_columns(self) -> dict[str, dict[str, float | str]]:
        if self.placement is None:
            return {}
        sources = dict(zip(self.placement.nodes["id"], self.placement.nodes["sources"], strict=True))

        def worst(rows: pd.DataFrame, column: str) -> dict[str, float | str]:
            by_node: dict[str, list[float]] = defaultdict(list)
            for id, value, tolerance, passed in rows[["id", column, "tolerance", "passed"]].to_numpy():
                if not math.isnan(value):
                    is_error = column != "magnitude" and tolerance >= 0
                    by_node[id].append(Error(value, tolerance, passed is True) if is_error else float(value))
            found = {placed: [value for each in ids for value in by_node[each]] for placed, ids in sources.items()}
            return {placed: max(values) for placed, values in found.items() if values}

        columns = {}
        table = self.table.assign(error=findings.shown_errors(self.table))
        for provider, rows in table.groupby("provider", sort=False):
            suffix = f" ({provider})" if table["provider"].nunique() > 1 else ""
            columns[f"accumulated error{suffix}"] = worst(rows, "error")
            columns[f"isolated error{suffix}"] = worst(rows, "isolated_error")
        columns["largest magnitude"] = worst(table, "magnitude")
        return {title: values for title, values in columns.items() if values}
