"""Replaces operators that DirectML has no kernel for by the bodies that ONNX defines for them."""

import contextlib

from onnx import NodeProto

from oxinb.advice.move import Move, State
from oxinb.advice.opset_choice import better_opsets, move_to_first_opset
from oxinb.backends.directml.kernels import directml_kernels
from oxinb.backends.protocol import Reason
from oxinb.graph.graph import ModelGraph
from oxinb.rewrites.opsets.bodies import function_body
from oxinb.rewrites.opsets.inlining import expand
from oxinb.rewrites.patch import origin, patched, standard_nodes
from oxinb.rewrites.rule import CannotFix, Change
from oxinb.wording import count, listing


def _propose(state: State) -> Change | None:
    """Expand the nodes that lack a kernel until none is left, then move to a better opset if there is one."""
    # The runtime may fail to load a model for want of any kernel, as it does with Swish at opset 25.
    ids = state.falling_back(Reason.NO_KERNEL) if state.placement is not None else set(state.graph.by_id)
    if not ids:
        return None
    graph = state.inlined
    nodes = first_nodes = _expandable(graph, ids)
    if not first_nodes:
        return None
    while nodes:
        graph, _ = patched(graph, nodes, expand)
        nodes = _expandable(graph, ids)
    operators = listing(sorted({node.op_type for node in first_nodes}))
    description = f"Write {operators} ({count(len(first_nodes), 'node')}) with simpler operators"
    with contextlib.suppress(CannotFix):
        # At the opsets that have these operators, parts of their bodies are past their kernels too.
        graph = move_to_first_opset(graph, better_opsets(graph))
        description += f", at opset {graph.opset}"
    return Change(f"{description}.", graph.proto)


def _expandable(graph: ModelGraph, ids: set[str]) -> list[NodeProto]:
    """List the nodes with these ids that have no DirectML kernel, but a function body."""
    # Gelu has a fix of its own, with a faster formula.
    sites = [graph.site(node) for node in standard_nodes(graph) if origin(node) in ids and node.op_type != "Gelu"]
    return [site.node for site in sites if not directml_kernels().find(site) and function_body(site)]


MOVE = Move("expand-functions", _propose)
