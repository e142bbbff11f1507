"""The result of `profile`."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from oxinb.placement.result import Placement
from oxinb.placement.rows import REMOVED
from oxinb.results.findings import SOFTWARE_CAVEAT, Finding, Kind, all_of, context
from oxinb.results.result import Result
from oxinb.rows import rows_of
from oxinb.runtime.providers import CPU
from oxinb.wording import count, duration, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COPIES, UNLINKED = "(copies between devices)", "(not linked to a node)"
_SUBMISSION_CAVEAT = (
    "DirectML's node times are submission times, not the GPU's work, which counts towards whatever waits for it. "
    "Graph fusion was off, to reveal the nodes."
)


@dataclass(frozen=True)
class NodeTime:
    id: str
    name: str
    op: str
    graph: str
    device: str
    ms: float
    share: float
    measures: str
    calls: float
    kernels: str
    sources: list[str]


@dataclass(frozen=True)
class OperatorTime:
    op: str
    device: str
    ms: float
    share: float
    measures: str
    calls: float


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Profile(Result, kind="profile"):
    """Where a run spends its time. `ms` is a median over the runs; an If or Loop counts without its bodies.

    table: a row for each of the file's nodes that ran, with those fused into it as `sources`.
    operators: totals for the runtime's own operators.  kernel_share: how much of a run the kernels account for.
    run_ms: a run with the profiler on, which is no latency.  fell_back: why the CPU stood in, if it did.
    """

    _HEADLINES = ("provider", "fell_back", "kernel_share")
    _TABLES = ("table", "operators", "inputs")
    _CHARTS = ("nodes", "operators")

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
        return self._plot("profile.plot_nodes", ax)

    def plot_operators(self, ax: "Axes | None" = None) -> "Axes":
        """The time of each of the runtime's operators, over all its nodes."""
        return self._plot("profile.plot_operators", ax)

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

    def _findings(self) -> Iterator[Finding]:
        yield Finding(Kind.NOT_TESTED, f"{self._absence()} {self.fell_back}".strip())
        yield Finding(Kind.SPEED, self._slowest_node(), tuple(self.table["id"][self.table["id"] != ""][:1]))
        yield Finding(Kind.SPEED, self._slowest_operator())
        yield from all_of(Kind.CAVEAT, self._caveats())
        yield Finding(
            Kind.DETAIL,
            f"Kernels account for {self.kernel_share:.0%} of a run, which takes {duration(self.run_ms)} "
            f"with the profiler on (the median of {count(self.runs, 'run')}).",
        )
        unlinked = self.table["share"][self.table["name"].eq(UNLINKED) & self.table["id"].eq("")].sum()
        rest = f"; {unlinked:.1%} of their time could not be." if unlinked else "."
        yield Finding(Kind.DETAIL, f"Kernels are linked to the file through the graph that the session optimised{rest}")
        yield from context(self.inputs, self._model_notes)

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
        for row in rows_of(NodeTime, self.table):
            column = columns[f"{row.measures} (ms)"]
            for node_id in next((made_from[each] for each in (row.id, *row.sources) if each in made_from), ()):
                column[node_id] = column.get(node_id, 0.0) + row.ms
        return {title: column for title, column in columns.items() if column}
