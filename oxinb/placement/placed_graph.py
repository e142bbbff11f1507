"""The placed graph: the nodes that the runtime shares out, each linked to the file."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import onnx

from oxinb.model import walk
from oxinb.model.weights import locations
from oxinb.model.working_copy import WorkingCopy
from oxinb.placement.linking import Link, link
from oxinb.placement.runtime_graph import Assignment, runtime_graph
from oxinb.runtime.engine import Engine


@dataclass(frozen=True)
class PlacedGraph:
    """`copy` lacks its larger weights unless they were asked for. `optimised` is false for the file's own nodes."""

    copy: WorkingCopy
    links: dict[str, Link]
    optimised: bool
    assignment: Assignment | None = None
    failure: str | None = None


def placed_graph(engine: Engine, copy: WorkingCopy, *, with_weights: bool = False) -> PlacedGraph:
    graph = runtime_graph(engine, copy, with_weights=with_weights)
    proto = graph.proto or file_nodes(copy)
    if graph.proto and graph.weights:
        with _as_file(graph.weights, proto) as folder:
            onnx.load_external_data_for_model(proto, folder)
    links = link(copy.proto.graph, proto.graph)
    return PlacedGraph(copy.derive(proto), links, graph.proto is not None, graph.assignment, graph.failure)


def file_nodes(copy: WorkingCopy) -> onnx.ModelProto:
    """The file's own graph, with Constant nodes as initializers, as every runtime loads it."""
    proto = copy.edit()
    for _, graph in walk.graphs(proto.graph):
        for index in reversed(range(len(graph.node))):
            node = graph.node[index]
            if (tensor := walk.constant_value(node)) is not None:
                graph.initializer.append(tensor)
                graph.initializer[-1].name = node.output[0]
                del graph.node[index]
    return proto


@contextmanager
def _as_file(weights: bytes, proto: onnx.ModelProto) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "weights").write_bytes(weights)
        for _, entry in locations(proto):
            entry.value = "weights"
        yield folder
