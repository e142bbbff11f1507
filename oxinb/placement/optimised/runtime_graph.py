"""The graph that the runtime partitions: the model after basic optimisation, before copies and casts are added."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto, TensorProto, external_data_helper

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.identity import make_values_unique
from oxinb.model.io.weights import is_stored
from oxinb.runtime.engine import Engine
from oxinb.runtime.providers import short_name

INSERTED_CAST = "InsertedPrecisionFreeCast_"

Assignment = list[tuple[str, str, str]]  # device, operator, the runtime's name for the node


@dataclass(frozen=True)
class RuntimeGraph:
    """`proto` is None where the runtime wrote no graph. `failure` is its message, if it could create no session.

    `may_lack_casts`: the graph is from a saved session, in which the runtime cancels Casts that follow each other.
    """

    proto: ModelProto | None
    assignment: Assignment
    failure: str | None
    may_lack_casts: bool


def runtime_graph(engine: Engine, graph: ModelGraph, *, with_weights: bool = False) -> RuntimeGraph:
    """There are two ways to get it. The model compiler's graph is exact, but it cannot write subgraphs or say who
    got each node. A session gives the assignment, but saves its graph later, and not at all if it fails.
    """
    if engine.provider.optimization != "none":
        engine = engine.with_options(optimization="basic")  # later levels come after partitioning
    as_run = engine
    engine = engine.with_options(options={**engine.provider.options, **engine.execution.placing_options})

    def ask(operation: str, on: Engine = engine) -> dict[str, Any]:
        reply = on.call_on(graph, operation, "placing the model", with_weights=with_weights)
        on.recover_from(reply["failure"] or "")
        return {**reply, "proto": _cleaned(reply, graph), "saved": operation == "partition"}

    can_compile = not any(any(walk.bodies(node)) for node in graph.main_nodes)
    session = written = ask("compile" if can_compile and not engine.adapter else "partition")
    if engine.adapter and can_compile and not engine.execution.is_plugin and not _is_exact(session):
        written = ask("compile")
    if written["proto"] is None:
        written = session if session["proto"] else ask("partition", engine.on_cpu("Only the CPU can write this graph."))
    proto = written["proto"]
    assignment = _assignment(session, proto or graph.proto)
    if as_run.provider != engine.provider:  # a change of layout makes the runtime share the nodes out a second time
        final = _assignment(ask("partition", as_run), proto or graph.proto)
        kept = {each[1:] for each in final}
        assignment = [*final, *(each for each in assignment if each[1:] not in kept)]
    suspect = (
        proto is not None and written["saved"] and not (written is session and engine.adapter and _is_exact(session))
    )
    return RuntimeGraph(proto, assignment, session["failure"], may_lack_casts=suspect)


def _assignment(session: dict[str, Any], proto: ModelProto) -> Assignment:
    found = [(short_name(provider), op, name) for provider, op, name in session.get("assignment", ())]
    if found and found[0][1] == "*":
        return [(found[0][0], node.op_type, node.name) for _, node in walk.nodes(proto.graph)]
    return found


def _is_exact(session: dict[str, Any]) -> bool:
    if session["proto"] is None:
        return False
    saved = Counter((node.op_type, node.name) for _, node in walk.nodes(session["proto"].graph))
    return saved == Counter((op, name) for _, op, name in session["assignment"])


def _cleaned(reply: dict[str, Any], source: ModelGraph) -> ModelProto | None:
    if not reply["graph"]:
        return None
    proto = ModelProto.FromString(reply["graph"])
    make_values_unique(proto.graph)
    _remove_added_nodes(proto.graph)
    if reply["weights"]:
        _embed(reply["weights"], proto, source)
    return proto


def _embed(weights: bytes, proto: ModelProto, source: ModelGraph) -> None:
    """External weights that the runtime left as they were stay in their file: together they may exceed 2 GB."""
    originals, folder = (
        {tensor.name: tensor for tensor, _ in walk.external_tensors(source.proto)},
        source.weights_folder,
    )
    for tensor, _ in walk.external_tensors(proto):
        place = external_data_helper.ExternalDataInfo(tensor)
        data = memoryview(weights)[(start := place.offset or 0) : start + (place.length or 0)]
        del tensor.external_data[:]
        if folder and tensor.name in originals and is_stored(originals[tensor.name], folder, data):
            tensor.external_data.extend(originals[tensor.name].external_data)
        else:
            tensor.raw_data = bytes(data)
            tensor.data_location = TensorProto.DEFAULT


def _is_added(node: NodeProto) -> bool:
    copies = node.op_type in ("MemcpyFromHost", "MemcpyToHost") and node.name.startswith("Memcpy")
    return copies or node.name.startswith(INSERTED_CAST) or node.doc_string == INSERTED_CAST


def _remove_added_nodes(graph: GraphProto) -> None:
    """Take out copies and casts, and give the values around them their names from before."""
    old_names = {
        name: re.sub(r"_token_\d+(_\d+)?$", "", name.replace(INSERTED_CAST, ""))
        for _, node in walk.nodes(graph)
        for name in node.output
        if INSERTED_CAST in name
    }
    for node in (each for _, each in walk.nodes(graph) if _is_added(each)):
        (source,), (target,) = node.input, node.output
        if node.op_type == "MemcpyFromHost" or (node.op_type == "Cast" and INSERTED_CAST in target):
            old_names[target] = source
        else:
            old_names[source] = target
    for name in old_names:
        while old_names[name] in old_names and old_names[name] != old_names[old_names[name]]:
            old_names[name] = old_names[old_names[name]]
    for _, each in walk.graphs(graph):
        walk.remove(each.node, _is_added)
        walk.remove(each.value_info, lambda value: value.name in old_names)
    if old_names:
        walk.rename_values(graph, old_names)
