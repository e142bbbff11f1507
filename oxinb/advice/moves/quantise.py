"""Stores the weights in 8 or 4 bits: all of them, or else those with which a search finds the outputs right."""

from collections.abc import Mapping
from functools import partial

from oxinb.advice.move import INT4, INT8, Move, Role, State
from oxinb.advice.precision.halving import convert_by_bisection, halves
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.model.model import graph_of
from oxinb.rewrites.opsets.inlining import as_inlined
from oxinb.rewrites.packed_weights import Weight, packable, with_packed
from oxinb.rewrites.rule import CannotFix, Change
from oxinb.wording import count, quoted, size

_BITS = {INT8: 8, INT4: 4}
_GAIN = 1.05  # the arithmetic stays as it is, and less is read from memory
_FROM_INT8 = 1.3  # how many times smaller a model gets if half of its weights go on to 4 bits


def _packable_weights(state: State) -> dict[str, Weight]:
    return packable(as_inlined(graph_of(state.model)))


def _gain(bits: int, state: State) -> float:
    """Expect a small gain if there are weights to pack. After int8, only the partial search tries 4 bits."""
    has_weights = _packable_weights(state) or graph_of(state.model).defaults
    return _GAIN if has_weights and not (bits == 4 and INT8 in state.permissions) else 0


def _shrink(bits: int, state: State) -> float:
    """Return how many times smaller the weights get in so many bits."""
    weights = _packable_weights(state).values()
    return sum(weight.size() for weight in weights) / sum(weight.size(bits) for weight in weights) if weights else 1


def _packing(graph: ModelGraph, names: list[str], bits: int, others: Mapping[str, int]) -> Change:
    """Pack the weights `names` in so many `bits`, and the `others` in the bits given for each."""
    weights, proto = packable(graph), with_packed(graph, {**others, **dict.fromkeys(names, bits)})
    unpacked = walk.defined_anywhere(proto.graph)
    if not (names := [name for name in names if name not in unpacked]):
        raise CannotFix("Weights that hold NaN or Inf cannot be quantised.")
    before = sum(weights[name].size(others.get(name)) for name in names)
    sizes = f"{size(before)} to {size(sum(weights[name].size(bits) for name in names))}"
    text = f"Store {count(len(names), 'weight tensor')} in {bits} bits, which takes them from {sizes}."
    if wide := [name for name in weights if name not in names]:
        text += f" {quoted(wide, most=3)} {'keep' if wide[1:] else 'keeps'} more bits, so that the outputs stay right."
    return Change(text, proto)


def _quantise_all(bits: int, state: State) -> Change:
    if not (names := list(packable(state.inlined))):
        raise CannotFix("Its weights are inputs too, which a caller may override. Export it without those inputs.")
    return _packing(state.inlined, names, bits, {})


def _quantise_partly(permission: str, state: State) -> Change | None:
    """Search for the weights that can take fewer bits. After int8, the others keep their 8."""
    unquantised = (INT8 in state.permissions and state.lab.parent) or state
    names, still_floats = list(packable(unquantised.inlined)), packable(state.inlined)
    in_int8 = {name: 8 for name in names if name not in still_floats}

    def convert(chosen: list[str]) -> Change:
        if len(chosen) == len(names):
            raise CannotFix("Quantising all weights is another candidate.")
        return _packing(unquantised.inlined, chosen, _BITS[permission], in_int8)

    return convert_by_bisection(state, _PARTLY[permission], halves(names), convert)


_PARTLY = {
    INT8: Move("partly-int8", partial(_quantise_partly, INT8), Role.SPEED, INT8, rounds=True, cost=12),
    INT4: Move(
        "partly-int4",
        partial(_quantise_partly, INT4),
        Role.SPEED,
        INT4,
        rounds=True,
        gain=lambda state: float(INT8 in state.permissions),
        shrink=lambda _: _FROM_INT8,
        cost=12,
    ),
}


def _move(permission: str, cost: float) -> Move:
    """Make the move that quantises all weights. If it is rejected, the partial search takes its place."""
    bits = _BITS[permission]
    return Move(
        permission,
        partial(_quantise_all, bits),
        Role.SPEED,
        permission,
        rounds=True,
        gain=partial(_gain, bits),
        shrink=partial(_shrink, bits),
        cost=cost,
        fallback=_PARTLY[permission],
    )


MOVES = (_move(INT8, cost=2), _PARTLY[INT4], _move(INT4, cost=4))  # int4 is often rejected, so int8 goes first
NAMES = frozenset(move.name for move in (*MOVES, *_PARTLY.values()))
