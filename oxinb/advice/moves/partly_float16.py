"""Finds by trial the nodes to keep in float32, where converting all that seem safe is not right."""

import time
from collections import deque
from contextlib import suppress

from oxinb.activity import OutOfTime
from oxinb.advice.move import FLOAT16, Move, Role, State
from oxinb.advice.precision.float16_nodes import UNMEASURED, Float16Nodes
from oxinb.advice.precision.retyping import with_types
from oxinb.rewrites.rule import CannotFix, Change
from oxinb.wording import count

_MOST_TRIALS = 16
_TO_FINISH = 3  # trials' time, to place, time and verify what was found


def _propose(state: State) -> Change | None:
    """Convert one block of nodes after another, and halve a block that spoils the outputs."""
    try:
        nodes = Float16Nodes.of(state)
    except CannotFix:
        return None
    # A trial judges the nodes inside subgraphs, which cannot be measured.
    possible = [each for each in nodes.sites if nodes.kept.get(each) in (None, UNMEASURED)]
    blocks, converted, best, seconds = deque([possible] if possible else ()), list[str](), None, 0.0
    for _ in range(_MOST_TRIALS):
        is_late = state.lab.seconds_left < _TO_FINISH * seconds
        if blocks and is_late and not best:
            raise OutOfTime
        if not blocks or is_late:
            break
        block, start, is_right = blocks.popleft(), time.monotonic(), False
        ids = converted + block
        text = f"Convert {count(len(ids), 'node')} to float16, chosen by trial from {len(possible):,}."
        with suppress(CannotFix):
            change = Change(text + nodes.margin(ids), with_types(state, {each: nodes.sites[each] for each in ids}))
            is_right = state.lab.passes(MOVE, change)
        if is_right:
            converted, best = ids, change
        elif block[1:]:
            blocks += (block[: len(block) // 2], block[len(block) // 2 :])
        seconds = time.monotonic() - start
    return best


MOVE = Move("partly-float16", _propose, Role.SPEED, FLOAT16, rounds=True, cost=8)
