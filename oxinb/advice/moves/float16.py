"""Converts to float16 the nodes whose values allow it."""

from collections import Counter

from oxinb.advice.move import FLOAT16, Move, Role, State
from oxinb.advice.moves import partly_float16
from oxinb.advice.precision.float16_nodes import Float16Nodes
from oxinb.advice.precision.retyping import with_types
from oxinb.execution.judging.noise import is_quantised
from oxinb.execution.judging.precision import float_types
from oxinb.graph import walk
from oxinb.model.model import graph_of
from oxinb.rewrites.rule import CannotFix, Change
from oxinb.wording import count, listing

_WORTH_CASTS = ("Conv", "ConvTranspose", "MatMul", "Gemm", "Einsum", "LSTM", "GRU", "RNN", "Gather")
_SMALLEST_GROUP = 3


def _gain(state: State) -> float:
    """Expect a gain only for a float32 model that is not quantised."""
    graph = graph_of(state.model)
    if float_types(graph) - {"float64"} != {"float32"} or is_quantised(graph):
        return 0
    return 1.05 if state.warned_of("dynamic-shapes") else 1.5  # unfused, most of a call is dispatch


def _propose(state: State) -> Change | None:
    """Convert the safe nodes, but for small groups between float32 ones, which would only add casts."""
    if not _gain(state) or not (nodes := Float16Nodes.of(state)).sites:
        return None
    sites, kept = nodes.sites, dict(nodes.kept)
    for group in walk.connected([site.node for node_id, site in sites.items() if node_id not in kept]):
        if kept and len(group) < _SMALLEST_GROUP and not any(node.op_type in _WORTH_CASTS for node in group):
            kept |= {node.name: "would only add casts" for node in group}
    reasons = listing(f"{number:,} {reason}" for reason, number in Counter(kept.values()).most_common())
    if not (converted := {node_id: site for node_id, site in sites.items() if node_id not in kept}):
        raise CannotFix(f"No node can be converted to float16: {reasons}.")
    staying = f"Keep {count(len(kept), 'node')} in float32: {reasons}." if kept else "No node stays in float32."
    text = f"Convert {count(len(converted), 'node')} to float16.{nodes.margin(list(converted))} {staying}"
    return Change(text, with_types(state, converted))


MOVE = Move(
    "float16",
    _propose,
    Role.SPEED,
    FLOAT16,
    rounds=True,
    gain=_gain,
    shrink=lambda _: 2,
    cost=3,
    fallback=partly_float16.MOVE,
)
