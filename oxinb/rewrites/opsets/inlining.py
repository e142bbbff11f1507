"""Writes functions out in place: ONNX's bodies, and the model's local ones. New nodes are named after the call."""

from contextlib import suppress
from dataclasses import replace

import onnx.inliner
from onnx import GraphProto, NodeProto, helper

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.identity import make_values_unique
from oxinb.graph.staged import StagedGraph
from oxinb.rewrites.opsets.bodies import function_body
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import CannotFix


def expand(patch: Patch) -> None:
    """Replace the node by ONNX's function body, if it has one."""
    if (body := function_body(patch.site)) is None:
        return
    nodes = [
        *(helper.make_node("Constant", [], [weight.name], value=weight) for weight in body.initializer),
        *body.node,
    ]
    graph = GraphProto(node=nodes)
    _name_after(patch.site.node.name, list(graph.node))
    patch.nodes += graph.node


def _name_after(name: str, nodes: list[NodeProto]) -> None:
    for index, node in enumerate(nodes):
        node.name = f"{name}/{node.op_type}_{index}"
        for attribute, body in walk.bodies(node):
            _name_after(f"{node.name}/{attribute}", list(body.node))


def as_inlined(graph: ModelGraph) -> ModelGraph:
    """Inline the local functions where that can be done, in each stage too. For reading a model: it never fails."""
    if isinstance(graph, StagedGraph):
        return graph.with_parts(lambda part: replace(part, graph=as_inlined(part.graph)))
    with suppress(CannotFix):
        return inlined(graph)
    return graph


def inlined(file: ModelGraph) -> ModelGraph:
    """Inline the model's local functions, or raise CannotFix."""
    if not (model := file.proto).functions:
        return file
    try:
        proto = onnx.inliner.inline_local_functions(model)
    except (ValueError, RuntimeError, onnx.checker.ValidationError) as error:
        raise CannotFix(f"The model's local functions could not be inlined: {error}") from error
    make_values_unique(proto.graph)

    def rename(graph: GraphProto) -> None:
        # An inlined node belongs to the call whose output it leads to.
        call = ""
        for index, node in reversed(list(enumerate(graph.node))):
            if node.name in file.by_id:
                for _, body in walk.bodies(node):
                    rename(body)
            else:
                call = next((file.producers[name].name for name in node.output if name in file.producers), call)
                _name_after(f"{call}/{index}", [node])

    rename(proto.graph)
    return file.derive(proto)
