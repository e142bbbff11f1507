"""Gives ONNX Runtime's attention operators their inputs in the forms that every provider takes."""

from oxinb.graph.site import Site
from oxinb.graph.values import numpy_type
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import FIRST_OPSET_WITH_SLICE_INPUTS, add_slice, add_with_axes

_MULTI_HEAD = "com.microsoft.MultiHeadAttention"
_BIAS, _ATTENTION_BIAS = 3, 5


def mask_position(site: Site) -> int:
    return {"Attention": 3, "MultiHeadAttention": 4, "QAttention": 5}[site.node.op_type]


def has_mask_of_keys(site: Site) -> bool:
    """Whether its mask has a value for each key, and not only lengths."""
    return site.rank(mask_position(site)) in (2, 3)


def _fold_mask_into_bias(patch: Patch) -> None:
    """Add the padding mask to the attention bias, and expand that over the batch, the heads and the queries."""
    site, node, at = patch.site, patch.site.node, mask_position(patch.site)
    dtype, inputs = numpy_type(site.input(0).element), [*node.input, *[""] * (_ATTENTION_BIAS + 1 - len(node.input))]
    bias = inputs[_ATTENTION_BIAS]
    if has_mask_of_keys(site):
        mask = add_with_axes(patch, "Unsqueeze", inputs[at], [1, 2] if site.rank(at) == 2 else [1])
        is_seen = patch.add("Greater", mask, patch.constant(0, "int32"))
        values = (patch.constant(number, dtype) for number in (0, site.get("mask_filter_value", -10_000)))
        added, inputs[at] = patch.add("Where", is_seen, *values), ""
        bias = patch.add("Add", bias, added) if bias else added
    batch, queries = (add_slice(patch, patch.add("Shape", inputs[0]), [axis], [axis + 1], [0]) for axis in (0, 1))
    shape = patch.add("Concat", batch, patch.constant([site.get("num_heads")]), queries, patch.constant([1]), axis=0)
    inputs[_ATTENTION_BIAS] = patch.add("Expand", bias, shape)
    patch.keep().input[:] = inputs


def _merge_heads(patch: Patch) -> None:
    site, inputs = patch.site, list(patch.site.node.input)
    for at in (1, 2):
        by_position = patch.add("Transpose", inputs[at], perm=[0, 2, 1, 3])
        inputs[at] = patch.add("Reshape", by_position, patch.constant([0, 0, -1]))
    if site.has_input(_BIAS):  # in this form, only the query's part of the bias applies
        width = add_slice(patch, patch.add("Shape", inputs[0]), [2], [3], [0])
        inputs[0], inputs[_BIAS] = patch.add("Add", inputs[0], add_slice(patch, inputs[_BIAS], [0], width, [0])), ""
    patch.keep().input[:] = inputs


def _add_mask_index(patch: Patch) -> None:
    outputs = patch.keep(without=("mask_index_type",)).output
    outputs[1:] = [patch.fresh("mask_index"), *outputs[2:]]


WHOLE_BIAS = Rule(
    "whole-bias",
    f"{_MULTI_HEAD} com.microsoft.Attention",
    _fold_mask_into_bias,
    "Merge attention's padding mask into its bias, and expand the bias to its full size ({}).",
    lambda site: (
        (site.has_input(_ATTENTION_BIAS) or (site.key == _MULTI_HEAD and has_mask_of_keys(site)))
        and site.input(0).element
        and site.graph.opset >= FIRST_OPSET_WITH_SLICE_INPUTS
    ),
)
MERGED_HEADS = Rule(
    "merged-heads",
    _MULTI_HEAD,
    _merge_heads,
    "Reshape the keys and values of MultiHeadAttention to [batch, length, hidden] ({}).",
    lambda site: site.rank(1) == 4 and site.graph.opset >= FIRST_OPSET_WITH_SLICE_INPUTS,
)
MASK_INDEX = Rule(
    "mask-index",
    "com.microsoft.EmbedLayerNormalization",
    _add_mask_index,
    "Give EmbedLayerNormalization its mask_index output, which nothing reads ({}).",
    lambda site: not site.has_output(1),
)
