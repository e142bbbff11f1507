"""A placement's nodes in an order in which they can run, and the values that flow between them."""

import heapq
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import NamedTuple

from oxinb.backends.protocol import WarningRow
from oxinb.graph.walk import MAIN
from oxinb.placement.findings import fallback_costs
from oxinb.placement.result import Placement
from oxinb.placement.rows import REMOVED, NodeRow, TransferRow, ValueRow, WiringRow, directions
from oxinb.rows import grouped, rows_of
from oxinb.runtime.providers import CPU

_MOST_NEIGHBOURS = 60
ValueKey = tuple[str, str]  # graph and name


class Flow(NamedTuple):
    """An end is None where the value is an input, a constant or one of the model's outputs."""

    source: int | None
    target: int | None
    value: ValueKey
    copy: TransferRow | None


class Fallback(NamedTuple):
    """`rank` is 1 for the costliest."""

    rank: int
    crossings: int
    bytes: float


class Network:
    """Nodes are known by their position in `rows`: the `placed` ones, bodies before their holder, then the removed."""

    def __init__(self, placement: Placement) -> None:
        self.placement = placement
        rows = rows_of(NodeRow, placement.nodes)
        self.wiring = {row.id: row for row in rows_of(WiringRow, placement._wiring)}
        self.values = {(row.graph, row.name): row for row in rows_of(ValueRow, placement._values)}
        self.warnings = grouped(rows_of(WarningRow, placement.warnings), lambda row: row.id)
        self._copies = grouped(rows_of(TransferRow, placement.transfers), lambda row: row.tensor)
        placed = {row.id: row for row in rows if row.device != REMOVED}
        self._producers = {
            (row.graph, name): id for id, row in placed.items() for name in self.wiring[id].outputs if name
        }
        reads = list(self._reads(placed))
        self.rows = [*self._in_order(placed, reads), *(row for row in rows if row.device == REMOVED)]
        self.placed = len(placed)
        self.position = {row.id: index for index, row in enumerate(self.rows)}
        self.flows = [self._flow(value, reader) for value, reader in reads]
        costs = fallback_costs(placement.nodes, placement.transfers)[["id", "crossings", "bytes"]]
        self.fallbacks = {self.position[id]: Fallback(n, *cost) for n, (id, *cost) in enumerate(costs.to_numpy(), 1)}
        self.neighbours: dict[int, list[int]] = defaultdict(list)
        for source, target, _, _ in self.flows:
            if source is not None and target is not None:
                self.neighbours[source].append(target)
                self.neighbours[target].append(source)

    def find(self, graph: str, name: str) -> ValueKey:
        """The value that `name` means in `graph`, which may be an outer graph's."""
        while (graph, name) not in self.values and "/" in graph:
            graph = graph.rpartition("/")[0]
        return graph, name

    def graph_title(self, graph: str) -> str:
        holder, attribute = holder_of(graph)
        return f"{attribute} of {self.rows[self.position[holder]].name}" if holder in self.position else graph

    def device_label(self, device: str) -> str:
        return {self.placement._device: self.placement._taker, CPU: "CPU"}.get(device, device)

    def around(self, node: int, *, steps: int, most: int) -> list[int]:
        """`node` and its nearest neighbours."""
        found = {node: None}
        for _ in range(steps):
            found |= dict.fromkeys(other for each in list(found)[:most] for other in self.neighbours[each])
        return list(found)[:most]

    def neighbourhood(self, node: int, *, steps: int) -> tuple[list[int], str]:
        """As many nodes round it as can be drawn, in order, and a note if not even all its own neighbours can."""
        nodes, own = self.around(node, steps=steps, most=_MOST_NEIGHBOURS + 1), len(set(self.neighbours[node]))
        return sorted(
            nodes
        ), f"{_MOST_NEIGHBOURS} of its {own:,} neighbours are drawn." if own > _MOST_NEIGHBOURS else ""

    def flows_among(self, nodes: Collection[int]) -> list[Flow]:
        """Those between these nodes, and between them and the model's inputs, constants and outputs."""
        ends = {None, *nodes}
        return [flow for node in nodes for flow in self._own_flows.get(node, ()) if flow.source in ends]

    @cached_property
    def _own_flows(self) -> dict[int | None, list[Flow]]:
        """By the node that reads the value, or for an output by the one that makes it."""
        return grouped(self.flows, lambda flow: flow.source if flow.target is None else flow.target)

    def _reads(self, placed: dict[str, NodeRow]) -> Iterator[tuple[ValueKey, str]]:
        for id, row in placed.items():
            for name in dict.fromkeys(self.wiring[id].inputs):
                if name and (value := self.find(row.graph, name)) in self.values:
                    yield value, id
        for value, each in self.values.items():
            if each.role == "output":
                yield value, holder_of(each.graph)[0]

    def _flow(self, value: ValueKey, reader: str) -> Flow:
        target = self.position.get(reader)
        graph, device = (MAIN, CPU) if target is None else (self.rows[target].graph, self.rows[target].device)
        copy, (_, download) = None, directions(self.placement._device)
        for each in self._copies.get(value[1], ()):
            arrives = (each.direction == download) == (device == CPU) or (reader and each.cause_id == reader)
            if arrives and graph in (each.graph, each.graph.rpartition("/")[0]):
                copy = each
        return Flow(self.position.get(self._producers.get(value, "")), target, value, copy)

    def _in_order(self, placed: dict[str, NodeRow], reads: list[tuple[ValueKey, str]]) -> list[NodeRow]:
        """As near to the file's order as the flows allow, with each body in one run."""
        rows, number = list(placed.values()), {id: index for index, id in enumerate(placed)}
        waiting, readers = [0] * len(rows), defaultdict(list)
        for value, reader in reads:
            if value in self._producers and reader:
                while reader and (graph := placed[reader].graph) != value[0]:
                    reader = holder_of(graph)[0]
                if reader:
                    waiting[number[reader]] += 1
                    readers[number[self._producers[value]]].append(number[reader])
        ready, graphs = [index for index, count in enumerate(waiting) if not count], defaultdict(list)
        while ready:
            index = heapq.heappop(ready)
            graphs[holder_of(rows[index].graph)[0]].append(rows[index])
            for each in readers[index]:
                waiting[each] -= 1
                if not waiting[each]:
                    heapq.heappush(ready, each)

        def held_by(holder: str) -> Iterator[NodeRow]:
            for row in sorted(graphs[holder], key=lambda row: row.graph):
                if row.id in graphs:
                    yield from held_by(row.id)
                yield row

        return list(held_by(""))


def holder_of(graph: str) -> tuple[str, str]:
    """The id of the node that holds a graph, and its attribute. Both are empty for the main graph."""
    holder, _, attribute = graph.rpartition("/")[2].partition(":")
    return ("", "") if graph == MAIN else (holder, attribute)
