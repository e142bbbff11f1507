"""Other forms of the same matrix products. Whether they are faster depends on the GPU, so they are tried only there."""

from oxinb.advice.move import Move, Role, State
from oxinb.model.model import graph_of
from oxinb.rewrites import partial_sums, sibling_products
from oxinb.rewrites.rule import Change, Rule

_FEW, _MANY = partial_sums.rule("partial-sums", 2**20), partial_sums.rule("more-partial-sums", 2**21)
_WEIGHTED = ("MatMul", "Gemm", "Conv", "ConvTranspose", "LSTM", "GRU")


def _is_open(state: State) -> bool:
    """Whether it is timed, and has none of these forms yet."""
    return state.lab.ms > 0 and not any(each.name in state.fixes for each in MOVES)


def _in_parts(rule: Rule, most_gain: float) -> Move:
    def propose(state: State) -> Change | None:
        merged = sibling_products.merged(graph := state.as_run(state.graph))
        change = rule.apply(state.as_run(graph.derive(merged.proto)) if merged and merged.proto else graph)
        return Change(f"{merged.description} {change.description}", change.proto) if merged and change else change

    def gain(state: State) -> float:
        if not _is_open(state):
            return 0
        graph = state.as_run(graph_of(state.model))
        fitting = sum(rule.matches(graph.site(node)) for node in graph.nodes)
        return fitting and 1 + (most_gain - 1) * fitting / sum(each.op_type in _WEIGHTED for each in graph.nodes)

    return Move(rule.name, propose, Role.SPEED, gain=gain)


def _gain_from_merging(state: State) -> float:
    return 1.03 if _is_open(state) and sibling_products.siblings(state.as_run(graph_of(state.model))) else 0


MOVES = (
    _in_parts(_FEW, 1.9),
    _in_parts(_MANY, 1.8),
    Move(
        "merged-products",
        lambda state: sibling_products.merged(state.as_run(state.graph)),
        Role.SPEED,
        gain=_gain_from_merging,
    ),
)
