"""Replaces operators that DirectML has no kernel for by the bodies that ONNX defines for them."""

import contextlib

from onnx import NodeProto

from oxinb.advice.move import Move, State
from oxinb.advice.opset_choice import better_opsets, moved_to_first
from oxinb.backends.directml.kernels import directml_kernels
from oxinb.backends.protocol import Reason
from oxinb.graph.graph import ModelGraph
from oxinb.rewrites.opsets.bodies import function_body
from oxinb.rewrites.opsets.inlining import expand
from oxinb.rewrites.patch import origin, patched, standard_nodes
from oxinb.rewrites.rule import CannotFix, Change
from oxinb.wording import count, listing


def _propose(state: State) -> Change | None:
    # The runtime may fail to load a model for want of any kernel, as it does with Swish at opset 25.
    ids = state.falling_back(Reason.NO_KERNEL) if state.placement is not None else set(state.graph.by_id)
    if not ids:
        return None
    graph = state.inlined
    nodes = found = _expandable(graph, ids)
    if not found:
        return None
    while nodes:
        graph, _ = patched(graph, nodes, expand)
        nodes = _expandable(graph, ids)
    operators = listing(sorted({node.op_type for node in found}))
    description = f"Write {operators} ({count(len(found), 'node')}) with simpler operators"
    with contextlib.suppress(CannotFix):
        # At the opsets that have these operators, parts of their bodies are past their kernels too.
        graph = moved_to_first(graph, better_opsets(graph))
        description += f", at opset {graph.opset}"
    return Change(f"{description}.", graph.proto)


def _expandable(graph: ModelGraph, ids: set[str]) -> list[NodeProto]:
    # Gelu has a fix of its own, with a faster formula.
    sites = [graph.site(node) for node in standard_nodes(graph) if origin(node) in ids and node.op_type != "Gelu"]
    return [site.node for site in sites if not directml_kernels().find(site) and function_body(site)]


MOVE = Move("expand-functions", _propose)
