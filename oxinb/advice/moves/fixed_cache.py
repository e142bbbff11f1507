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
    return state.lab.has_growing_cache and not state.provider.max_length


def _propose(max_length: int, state: State) -> Change | None:
    """Build the static graphs, to find out whether this length is possible, and set it on the provider."""
    if not _fits(state):
        return None
    state.lab.fixed_cache(graph_of(state.model), max_length)
    text = f"Generate with fixed shapes, and a cache of {max_length:,} tokens that stays on the GPU."
    return Change(text, options={"max_length": max_length, "fusion": bool(state.provider.fusion)})


def _propose_usual_length(state: State) -> Change | None:
    """Propose the longest of the usual lengths that the model has positions for."""
    for length in _USUAL_LENGTHS[:-1]:
        with suppress(CannotFix):
            return _propose(length, state)
    return _propose(_USUAL_LENGTHS[-1], state)


@cache  # the same Move each time, so that a later call can go on from this search
def with_length(max_length: int) -> Move:
    """Make the move for a length that the user gives. It counts as a cure, so that no slow trial precedes it."""
    return Move(NAME, partial(_propose, max_length), Role.CURE, MAX_LENGTH)


SUGGESTED = Move(NAME, _propose_usual_length, Role.SPEED, MAX_LENGTH, gain=lambda state: _GAIN if _fits(state) else 0)
