"""Lists every move. Those of one role are tried in this order."""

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
    fixed_cache.SUGGESTED,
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
    """List the moves for a model on this engine."""
    return *MOVES, *(runtimes.moves(engine) if may_change_runtime else ()), outputs.SUGGESTED, reduce_outputs.SUGGESTED


def moves_for_decoder(max_length: int) -> tuple[Move, ...]:
    """List the moves for a decoder that gets a cache of this length. None is tried with the growing cache."""
    unfit = (fixed_cache.SUGGESTED, ending_on_cpu.MOVE, speed_split.MOVE, *products.MOVES[1:])
    kept = (move for move in MOVES if move not in unfit and move.role is not Role.ALONE and move.permission != SPLIT)
    return fixed_cache.with_length(max_length), *kept


def moves_for_encoder() -> tuple[Move, ...]:
    """List the moves for that decoder's encoder: the cures, and of those for speed only the smaller types.

    The encoder gets fixed shapes with the decoder, so no other gain would carry over.
    """
    return tuple(move for move in MOVES if move.rounds or not move.role & (Role.SPEED | Role.ALONE))
