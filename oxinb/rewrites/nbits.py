"""Takes out of a MatMulNBits what DirectML cannot do: a bias, a partial block, or zero points that are floats."""

from oxinb.graph.site import Site
from oxinb.graph.values import numpy_type
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import FIRST_OPSET_WITH_PADS_INPUT, add_with_axes

_SCALES, _ZEROS, _GROUPS, _BIAS = 2, 3, 4, 5


def _pad_and_split_off_bias(patch: Patch) -> None:
    site, node = patch.site, patch.site.node
    data, missing = node.input[0], -site.get("K") % site.get("block_size")
    if missing:  # the weights already fill their last block, and zeros cancel what they hold there
        if not site.rank() or site.graph.opset < FIRST_OPSET_WITH_PADS_INPUT:
            return
        data = patch.add("Pad", data, patch.constant([0] * (2 * site.rank() - 1) + [missing]))
    product = patch.keep(K=site.get("K") + missing)
    product.input[:] = [data, *node.input[1:_BIAS]]
    if site.has_input(_BIAS):
        product.output[0] = patch.fresh("product")
        patch.add("Add", product.output[0], node.input[_BIAS], to=node.output[0])


def _apply_zeros_separately(patch: Patch) -> None:
    """Drop the zero points, and add a correction for them to the product.

    Without them the kernel takes the middle value. The difference times the sum of each block makes up for that.
    """
    site, node, block = patch.site, patch.site.node, patch.site.get("block_size")
    middle = patch.constant(2 ** (site.get("bits", 4) - 1), numpy_type(site.input(_ZEROS).element))
    scales, zeros = (
        patch.add("Reshape", node.input[at], patch.constant([site.get("N"), -1])) for at in (_SCALES, _ZEROS)
    )
    shares = patch.add("Transpose", patch.add("Mul", patch.add("Sub", middle, zeros), scales))
    by_block = [0] * (site.rank() - 1) + [site.get("K") // block, block]
    blocks = patch.add("Reshape", node.input[0], patch.constant(by_block))
    sums = add_with_axes(patch, "ReduceSum", blocks, [site.rank()])
    correction = patch.add("MatMul", add_with_axes(patch, "Squeeze", sums, [site.rank()]), shares)
    product = patch.keep()
    product.input[_ZEROS], product.output[0] = "", patch.fresh("product")
    patch.add("Add", product.output[0], correction, to=node.output[0])


def _has_float_zeros(site: Site) -> bool:
    is_whole = site.get("block_size") and not site.get("K") % site.get("block_size")
    return bool("float" in site.input(_ZEROS).name and is_whole and site.rank() and not site.has_input(_GROUPS))


FLOAT_ZEROS = Rule(
    "nbits-zeros-apart",
    "com.microsoft.MatMulNBits",
    _apply_zeros_separately,
    "Apply the float zero points of MatMulNBits in separate nodes ({}).",
    _has_float_zeros,
)
RULE = Rule(
    "plain-nbits",
    "com.microsoft.MatMulNBits",
    _pad_and_split_off_bias,
    "Pad the input of MatMulNBits to whole blocks, and add its bias in a separate node ({}).",
    lambda site: site.get("block_size") and (site.has_input(_BIAS) or site.get("K") % site.get("block_size")),
)
