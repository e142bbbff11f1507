"""Finds by trial which nodes to convert to float16, where converting all that seem safe gives wrong outputs."""

from oxinb.advice.move import FLOAT16, Move, Role, State
from oxinb.advice.precision.float16_nodes import UNMEASURED, Float16Nodes
from oxinb.advice.precision.halving import convert_by_bisection
from oxinb.advice.precision.retyping import with_types
from oxinb.rewrites.rule import CannotFix, Change
from oxinb.wording import count


def _propose(state: State) -> Change | None:
    """Convert as many of the nodes that may be safe as a bisection finds to keep the outputs right."""
    try:
        nodes = Float16Nodes.of(state)
    except CannotFix:
        return None
    # A trial judges the nodes inside subgraphs, which cannot be measured.
    possible = [node_id for node_id in nodes.sites if nodes.kept.get(node_id) in (None, UNMEASURED)]

    def convert(ids: list[str]) -> Change:
        text = f"Convert {count(len(ids), 'node')} to float16, chosen by trial from {len(possible):,}."
        return Change(text + nodes.margin(ids), with_types(state, {node_id: nodes.sites[node_id] for node_id in ids}))

    return convert_by_bisection(state, MOVE, [possible], convert)


MOVE = Move("partly-float16", _propose, Role.SPEED, FLOAT16, rounds=True, cost=8)
