"""Lets DirectML fuse a model across its GridSample nodes."""

from oxinb.advice.move import Move, Role, State
from oxinb.model.model import graph_of
from oxinb.rewrites.gathered_grid_sample import RULE


def _gain(state: State) -> float:
    graph = graph_of(state.model)
    return 1.2 if state.lab.ms > 0 and any(RULE.matches(graph.site(node)) for node in graph.nodes) else 0


MOVE = Move(RULE.name, lambda state: RULE.apply(state.graph), Role.SPEED, gain=_gain)
