"""The result of `profile`."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import pandas as pd

from oxinb.placement.result import Placement
from oxinb.placement.rows import REMOVED
from oxinb.remedies import Remedy
from oxinb.results.columns import FusedInto
from oxinb.results.findings import Finding, Kind, all_of, context, software_caveat
from oxinb.results.result import Result
from oxinb.rows import rows_of, table_of
from oxinb.runtime.providers import CPU, DIRECTML, title_of
from oxinb.wording import count, duration, listing, shorten

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COPIES, UNLINKED = "(copies between devices)", "(not linked to a node)"
_SUBMISSION_CAVEAT = "node times are submission times, not the GPU's work, which counts towards whatever waits for it."

_UNFUSED_CAVEAT = "Graph fusion was off, to reveal the nodes. Each node's work on the device was timed alone."
_ADDS_UP = 0.25


class Part(StrEnum):
    UPLOAD = "upload"
    GPU = "GPU work"
    CPU = "CPU nodes"
    DISPATCH = "dispatch"
    DOWNLOAD = "download"


_REMEDIES = {
    Part.UPLOAD: "Feed smaller inputs, or keep them on the device.",
    Part.GPU: "Fusion and float16 can shorten it.",
    Part.CPU: f"DirectML does not take them. {Remedy.PLACE}",
    Part.DISPATCH: "That is handing nodes to the GPU one by one, which fusion mostly saves.",
    Part.DOWNLOAD: "Drop the outputs that you do not read, or keep them on the device.",
}


@dataclass(frozen=True)
class PartTime:
    """`share` is of the unfused call."""

    part: Part
    ms: float
    share: float


def largest(parts: list[PartTime]) -> PartTime:
    return max(parts, key=lambda each: each.ms)


def largest_part(parts: list[PartTime], unfused_ms: float) -> str:
    """The parts are timed apart from the call. Where they do not add up to it, only their proportions hold."""
    row, total = largest(parts), sum(each.ms for each in parts)
    size = f"{duration(row.ms)} of {duration(unfused_ms)}"
    if total and (row.ms > unfused_ms or abs(total / unfused_ms - 1) > _ADDS_UP):
        size = f"about {row.ms / total:.0%} of {duration(unfused_ms)}"
    return f"The largest part of a call is {row.part}: {size}, with fusion off."


class _Timed:
    ms: float
    gpu_ms: float

    @property
    def total_ms(self) -> float:
        return self.ms + (self.gpu_ms if self.gpu_ms > 0 else 0)


@dataclass(frozen=True)
class NodeTime(_Timed):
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
    gpu_ms: float = math.nan


@dataclass(frozen=True)
class OperatorTime(_Timed):
    op: str
    device: str
    ms: float
    share: float
    measures: str
    calls: float
    gpu_ms: float = math.nan


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Profile(Result, kind="profile"):
    """Where a run spends its time. `ms` is a median over the runs; an If or Loop counts without its bodies.

    table: a row for each of the file's nodes that ran, with those fused into it as `sources`.
        `gpu_ms` is its work on the device, and `share` is of `ms` and `gpu_ms` together.
    parts: on DirectML, the upload, GPU work, CPU nodes, dispatch and download of a call that takes `unfused_ms`.
    operators: totals for the runtime's own operators.  kernel_share: how much of a run the kernels account for.
    run_ms: a run with the profiler on, which is no latency.  fell_back: why the CPU stood in, if it did.
    """

    _HEADLINES = ("provider", "fell_back", "kernel_share")
    _TABLES = ("table", "operators", "parts", "inputs")
    _ROWS = MappingProxyType({"table": NodeTime, "operators": OperatorTime})
    _CHARTS = ("nodes", "operators", "parts")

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
    parts: pd.DataFrame = field(default_factory=lambda: table_of(PartTime, ()))
    unfused_ms: float = math.nan
    _asked_for: str = DIRECTML

    def plot_parts(self, ax: "Axes | None" = None) -> "Axes":
        """What a call on DirectML is made of."""
        return self._plot("profile.plot_parts", ax)

    def plot_nodes(self, ax: "Axes | None" = None) -> "Axes":
        """The nodes that take longest."""
        return self._plot("profile.plot_nodes", ax)

    def plot_operators(self, ax: "Axes | None" = None) -> "Axes":
        """The time of each of the runtime's operators, over all its nodes."""
        return self._plot("profile.plot_operators", ax)

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {name: each for name, each in super()._tables().items() if name != "parts" or len(each)}

    def _charts(self) -> dict[str, Callable[[Any], Any]]:
        return {name: each for name, each in super()._charts().items() if name != "parts" or len(self.parts)}

    @property
    def _submits(self) -> bool:
        return bool((self.table["device"] != CPU).any())

    @property
    def _measure(self) -> str:
        return "time" if len(self.parts) else " and ".join(sorted(set(self.table["measures"]))) or "time"

    def _largest_part(self) -> str:
        if not (parts := rows_of(PartTime, self.parts)):
            return ""
        part = largest(parts).part
        remedy = "" if len(self._fallbacks) and part in (Part.GPU, Part.DISPATCH) else _REMEDIES[part]
        return f"{largest_part(parts, self.unfused_ms)} {remedy}".strip()

    @property
    def _fallbacks(self) -> pd.DataFrame:
        """The rows of the nodes that work on data on the CPU, while others are on the device."""
        if self.placement is None or not self._submits:
            return self.table[:0]
        nodes = self.placement.nodes
        working = {id for ids in nodes["sources"][(nodes["device"] == CPU) & nodes["real_work"]] for id in ids}
        return self.table[(self.table["device"] == CPU) & self.table["id"].isin(working)]

    def _about_fallbacks(self) -> Iterator[Finding]:
        if len(rows := self._fallbacks):
            names = listing((f"{op} '{shorten(name, 40)}'" for op, name in rows[["op", "name"]].to_numpy()), most=3)
            copies = self.table["ms"][self.table["name"].eq(COPIES) & self.table["id"].eq("")].sum()
            cost = duration(rows["ms"].sum()) + (
                f", and the copies between devices {duration(copies)}" if copies else ""
            )
            text = (
                f"{count(len(rows), 'node falls', 'nodes fall')} back to the CPU, where {self._title} waits and cannot "
                f"fuse: {names}. That takes {cost}."
            )
            yield Finding(Kind.SPEED, text, tuple(rows["id"]), Remedy.ADVISE)

    def _accounting(self) -> Iterator[Finding]:
        if parts := rows_of(PartTime, self.parts):
            share, each = sum(row.share for row in parts), listing(f"{row.part} {duration(row.ms)}" for row in parts)
            text = f"Measured apart from that call, the parts add up to {share:.0%} of it: {each}."
            yield Finding(Kind.DETAIL if abs(share - 1) <= _ADDS_UP else Kind.CAVEAT, text)
            left = [r.id for r in rows_of(NodeTime, self.table) if r.id and r.device != CPU and math.isnan(r.gpu_ms)]
            text = f"{count(len(left), 'node')} could not be timed alone, or not within the budget: gpu_ms is empty."
            yield Finding(Kind.CAVEAT, text if left else "", tuple(left))

    def _slowest_node(self) -> str:
        nodes = self.table[self.table["id"] != ""]
        if nodes.empty:
            return "None of the file's nodes has a kernel that ran."
        (row,) = rows_of(NodeTime, nodes[:1])
        return f"The slowest node is {row.op} '{shorten(row.name, 40)}': {_cost(row)}."

    def _slowest_operator(self) -> str:
        if self.operators.empty:
            return "No operator ran."
        (row,) = rows_of(OperatorTime, self.operators[:1])
        return f"The operator that takes longest is {row.op}: {_cost(row)}."

    @property
    def _title(self) -> str:
        return title_of(self._asked_for)

    def _absence(self) -> str:
        if self.fell_back:
            return f"{self._title} was not tested: this is the CPU's profile."
        asked = self.provenance.adapters and not self._submits
        return f"{self._title} ran no node: this is the CPU's profile." if asked else ""

    def _caveats(self) -> list[str]:
        unfused = " Graph fusion was off, to reveal the nodes." if self._asked_for == DIRECTML else ""
        method = _UNFUSED_CAVEAT if len(self.parts) else f"{self._title}'s {_SUBMISSION_CAVEAT}{unfused}"
        return list(filter(None, (method if self._submits else "", software_caveat(self.provenance).text)))

    def _findings(self) -> Iterator[Finding]:
        yield Finding(Kind.NOT_TESTED, f"{self._absence()} {self.fell_back}".strip())
        yield from self._about_fallbacks()
        yield Finding(Kind.SPEED, self._largest_part())
        yield Finding(Kind.SPEED, self._slowest_node(), tuple(self.table["id"][self.table["id"] != ""][:1]))
        yield Finding(Kind.SPEED, self._slowest_operator())
        yield from all_of(Kind.CAVEAT, self._caveats())
        yield from self._accounting()
        yield Finding(
            Kind.DETAIL,
            f"Kernels account for {self.kernel_share:.0%} of a run, which takes {duration(self.run_ms)} "
            f"with the profiler on (the median of {count(self.runs, 'run')}).",
        )
        unlinked = self.table["share"][self.table["name"].eq(UNLINKED) & self.table["id"].eq("")].sum()
        traced = f"All but {unlinked:.1%}" if unlinked else "All"
        yield Finding(Kind.DETAIL, f"{traced} of the kernels' time is traced to the file's nodes or to copies.")
        yield from context(self.inputs, self._model_notes)

    def _node_columns(self) -> dict[str, dict[str, float | str]]:
        """The parts of a node that placement expands each show the time of the whole. A fused node says whose it is."""
        if self.placement is None:
            return {}
        placed = self.placement.nodes[self.placement.nodes["device"] != REMOVED]
        made_from = defaultdict(list)
        for node_id, sources in zip(placed["id"], placed["sources"], strict=True):
            for source in sources:
                made_from[source].append(node_id)
        columns: dict[str, dict[str, Any]] = defaultdict(dict, {"GPU work (ms)": {}})
        for row in rows_of(NodeTime, self.table):
            times = {f"{row.measures} (ms)": row.ms} | ({"GPU work (ms)": row.gpu_ms} if row.gpu_ms >= 0 else {})
            for node_id in next((made_from[each] for each in (row.id, *row.sources) if each in made_from), ()):
                for title, ms in times.items():
                    columns[title][node_id] = columns[title].get(node_id, 0.0) + ms
        for row in rows_of(NodeTime, self.table):
            for node_id in (node_id for each in row.sources for node_id in made_from.get(each, [each])):
                for title in (f"{row.measures} (ms)", *(["GPU work (ms)"] if row.gpu_ms >= 0 else [])):
                    columns[title].setdefault(node_id, FusedInto(f"in '{row.name}'"))
        return {title: column for title, column in columns.items() if column}


def _cost(row: NodeTime | OperatorTime) -> str:
    work = f"{duration(row.gpu_ms)} of GPU work and " if row.gpu_ms >= 0 else ""
    return f"{work}{duration(row.ms)} of {row.measures}, {row.share:.0%} of all the kernels' time"
