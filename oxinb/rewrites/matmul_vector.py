"""Multiplies by a column instead of a vector."""

from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import add_with_axes


def _replacement(patch: Patch) -> None:
    node = patch.site.node
    product = patch.add("MatMul", node.input[0], add_with_axes(patch, "Unsqueeze", node.input[1], [1]))
    add_with_axes(patch, "Squeeze", product, [-1 if patch.site.opset > 10 else patch.site.rank(0) - 1], node.output[0])


RULE = Rule(
    "matmul-vector",
    "MatMul",
    _replacement,
    "Multiply by a column instead of a vector ({}).",
    lambda site: site.rank(1) == 1 and site.rank(0) > 0,
)
