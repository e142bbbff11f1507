"""Fuses attention and norms. A vendor's kernels for those can gain much, and DirectML's own can lose as much."""

from oxinb.advice.move import Move, Role, State
from oxinb.advice.moves import products
from oxinb.model.model import graph_of
from oxinb.rewrites.fusion import fused
from oxinb.rewrites.patch import standard_nodes


def _gain(state: State) -> float:
    """Expect a small gain on a GPU, for a model with attention or layer normalisation."""
    if any(move.name in state.fixes for move in products.MOVES):  # whose reshapes the patterns do not expect
        return 0
    graph = graph_of(state.model)
    has_attention = any(
        reader.op_type in ("MatMul", "Cast")
        for node in standard_nodes(graph, "Softmax")
        for reader, _ in graph.consumers(node.output[0])
    )
    return 1.1 if state.lab.ms > 0 and (has_attention or standard_nodes(graph, "LayerNormalization")) else 0


MOVE = Move("fused-attention", lambda state: fused(state.graph), Role.SPEED, gain=_gain, cost=1.5)
