"""The placed graph: the nodes that the runtime shares out, each linked to the file."""

from dataclasses import dataclass, field

from oxinb.graph.functions import expanded
from oxinb.graph.graph import ModelGraph
from oxinb.placement.optimised.linking import Link, link
from oxinb.placement.optimised.restoring import restore_casts
from oxinb.placement.optimised.runtime_graph import Assignment, runtime_graph
from oxinb.runtime.engine import Engine


@dataclass(frozen=True)
class PlacedGraph:
    """`graph` lacks its larger weights unless they were asked for. `optimised` is false for the file's own nodes."""

    graph: ModelGraph
    links: dict[str, Link]
    optimised: bool
    assignment: Assignment = field(default_factory=list)
    failure: str | None = None

    @classmethod
    def unoptimised(cls, graph: ModelGraph) -> "PlacedGraph":
        graph = graph.as_loaded()
        return cls(graph, {name: Link(name, name, [name]) for name in graph.by_id}, optimised=False)

    def names(self, file: ModelGraph) -> dict[str, str]:
        """The name to show for each node, by id."""
        known = {node_id: each.name for node_id, each in file.file_nodes.items()}
        return {
            node.name: known.get(node.name) or f"{known.get(node.name.partition('.')[0], 'runtime')}/{node.op_type}"
            for node in self.graph.nodes
        }


def placed_graph(engine: Engine, file: ModelGraph, *, with_weights: bool = False) -> PlacedGraph:
    found = runtime_graph(engine, file, with_weights=with_weights)
    proto = found.proto or file.as_loaded().proto
    if found.may_lack_casts:
        restore_casts(file, proto.graph)
        # A restored CastLike that nobody took had been expanded before it was cancelled.
        taken = {name for _, _, name in found.assignment}
        proto = (
            expanded(file.derive(proto), lambda site: site.key == "CastLike" and site.node.name not in taken) or proto
        )
    links = link(file, proto.graph)
    return PlacedGraph(file.derive(proto), links, found.proto is not None, found.assignment, found.failure)
