"""Leaves a MatMulNBits only the product, over whole blocks."""

from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule

_BIAS, _FIRST_OPSET_WITH_PADS_INPUT = 5, 11


def _replacement(patch: Patch) -> None:
    site, node = patch.site, patch.site.node
    data, missing = node.input[0], -site.get("K") % site.get("block_size")
    if missing:  # the weights already fill their last block, and zeros cancel what they hold there
        if not site.rank() or site.graph.opset < _FIRST_OPSET_WITH_PADS_INPUT:
            return
        data = patch.add("Pad", data, patch.constant([0] * (2 * site.rank() - 1) + [missing]))
    product = patch.keep(K=site.get("K") + missing)
    product.input[:] = [data, *node.input[1:_BIAS]]
    if site.has_input(_BIAS):
        product.output[0] = patch.fresh("product")
        patch.add("Add", product.output[0], node.input[_BIAS], to=node.output[0])


RULE = Rule(
    "plain-nbits",
    "com.microsoft.MatMulNBits",
    _replacement,
    "Give MatMulNBits whole blocks, and add its bias apart ({}).",
    lambda site: site.get("block_size") and (site.has_input(_BIAS) or site.get("K") % site.get("block_size")),
)
