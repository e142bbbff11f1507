"""Finds by trial the nodes to keep in float32, where converting all that seem safe is not right."""

from oxinb.advice.move import FLOAT16, Move, Role, State
from oxinb.advice.precision.float16_nodes import UNMEASURED, Float16Nodes
from oxinb.advice.precision.halving import most_that_pass
from oxinb.advice.precision.retyping import with_types
from oxinb.rewrites.rule import CannotFix, Change
from oxinb.wording import count


def _propose(state: State) -> Change | None:
    try:
        nodes = Float16Nodes.of(state)
    except CannotFix:
        return None
    # A trial judges the nodes inside subgraphs, which cannot be measured.
    possible = [each for each in nodes.sites if nodes.kept.get(each) in (None, UNMEASURED)]

    def convert(ids: list[str]) -> Change:
        text = f"Convert {count(len(ids), 'node')} to float16, chosen by trial from {len(possible):,}."
        return Change(text + nodes.margin(ids), with_types(state, {each: nodes.sites[each] for each in ids}))

    return most_that_pass(state, MOVE, [possible], convert)


MOVE = Move("partly-float16", _propose, Role.SPEED, FLOAT16, rounds=True, cost=8)
