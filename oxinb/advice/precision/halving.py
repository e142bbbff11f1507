"""Finds by bisection which layers can take fewer bits."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress

from oxinb.activity import OutOfTime
from oxinb.advice.move import Move, State
from oxinb.rewrites.rule import CannotFix, Change

_MOST_TRIALS = 16
_TO_FINISH = 3  # trials' time, to place, time and verify what was found


def halves(block: list[str]) -> list[list[str]]:
    """Split a block in two. A block of one gives none."""
    return [block[: len(block) // 2], block[len(block) // 2 :]] if block[1:] else []


def convert_by_bisection(
    state: State, move: Move, blocks: Iterable[list[str]], convert: Callable[[list[str]], Change]
) -> Change | None:
    """Convert one block after another, and halve a block that spoils the outputs. None if nothing can be converted."""
    waiting, converted, best, seconds = deque(filter(None, blocks)), list[str](), None, 0.0
    for _ in range(_MOST_TRIALS):
        is_late = state.lab.seconds_left < _TO_FINISH * seconds
        if waiting and is_late and not best:
            raise OutOfTime
        if not waiting or is_late:
            break
        block, start, is_right = waiting.popleft(), time.monotonic(), False
        with suppress(CannotFix):
            change = convert(converted + block)
            is_right = state.lab.passes(move, change)
        if is_right:
            converted, best = converted + block, change
        else:
            waiting += halves(block)
        seconds = time.monotonic() - start
    return best
