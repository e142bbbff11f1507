"""Chooses the opset that suits DirectML, and moves a whole model there."""

from collections import Counter
from collections.abc import Iterator

import onnx
from onnx import ModelProto, helper

from oxinb.backends.directml.kernels import directml_kernels
from oxinb.graph.graph import ModelGraph
from oxinb.graph.operators import NEWEST_OPSET
from oxinb.graph.site import Site
from oxinb.rewrites.opsets.bodies import function_body
from oxinb.rewrites.opsets.gelu_formulas import write_gelu
from oxinb.rewrites.opsets.inlining import expand
from oxinb.rewrites.opsets.revisions import OLDEST_REVIEWED, Inexpressible
from oxinb.rewrites.opsets.versions import is_revised, restate
from oxinb.rewrites.patch import Patch, node_label, patched, standard_nodes
from oxinb.rewrites.rule import CannotFix

_IR_WITH_NODE_METADATA = 10
_LAST_WITH_RESHAPE_FUSION = 18  # above it, the runtime leaves Shape, Gather and Concat before a Reshape
_ONLY_STEP_UP = {20: 21}  # for ConstantOfShape; the one change of meaning is GroupNormalization's


def ranked_opsets(graph: ModelGraph) -> dict[int, int]:
    """Rank the opsets at which no operator loses its DirectML kernel, with the number of nodes that have one.

    The most kernels come first, then the highest opset; but one that spares shape arithmetic goes before a higher one.
    """
    used = Counter(op for node in standard_nodes(graph) for op in _placed_operators(graph.site(node)))
    operators = directml_kernels().operators

    def with_kernel(opset: int) -> set[str]:
        return {op for op in used if op in operators and operators[op].kernels_at(opset)}

    needed = with_kernel(graph.opset) if graph.opset <= NEWEST_OPSET else set()
    opsets = [*range(min(graph.opset, NEWEST_OPSET), OLDEST_REVIEWED - 1, -1)] or [graph.opset]
    opsets += [_ONLY_STEP_UP[graph.opset]] if graph.opset in _ONLY_STEP_UP else []
    if used["Shape"] and used["Reshape"] and not graph.is_static:
        opsets.sort(key=lambda opset: opset > _LAST_WITH_RESHAPE_FUSION)
    counts = {opset: sum(used[op] for op in with_kernel(opset)) for opset in opsets if needed <= with_kernel(opset)}
    return dict(sorted(counts.items(), key=lambda item: -item[1]))


def better_opsets(graph: ModelGraph) -> list[int]:
    """List the opsets at which more nodes have a DirectML kernel than now, the best first."""
    ranked = ranked_opsets(graph)
    return [opset for opset, kernels in ranked.items() if kernels > ranked.get(graph.opset, -1)]


def move_to_first_opset(graph: ModelGraph, opsets: list[int]) -> ModelGraph:
    """Move the model to the first of these opsets that can express it. If none can, raise the first's error."""
    if graph.opset > onnx.defs.onnx_opset_version():
        raise CannotFix(f"The model has opset {graph.opset}, which onnx {onnx.__version__} does not know. Update onnx.")
    errors = []
    for opset in opsets:
        try:
            return _move_to_opset(graph, opset)
        except CannotFix as error:
            errors.append(error)
    raise errors[0] if errors else CannotFix("No other opset keeps the kernels that the model has.")


def _placed_operators(site: Site) -> Iterator[str]:
    """Yield the node's operator, or those of the function body that the runtime would run in its place."""
    if directml_kernels().find(site) or (body := function_body(site)) is None:
        yield site.node.op_type
    else:
        yield from (node.op_type for node in body.node)


def _move_to_opset(graph: ModelGraph, opset: int) -> ModelGraph:
    """Restate every node for this opset, and expand those that it cannot express. Raises CannotFix."""
    if graph.proto.functions:
        raise CannotFix(f"The local function '{graph.proto.functions[0].name}' has an opset of its own.")

    def expand_if_inexpressible(patch: Patch) -> None:
        try:
            restate(Patch(patch.site, set()), opset)
            _check_kernel(patch.site, opset)
        except Inexpressible as why:
            if patch.site.node.op_type == "Gelu":
                write_gelu(patch, opset)
            elif not _has_kernel(patch.site):
                expand(patch)
            if not patch.nodes:
                raise CannotFix(f"{node_label(patch.site)} cannot move to opset {opset}: {why}.") from None

    # Bodies are written for the model's own opset, so all are expanded before anything is restated.
    while True:
        revised = [node for node in standard_nodes(graph) if is_revised(node.op_type, graph.opset, opset)]
        graph, expanded = patched(graph, revised, expand_if_inexpressible)
        if not expanded:
            break
    restated, replaced = patched(graph, revised, lambda patch: restate(patch, opset))
    proto = restated.proto if replaced else graph.edit()
    _declare_opset(proto, opset)
    return graph.derive(proto)


def _has_kernel(site: Site) -> bool:
    return site.opset <= NEWEST_OPSET and directml_kernels().matches(site)


def _check_kernel(site: Site, opset: int) -> None:
    """Raise Inexpressible if the node would lose its kernel at this opset: an older one may take fewer types."""
    operator = directml_kernels().find(site)
    if operator and _has_kernel(site) and all(kernel.refused_type(site) for kernel in operator.kernels_at(opset)):
        raise Inexpressible("it would lose its DirectML kernel")


def _declare_opset(proto: ModelProto, opset: int) -> None:
    """Set the standard opset, and an IR version that suits it."""
    for imported in proto.opset_import:
        if not imported.domain:
            imported.version = opset
    needed = helper.find_min_ir_version_for(list(proto.opset_import), ignore_unknown=True)
    proto.ir_version = max(needed, min(proto.ir_version, _IR_WITH_NODE_METADATA))
