"""Gives a unidirectional MultiHeadAttention its mask as a bias."""

import numpy as np

from oxinb.graph.values import numpy_type
from oxinb.rewrites.patch import Patch, set_inputs
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import FIRST_OPSET_WITH_RANGE, add_range, add_size, add_with_axes

_BIAS, _PAST = 5, 6


def _replacement(patch: Patch) -> None:
    site, node = patch.site, patch.site.node
    past = add_size(patch, node.input[_PAST], 2) if site.has_input(_PAST) else patch.constant(0)
    keys = add_size(patch, node.input[1 if site.has_input(1) else 0], 2 if site.rank(1) == 4 else 1)
    queries, total = add_size(patch, node.input[0], 1), patch.add("Add", past, keys)
    rows = add_range(patch, queries)
    # Sources differ where there are more keys than queries, so this is the CPU's mask: its last query sees every key.
    is_last = patch.add("Equal", rows, patch.add("Sub", queries, patch.constant(1)))
    positions = patch.add("Where", is_last, total, patch.add("Add", rows, past))
    is_ahead = patch.add("Less", add_with_axes(patch, "Unsqueeze", positions, [1]), add_range(patch, total))
    dtype = numpy_type(site.input(0).element)
    given_bias = node.input[_BIAS] if site.has_input(_BIAS) else patch.constant(0, dtype)
    bias = patch.add("Where", is_ahead, patch.constant(np.finfo(dtype).min / 2, dtype), given_bias)
    batch = add_with_axes(patch, "Unsqueeze", add_size(patch, node.input[0], 0), [0])
    bias = patch.add("Expand", bias, patch.add("Concat", batch, patch.constant([site.get("num_heads"), 1, 1]), axis=0))
    set_inputs(patch.keep(without=("unidirectional",)), {_BIAS: bias})


RULE = Rule(
    "causal-bias",
    "com.microsoft.MultiHeadAttention",
    _replacement,
    "Pass the causal mask of MultiHeadAttention as its attention_bias ({}).",
    lambda site: site.get("unidirectional") and site.input(0).element and site.graph.opset >= FIRST_OPSET_WITH_RANGE,
)
