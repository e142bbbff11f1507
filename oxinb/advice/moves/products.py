"""Rearranges matrix products. Whether that is faster depends on the GPU, so it is tried only on one."""

from oxinb.advice.move import Move, Role, State
from oxinb.model.model import graph_of
from oxinb.rewrites import partial_sums, sibling_products
from oxinb.rewrites.rule import Change, Rule

_FEW_PARTS, _MANY_PARTS = partial_sums.rule("partial-sums", 2**20), partial_sums.rule("more-partial-sums", 2**21)
_WEIGHTED = ("MatMul", "Gemm", "Conv", "ConvTranspose", "LSTM", "GRU")


def _may_try(state: State) -> bool:
    """True if the model is timed, and has none of these moves yet."""
    return state.lab.ms > 0 and not any(move.name in state.fixes for move in MOVES)


def _partial_sums_move(rule: Rule, most_gain: float) -> Move:
    """Make a move that merges products which share an input, and then applies the rule.

    Its expected gain is `most_gain` if the rule fits every layer, and less in proportion.
    """

    def propose(state: State) -> Change | None:
        merged = sibling_products.merged(graph := state.with_step_shapes(state.graph))
        change = rule.apply(state.with_step_shapes(graph.derive(merged.proto)) if merged and merged.proto else graph)
        return Change(f"{merged.description} {change.description}", change.proto) if merged and change else change

    def gain(state: State) -> float:
        if not _may_try(state):
            return 0
        graph = state.with_step_shapes(graph_of(state.model))
        fitting = sum(rule.matches(graph.site(node)) for node in graph.nodes)
        return fitting and 1 + (most_gain - 1) * fitting / sum(node.op_type in _WEIGHTED for node in graph.nodes)

    return Move(rule.name, propose, Role.SPEED, gain=gain)


def _gain_from_merging(state: State) -> float:
    return 1.03 if _may_try(state) and sibling_products.siblings(state.with_step_shapes(graph_of(state.model))) else 0


MOVES = (
    _partial_sums_move(_FEW_PARTS, 1.9),
    _partial_sums_move(_MANY_PARTS, 1.8),
    Move(
        "merged-products",
        lambda state: sibling_products.merged(state.with_step_shapes(state.graph)),
        Role.SPEED,
        gain=_gain_from_merging,
    ),
)
