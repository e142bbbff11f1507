"""Repeats the rows of a LayerNormalization or a Softmax until they are long, and cuts the copies off afterwards.

DirectML's own kernels walk a short row in one thread, and share a long one among many. On an H100 a norm of 384
elements takes 60 microseconds, and one of 768 takes 22. A row's mean and variance do not change when it is repeated.
"""

import math

from oxinb.graph.site import Site
from oxinb.graph.values import numpy_type
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import add_slice

_SHORTEST, _LONGEST, _TARGET_LENGTH = 150, 512, 640  # the lengths of rows that gain, and their new length
_MOST_ROWS = 1200  # more keep the GPU busy as they are
_FIRST_OPSET_WITH_LAST_AXIS = 13


def _has_few_short_rows(site: Site) -> bool:
    shape, others = site.fixed_shape(site.node.input[0]), filter(None, site.node.input[1:])
    is_last = shape and site.get("axis", -1) in (-1, len(shape) - 1) and site.opset >= _FIRST_OPSET_WITH_LAST_AXIS
    if not (shape and is_last and len(site.node.output) == 1):
        return False
    is_plain = all(site.type_of(name).shape == shape[-1:] for name in others)
    return is_plain and _SHORTEST <= shape[-1] <= _LONGEST and 0 < math.prod(shape[:-1]) <= _MOST_ROWS


def _replacement(patch: Patch) -> None:
    site, row = patch.site, patch.site.type_of(patch.site.node.input[0])
    *outer, length = row.shape or ()
    copies = math.ceil(_TARGET_LENGTH / length)
    inputs = [name and patch.add("Concat", *[name] * copies, axis=-1) for name in site.node.input]
    result = add_slice(patch, patch.add(site.key, *inputs, **site.attributes), [0], [length], [len(outer)])
    if site.key == "Softmax":  # whose copies share the sum of 1
        patch.add("Mul", result, patch.constant(copies, numpy_type(row.element)))
    patch.finish()


_WHY = "because DirectML spreads only long rows over many threads ({})."
NORMS = Rule(
    "long-norms",
    "LayerNormalization",
    _replacement,
    f"Repeat the short rows of LayerNormalization, {_WHY}",
    _has_few_short_rows,
)
SOFTMAXES = Rule(
    "long-softmax", "Softmax", _replacement, f"Repeat the short rows of Softmax, {_WHY}", _has_few_short_rows
)
