"""Moves a model to the opset at which DirectML has the most kernels for it."""

from oxinb.advice.fix import Case, Fix
from oxinb.advice.fixes.opset_choice import better_opsets, moved_to_first
from oxinb.backends.protocol import Reason
from oxinb.graph.operators import NEWEST_IR_VERSION, NEWEST_OPSET
from oxinb.rewrites.rule import Change


def _propose(case: Case) -> Change | None:
    if case.placement is not None and not case.falling_back(Reason.OPSET) and not _is_too_new(case):
        return None
    graph = case.inlined
    opsets = better_opsets(graph)
    if graph.opset <= NEWEST_OPSET and _is_too_new(case):
        opsets.append(graph.opset)
    if not opsets:
        return None
    moved = moved_to_first(graph, opsets)
    if moved.opset == graph.opset:
        return Change(f"Lower the IR version from {graph.proto.ir_version} to {moved.proto.ir_version}.", moved.proto)
    verb = "Lower" if moved.opset < graph.opset else "Raise"
    return Change(f"{verb} the opset from {graph.opset} to {moved.opset}.", moved.proto)


def _is_too_new(case: Case) -> bool:
    return case.graph.opset > NEWEST_OPSET or case.graph.proto.ir_version > NEWEST_IR_VERSION


FIX = Fix("lower-opset", _propose)
