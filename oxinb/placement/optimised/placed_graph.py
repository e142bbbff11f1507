"""The placed graph: the nodes that the runtime shares out, each linked to the file."""

from dataclasses import dataclass, field

import onnx

from oxinb.graph import walk
from oxinb.graph.functions import expand_nodes
from oxinb.graph.graph import ModelGraph
from oxinb.graph.inference import Inference
from oxinb.placement.optimised.linking import Link, link
from oxinb.placement.optimised.restoring import restore_casts
from oxinb.placement.optimised.runtime_graph import Assignment, runtime_graph
from oxinb.runtime.engine import Engine


@dataclass(frozen=True)
class PlacedGraph:
    """`copy` lacks its larger weights unless they were asked for. `optimised` is false for the file's own nodes."""

    copy: ModelGraph
    links: dict[str, Link]
    optimised: bool
    assignment: Assignment = field(default_factory=list)
    failure: str | None = None


def placed_graph(engine: Engine, copy: ModelGraph, *, with_weights: bool = False) -> PlacedGraph:
    graph = runtime_graph(engine, copy, with_weights=with_weights)
    proto = graph.proto or file_nodes(copy)
    if graph.may_lack_casts:
        restore_casts(copy, proto.graph)
        # A restored CastLike that nobody took had been expanded before it was cancelled.
        taken = {name for _, _, name in graph.assignment}
        expand_nodes(
            proto,
            Inference(copy.derive(proto), {}),
            lambda site: site.node.op_type == "CastLike" and site.node.name not in taken,
        )
    links = link(copy.proto.graph, proto.graph)
    return PlacedGraph(copy.derive(proto), links, graph.proto is not None, graph.assignment, graph.failure)


def file_nodes(copy: ModelGraph) -> onnx.ModelProto:
    """The file's own graph, with Constant nodes as initializers, as every runtime loads it."""
    proto = copy.edit()
    walk.constants_to_initializers(proto.graph)
    return proto
