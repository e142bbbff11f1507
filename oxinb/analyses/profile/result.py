"""The result of `profile`."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from oxinb.analyses.compare.findings import SOFTWARE_CAVEAT
from oxinb.model.inputs.request import what_was_chosen
from oxinb.placement.node_table import REMOVED
from oxinb.placement.result import Placement
from oxinb.results.result import Result
from oxinb.runtime.providers import CPU
from oxinb.wording import count, duration, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COPIES, UNLINKED = "(copies between devices)", "(not linked to a node)"
_SUBMISSION_CAVEAT = (
    "DirectML's node times are submission times, not the GPU's work, which counts towards whatever waits for it. "
    "Graph fusion was off, to reveal the nodes."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Profile(Result, kind="profile"):
    """Where a run spends its time. `ms` is a median over the runs; an If or Loop counts without its bodies.

    table: a row for each of the file's nodes that ran, with those fused into it as `sources`.
    operators: totals for the runtime's own operators.  kernel_share: how much of a run the kernels account for.
    run_ms: a run with the profiler on, which is no latency.  fell_back: why the CPU stood in, if it did.
    """

    provider: str
    fell_back: str
    table: pd.DataFrame
    operators: pd.DataFrame
    runs: int
    run_ms: float
    kernel_share: float
    inputs: pd.DataFrame
    placement: Placement | None
    _model_notes: tuple[str, ...] = ()

    def plot_nodes(self, ax: "Axes | None" = None) -> "Axes":
        """The nodes that take longest."""
        from oxinb.views.charts.profile import plot_nodes

        return plot_nodes(self, ax)

    def plot_operators(self, ax: "Axes | None" = None) -> "Axes":
        """The time of each of the runtime's operators, over all its nodes."""
        from oxinb.views.charts.profile import plot_operators

        return plot_operators(self, ax)

    @property
    def _submits(self) -> bool:
        return bool((self.table["device"] != CPU).any())

    @property
    def _measure(self) -> str:
        return " and ".join(sorted(set(self.table["measures"]))) or "time"

    def _slowest_node(self) -> str:
        nodes = self.table[self.table["id"] != ""]
        if nodes.empty:
            return "None of the file's nodes has a kernel that ran."
        row = nodes.iloc[0]
        return (
            f"The slowest node is {row['op']} '{shorten(row['name'], 40)}': "
            f"{duration(row['ms'])} of {row['measures']}, {row['share']:.0%} of all the kernels' time."
        )

    def _slowest_operator(self) -> str:
        if self.operators.empty:
            return "No operator ran."
        row = self.operators.iloc[0]
        return (
            f"The operator that takes longest is {row['op']}: "
            f"{duration(row['ms'])} of {row['measures']}, {row['share']:.0%} of all the kernels' time."
        )

    def _absence(self) -> str:
        if self.fell_back:
            return "DirectML was not tested: this is the CPU's profile."
        asked = self.provenance.adapters and not self._submits
        return "DirectML ran no node: this is the CPU's profile." if asked else ""

    def _caveats(self) -> list[str]:
        return [_SUBMISSION_CAVEAT] * self._submits + [SOFTWARE_CAVEAT] * self.provenance.software_adapter

    def _findings(self) -> list[str]:
        unlinked = self.table["share"][self.table["name"].eq(UNLINKED) & self.table["id"].eq("")].sum()
        sentences = [
            f"{self._absence()} {self.fell_back}".strip(),
            self._slowest_node(),
            self._slowest_operator(),
            *self._caveats(),
            f"Kernels account for {self.kernel_share:.0%} of a run, which takes {duration(self.run_ms)} "
            f"with the profiler on (the median of {count(self.runs, 'run')}).",
            "Kernels are linked to the file through the graph that the session optimised"
            + (f"; {unlinked:.1%} of their time could not be." if unlinked else "."),
            *what_was_chosen(self.inputs),
            *self._model_notes,
        ]
        return list(filter(None, sentences))

    def _headlines(self) -> dict[str, Any]:
        return {"provider": self.provider, "fell_back": self.fell_back, "kernel_share": self.kernel_share}

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {"table": self.table, "operators": self.operators, "inputs": self.inputs}

    def _charts(self) -> dict[str, Callable[[Any], Any]]:
        return {"nodes": self.plot_nodes, "operators": self.plot_operators}

    def _placed(self) -> Placement | None:
        return self.placement

    def _node_columns(self) -> dict[str, dict[str, float | str]]:
        """The parts of a node that placement expands each show the time of the whole."""
        if self.placement is None:
            return {}
        placed = self.placement.nodes[self.placement.nodes["device"] != REMOVED]
        made_from = defaultdict(list)
        for node_id, sources in zip(placed["id"], placed["sources"], strict=True):
            for source in sources:
                made_from[source].append(node_id)
        columns: dict[str, dict[str, Any]] = defaultdict(dict)
        for row in self.table.to_dict("records"):
            column = columns[f"{row['measures']} (ms)"]
            for node_id in next((made_from[each] for each in (row["id"], *row["sources"]) if each in made_from), ()):
                column[node_id] = column.get(node_id, 0.0) + row["ms"]
        return {title: column for title, column in columns.items() if column}
