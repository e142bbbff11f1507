"""Brings a product down to rank 4 by merging all batch axes but the last, which can still broadcast."""

import math

from oxinb.graph.values import Dimension
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.products import PRODUCTS, add_product, has_plain_scales, second_operand
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import END, FIRST_OPSET_WITH_EXPAND, add_reshape, add_slice

_KEPT = 3  # the last batch axis and the matrix

Dims = tuple[Dimension, ...]
Sizes = list[int] | str  # numbers, or the name of a computed value


def _sizes(patch: Patch, value: str, dims: Dims, start: int, end: int) -> Sizes:
    """A range of a value's sizes: as numbers if all are known, or else computed from its shape."""
    numbers = [dim for dim in dims[start:end] if isinstance(dim, int)]
    if len(numbers) == len(dims[start:end]):
        return numbers
    return add_slice(patch, patch.add("Shape", value), [start], [end], [0])


def _add_shape(patch: Patch, head: Sizes, tail: Sizes) -> str:
    if isinstance(head, list) and isinstance(tail, list):
        return patch.constant(head + tail)
    names = [sizes if isinstance(sizes, str) else patch.constant(sizes) for sizes in (head, tail)]
    return patch.add("Concat", *names, axis=0)


def _reshape(patch: Patch, value: str, head: Sizes, tail: Sizes, to: str = "") -> str:
    may_be_empty = any(isinstance(sizes, str) or 0 in sizes for sizes in (head, tail))
    return add_reshape(patch, value, _add_shape(patch, head, tail), to, may_be_empty=may_be_empty)


def _broadcast(a: Dims, b: Dims) -> Dims:
    """The dimensions that two shapes broadcast to, with None for any that is not a known number.

    Names are not trusted, because files repeat them for sizes that differ.
    """
    rank = max(len(a), len(b))
    pairs = zip(*((1,) * (rank - len(dims)) + dims for dims in (a, b)), strict=True)
    return tuple(
        next((dim for dim in pair if isinstance(dim, int) and dim != 1), 1 if pair == (1, 1) else None)
        for pair in pairs
    )


def _may_broadcast(own: Dims, other: Dims) -> bool:
    """Whether a shape may have to be expanded to match the other."""
    pairs = zip(reversed(own), reversed(other), strict=False)
    return len(own) < len(other) or any(b != 1 and (a == 1 or not isinstance(a, int)) for a, b in pairs)


def _replacement(patch: Patch) -> None:
    site = patch.site
    a, b = site.lasting_dims(0), site.lasting_dims(second_operand(site))
    if a is None or b is None or max(len(a), len(b)) <= _KEPT + 1:
        return
    leading = _broadcast(a[:-_KEPT], b[:-_KEPT])
    given = site.node.input[0], site.node.input[second_operand(site)]
    operands = list(given)
    outer: Sizes = []
    for index, (own, other) in enumerate([(a, b), (b, a)]):
        if len(own) <= _KEPT:
            continue  # MatMul broadcasts it
        value = operands[index]
        if _may_broadcast(own[:-_KEPT], other[:-_KEPT]):
            others = _sizes(patch, given[1 - index], other, 0, -_KEPT)
            value = patch.add("Expand", value, _add_shape(patch, others, [1] * _KEPT))
        dims = leading + own[-_KEPT:]
        outer = outer or _sizes(patch, value, dims, 0, -_KEPT)
        merged = patch.add("ReduceProd", outer) if isinstance(outer, str) else [math.prod(outer)]
        operands[index] = _reshape(patch, value, merged, _sizes(patch, value, dims, -_KEPT, END))
    product = add_product(patch, *operands)
    columns = b[-1:] if len(b) > 1 else ()
    dims = (None, *_broadcast(a[-3:-2], b[-3:-2]), *a[-2:-1], *columns)
    _reshape(patch, product, outer, _sizes(patch, product, dims, 1, END), to=site.node.output[0])


RULE = Rule(
    "matmul-rank",
    PRODUCTS,
    _replacement,
    "Merge the batch axes of MatMul above rank 4 ({}).",
    lambda site: site.graph.opset >= FIRST_OPSET_WITH_EXPAND and has_plain_scales(site),
)
