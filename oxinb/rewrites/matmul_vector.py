"""Multiplies by a column instead of a vector."""

from oxinb.rewrites.patch import Patch
from oxinb.rewrites.products import PRODUCTS, add_product, has_plain_scales, second_operand
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import add_with_axes


def _replacement(patch: Patch) -> None:
    site, node = patch.site, patch.site.node
    product = add_product(
        patch, node.input[0], add_with_axes(patch, "Unsqueeze", node.input[second_operand(site)], [1])
    )
    add_with_axes(patch, "Squeeze", product, [-1 if site.graph.opset > 10 else site.rank(0) - 1], node.output[0])


RULE = Rule(
    "matmul-vector",
    PRODUCTS,
    _replacement,
    "Multiply by a column instead of a vector ({}).",
    lambda site: (
        len(site.lasting_dims(second_operand(site)) or ()) == 1 and site.rank(0) > 0 and has_plain_scales(site)
    ),
)
