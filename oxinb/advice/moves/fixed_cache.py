"""Gives a language model's cache a fixed length, so that DirectML fuses each step. The file stays as it is."""

from contextlib import suppress
from functools import cache, partial

from oxinb.advice.move import MAX_LENGTH, Move, Role, State
from oxinb.model.model import graph_of
from oxinb.rewrites.rule import CannotFix, Change

NAME = "fixed-cache"
_USUAL_LENGTHS = (256, 128, 64, 32)
_GAIN = 20


def _fits(state: State) -> bool:
    return state.lab.generates and not state.provider.max_length


def _propose(max_length: int, state: State) -> Change | None:
    if not _fits(state):
        return None
    state.lab.fixed_cache(graph_of(state.model), max_length)
    text = f"Generate with fixed shapes, and a cache of {max_length:,} tokens that stays on the GPU."
    return Change(text, options={"max_length": max_length, "fusion": bool(state.provider.fusion)})


def _at_a_usual_length(state: State) -> Change | None:
    """The longest that the model has positions for."""
    for length in _USUAL_LENGTHS[:-1]:
        with suppress(CannotFix):
            return _propose(length, state)
    return _propose(_USUAL_LENGTHS[-1], state)


@cache  # so that a later call knows it again
def asked(max_length: int) -> Move:
    """It is made with the first cures, since every trial with a cache that grows is slow."""
    return Move(NAME, partial(_propose, max_length), Role.CURE, MAX_LENGTH)


UNASKED = Move(NAME, _at_a_usual_length, Role.SPEED, MAX_LENGTH, gain=lambda state: _GAIN * _fits(state))
