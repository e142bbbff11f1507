"""The graph that the runtime partitions: the model after basic optimisation, before copies and casts are added."""

import re
from dataclasses import dataclass
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, TensorProto

from oxinb.model import walk
from oxinb.model.identity import make_values_unique
from oxinb.model.working_copy import WorkingCopy
from oxinb.runtime.engine import Engine
from oxinb.runtime.providers import short_name

_INSERTED_CAST = "InsertedPrecisionFreeCast_"

Assignment = list[tuple[str, str, str]]  # device, operator, the runtime's name for the node


@dataclass(frozen=True)
class RuntimeGraph:
    """`proto` is None where the runtime wrote no graph. `failure` is its message, if it could create no session."""

    proto: ModelProto | None
    assignment: Assignment | None
    failure: str | None
    weights: bytes | None


def runtime_graph(engine: Engine, copy: WorkingCopy, *, with_weights: bool = False) -> RuntimeGraph:
    if engine.provider.optimization != "none":
        engine = engine.with_options(optimization="basic")  # later levels come after partitioning
    with engine.host.reserved():
        request: dict[str, Any] = {"setup": engine.setup(copy), "with_weights": with_weights}
        session = written = engine.host.call("partition", "placing the model", **request)
        spoilt = session["graph"] is None or _INSERTED_CAST.encode() in session["graph"]
        # The compiler's graph is exact, but it costs a second session and it writes subgraphs wrongly.
        if spoilt and not any(any(walk.bodies(node)) for node in copy.proto.graph.node):
            compiled = engine.host.call("compile", "placing the model", **request)
            written = compiled if compiled["graph"] else session
        elif session["graph"] is None and engine.adapter:
            on_cpu = engine.on_cpu("Only the CPU can write this graph.").setup(copy)
            written = engine.host.call("partition", "placing the model", setup=on_cpu, with_weights=with_weights)
    proto = None
    if written["graph"]:
        proto = ModelProto.FromString(written["graph"])
        _remove_added_nodes(proto.graph)
        make_values_unique(proto.graph)
    record = session["assignment"]
    assignment = None if record is None else [(short_name(provider), op, name) for provider, op, name in record]
    return RuntimeGraph(proto, assignment, session["failure"], written["weights"])


def _is_added(node: NodeProto) -> bool:
    copies = node.op_type in ("MemcpyFromHost", "MemcpyToHost") and node.name.startswith("Memcpy")
    return copies or node.name.startswith(_INSERTED_CAST)


def _remove_added_nodes(graph: GraphProto) -> None:
    """Take out copies and casts, and give the values around them their names from before."""
    old_names = {}
    for node in filter(_is_added, graph.node):
        if node.op_type == "MemcpyFromHost":
            old_names[node.output[0]] = node.input[0]
        elif node.op_type == "MemcpyToHost":
            old_names[node.input[0]] = node.output[0]
    widened = {
        name: re.sub(r"_token_\d+$", "", name.removeprefix(_INSERTED_CAST))
        for node in graph.node
        for name in (*node.input, *node.output)
        if name.startswith(_INSERTED_CAST)
    }
    for value in graph.value_info:
        if value.name in widened:
            value.type.tensor_type.elem_type = TensorProto.FLOAT16
    for index in reversed([index for index, node in enumerate(graph.node) if _is_added(node)]):
        del graph.node[index]
    for names in filter(None, (old_names, widened)):
        walk.rename_values(graph, names)
    for node in graph.node:
        for _, body in walk.bodies(node):
            _remove_added_nodes(body)
