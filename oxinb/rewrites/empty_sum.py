"""Gives a matrix product one more term, of 0.

Over an empty inner axis, DirectML and often the CPU leave its output unwritten.
"""

from collections.abc import Sequence

from oxinb.graph.site import Site
from oxinb.graph.values import numpy_type
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.products import PRODUCTS, add_product, second_operand
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import END, FIRST_OPSET_WITH_EXPAND, add_slice

_ZERO_POINT_OF_A = {"MatMulInteger": 2, "QLinearMatMul": 2, "MatMulIntegerToFloat": 4}


def _summed_axes(site: Site) -> tuple[int, int]:
    """The inner axis of each operand."""
    a, b = site.rank() - 1 - site.get("transA"), site.rank(second_operand(site)) - 2 + site.get("transB")
    return max(a, 0), max(b, 0)


def is_empty(site: Site, dims: Sequence[object]) -> bool:
    """Whether the inner axis is empty, given the first operand's `dims`."""
    return list(dims[_summed_axes(site)[0] :][:1]) == [0]


def _is_one_matrix(site: Site) -> bool:
    """Whether the CPU computes it as a single, unquantised matrix product. It fills only the first with zeros."""
    a, b, result = (value.dims or () for value in (site.input(0), site.input(1), site.output()))
    sources = (site.graph.producers.get(name) for name in site.node.input)
    if any(node and node.op_type == "DequantizeLinear" for node in sources):  # it is fused into a quantised one
        return False
    return max(len(a), len(b)) <= 2 or (len(b) > 1 and result[:-1] == a[:-1] and not site.get("transA"))


def _may_be_unwritten(site: Site) -> bool:
    operands = site.input(0).dims, site.input(second_operand(site)).dims
    has_ranks = all(operands) and site.lasting_dims(0) and site.lasting_dims(second_operand(site))
    if not has_ranks or site.get("transBatchA") or site.get("transBatchB"):
        return False
    lengths = (dims[axis] for dims, axis in zip(operands, _summed_axes(site), strict=True) if dims)
    is_unaffected = site.node.op_type in ("MatMul", "FusedMatMul") and _is_one_matrix(site)
    return not (is_unaffected or any(isinstance(length, int) and length for length in lengths))


def _append_slice(patch: Patch, at: int, axis: int, value: str = "") -> str:
    """Lengthen an input along an axis by one slice, of `value` or of 0."""
    data = patch.site.node.input[at]
    shape, value = patch.add("Shape", data), value or patch.constant(0, numpy_type(patch.site.input(at).element))
    before, after = add_slice(patch, shape, [0], [axis], [0]), add_slice(patch, shape, [axis + 1], [END], [0])
    more = patch.add("Expand", value, patch.add("Concat", before, patch.constant([1]), after, axis=0))
    return patch.add("Concat", data, more, axis=axis)


def _replacement(patch: Patch) -> None:
    site, at = patch.site, _ZERO_POINT_OF_A.get(patch.site.node.op_type)
    zero, axes = site.node.input[at] if at and site.has_input(at) else "", _summed_axes(site)
    a, b = _append_slice(patch, 0, axes[0], zero), _append_slice(patch, second_operand(site), axes[1])
    add_product(patch, a, b, site.node.output[0])


RULE = Rule(
    "no-empty-sum",
    f"{PRODUCTS} com.microsoft.FusedMatMul",
    _replacement,
    "Pad a matrix product's inner axis with a zero ({}): when that axis is empty, the CPU leaves the output unwritten.",
    lambda site: site.graph.opset >= FIRST_OPSET_WITH_EXPAND and _may_be_unwritten(site),
)
