"""Rewrites single nodes that DirectML is slow at. They are tried only on a GPU, which alone can show a gain."""

from oxinb.advice.move import Move, Role, State
from oxinb.model.model import graph_of
from oxinb.rewrites import gathered_grid_sample, repeated_rows
from oxinb.rewrites.rule import Rule


def _move(rule: Rule, saved_ms: float) -> Move:
    """Make a move of a rule. `saved_ms` is about what each node saved on an H100; it only orders the moves."""

    def gain(state: State) -> float:
        graph = graph_of(state.model)
        nodes = sum(rule.matches(graph.site(node)) for node in graph.nodes) if state.lab.ms > 0 else 0
        return nodes and 1 + min(nodes * saved_ms / state.lab.ms, 1)

    return Move(rule.name, lambda state: rule.apply(state.graph), Role.SPEED, gain=gain)


MOVES = (_move(gathered_grid_sample.RULE, 0.04), _move(repeated_rows.NORMS, 0.03), _move(repeated_rows.SOFTMAXES, 0.02))
