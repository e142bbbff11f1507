"""Moves a model to the opset at which DirectML has the most kernels for it."""

from oxinb.advice.move import Move, State
from oxinb.advice.opset_choice import better_opsets, move_to_first_opset
from oxinb.backends.protocol import Reason
from oxinb.graph.operators import NEWEST_IR_VERSION, NEWEST_OPSET
from oxinb.rewrites.rule import Change


def _propose(state: State) -> Change | None:
    """Move to an opset with more kernels, or to an opset or IR version that the runtime can load."""
    if state.placement is not None and not state.falling_back(Reason.OPSET) and not _is_too_new(state):
        return None
    graph = state.inlined
    opsets = better_opsets(graph)
    if graph.opset <= NEWEST_OPSET and _is_too_new(state):
        opsets.append(graph.opset)
    if not opsets:
        return None
    moved = move_to_first_opset(graph, opsets)
    if moved.opset == graph.opset:
        return Change(f"Lower the IR version from {graph.proto.ir_version} to {moved.proto.ir_version}.", moved.proto)
    verb = "Lower" if moved.opset < graph.opset else "Raise"
    return Change(f"{verb} the opset from {graph.opset} to {moved.opset}.", moved.proto)


def _is_too_new(state: State) -> bool:
    return state.graph.opset > NEWEST_OPSET or state.graph.proto.ir_version > NEWEST_IR_VERSION


MOVE = Move("lower-opset", _propose)
