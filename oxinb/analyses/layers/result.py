"""The result of `layer_errors`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from oxinb.analyses.layers import findings
from oxinb.execution.judge import judged
from oxinb.model.inputs.request import what_was_chosen
from oxinb.placement.result import Placement
from oxinb.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LayerErrors(Result, kind="layer_errors"):
    """Each tensor against the reference's, which is the first provider's.

    table: a row for each tensor and other provider, in graph order; with one provider, the rows are its own.
    outputs: the error of the model's outputs, as it is and with its tensors exposed.
    inputs: what was fed, without the values.
    """

    table: pd.DataFrame
    outputs: pd.DataFrame
    inputs: pd.DataFrame
    placement: Placement | None
    _reference: str
    _precision: str
    _absences: tuple[str, ...]
    _notes: tuple[str, ...]
    _model_notes: tuple[str, ...] = ()

    @property
    def first_bad(self) -> str | None:
        """The name of the first node that turns finite inputs into NaN or Inf, or passes the tolerance."""
        bad = findings.failed(self.table)
        return str(bad["name"].iloc[0]) if len(bad) else None

    def with_tolerance(self, tolerance: float | None) -> "LayerErrors":
        """The same measurements, judged again. None restores the defaults."""
        table = self.table
        errors = table["significant_error"].mask(table["turns_non_finite"], math.inf)
        # Integers have an error short of infinite only where they stand for quantised real numbers.
        quantised = table["type"].str.contains("int") & (errors > 0) & (errors < math.inf)
        measures = pd.DataFrame({"type": table["type"].mask(quantised, "float32"), "error": errors})
        verdicts = judged(measures, self._precision, tolerance)
        return replace(
            self,
            table=table.assign(tolerance=verdicts["tolerance"], passed=verdicts["passed"]),
            outputs=judged(self.outputs, self._precision, tolerance),
        )

    def plot_errors(self, ax: "Axes | None" = None) -> "Axes":
        """Each tensor's error along the graph, against the tolerance."""
        from oxinb.views.charts.layers import plot_errors

        return plot_errors(self, ax)

    def _headlines(self) -> dict[str, Any]:
        return {"first_bad": self.first_bad}

    def _findings(self) -> list[str]:
        return [*findings.findings(self), *what_was_chosen(self.inputs), *self._model_notes]

    def _charts(self) -> dict[str, Callable[[Any], Any]]:
        return {"errors": self.plot_errors}

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {"table": self.table, "outputs": self.outputs, "inputs": self.inputs}

    def _placed(self) -> Placement | None:
        return self.placement

    def _node_columns(self) -> dict[str, dict[str, float | str]]:
        if self.placement is None:
            return {}
        sources = dict(zip(self.placement.nodes["id"], self.placement.nodes["sources"], strict=True))

        def worst(rows: pd.DataFrame, column: str) -> dict[str, float | str]:
            by_node = rows.groupby("id")[column].max().dropna().to_dict()
            found = {placed: [by_node[each] for each in ids if each in by_node] for placed, ids in sources.items()}
            return {placed: float(max(values)) for placed, values in found.items() if values}

        columns = {}
        table = self.table.assign(error=findings.shown_errors(self.table))
        for provider, rows in table.groupby("provider", sort=False):
            suffix = f" ({provider})" if table["provider"].nunique() > 1 else ""
            columns[f"accumulated error{suffix}"] = worst(rows, "error")
            columns[f"isolated error{suffix}"] = worst(rows, "isolated_error")
        columns["largest magnitude"] = worst(table, "magnitude")
        return {title: values for title, values in columns.items() if values}
