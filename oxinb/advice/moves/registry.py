"""Every move. Those of one role are made in this order."""

from oxinb.advice.move import SPLIT, Move, Role
from oxinb.advice.moves import (
    ending_on_cpu,
    fixed_cache,
    float16,
    function_bodies,
    fusion,
    gelu,
    known_faults,
    lower_opset,
    narrow,
    no_kernel,
    options,
    outputs,
    pin,
    products,
    quantise,
    reduce_outputs,
    remedies,
    replay,
    runtimes,
    single_nodes,
    spectral_phase,
    speed_split,
    stale_shapes,
    unpack,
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
    spectral_phase.MOVE,
    no_kernel.MOVE,
    *widen.MOVES,
    options.NO_FUSION_IF_WARNED,
    *remedies.MOVES,
    narrow.MOVE,
    fixed_cache.UNASKED,
    replay.MOVE,
    unpack.MOVE,
    pin.MOVE,
    options.RUNTIME_FUSION,
    *products.MOVES,
    *single_nodes.MOVES,
    float16.MOVE,
    fusion.MOVE,  # after float16, which vendors' kernels need
    *quantise.MOVES,  # after all that reads or folds the weights
    ending_on_cpu.MOVE,
    speed_split.MOVE,
)


def moves_for(engine: Engine, *, may_change_runtime: bool) -> tuple[Move, ...]:
    return *MOVES, *(runtimes.moves(engine) if may_change_runtime else ()), outputs.UNASKED, reduce_outputs.UNASKED


def moves_with_length(max_length: int) -> tuple[Move, ...]:
    """For a decoder that may have a cache of this length. What a move does alone, with a growing one, is not shown."""
    unfit = (fixed_cache.UNASKED, ending_on_cpu.MOVE, speed_split.MOVE, *products.MOVES[1:])
    kept = (move for move in MOVES if move not in unfit and move.role is not Role.ALONE and move.permission != SPLIT)
    return fixed_cache.asked(max_length), *kept


def moves_before_length() -> tuple[Move, ...]:
    """For its encoder, which gets fixed shapes with it. Of the changes for speed, only a smaller type carries over."""
    return tuple(move for move in MOVES if move.rounds or not move.role & (Role.SPEED | Role.ALONE))
