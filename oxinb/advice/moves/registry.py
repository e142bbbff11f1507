"""Every move. Those of one role are made in this order."""

from oxinb.advice.move import Move
from oxinb.advice.moves import (
    float16,
    function_bodies,
    gelu,
    known_faults,
    lower_opset,
    narrow,
    no_kernel,
    options,
    outputs,
    pin,
    remedies,
    runtimes,
    speed_split,
    stale_shapes,
    widen,
)
from oxinb.rewrites import batch_first, layer_norm
from oxinb.runtime.engine import Engine

MOVES = (
    stale_shapes.MOVE,
    known_faults.everywhere(batch_first.RULE),
    lower_opset.MOVE,  # before the single operators, whose fallbacks it often cures too
    gelu.MOVE,
    function_bodies.MOVE,
    known_faults.everywhere(layer_norm.RULE),
    *known_faults.MOVES,
    no_kernel.MOVE,
    *widen.MOVES,
    options.NO_FUSION_IF_WARNED,
    *remedies.MOVES,
    narrow.MOVE,
    pin.MOVE,
    options.RUNTIME_FUSION,
    float16.MOVE,
    speed_split.MOVE,
)


def moves_for(engine: Engine, *, may_change_runtime: bool) -> tuple[Move, ...]:
    return *MOVES, *(runtimes.moves(engine) if may_change_runtime else ()), outputs.UNASKED
