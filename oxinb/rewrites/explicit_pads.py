"""Writes a pooling's padding, and what ceil_mode adds to it, as a Pad. Providers agree on windows that fit exactly."""

import numpy as np

from oxinb.graph.values import numpy_type
from oxinb.graph.windows import pads_same, window_axes
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import END, FIRST_OPSET_WITH_PADS_INPUT, add_slice


def _add_padding(patch: Patch, sides: str) -> tuple[str, str, str]:
    """Add the padding before and after each axis, and the overhang that the last window may have beyond that."""
    any_sizes = [1] * (2 + len(patch.site.get("kernel_shape")))  # only the axes' settings are read
    axes = list(window_axes(patch.site, any_sizes))
    if not pads_same(patch.site):
        # Rounding up adds less than a stride, and no window starts past the input.
        spare = (max(min(axis.stride, axis.reach - axis.after) - 1, 0) for axis in axes)
        overhang = list(spare) if patch.site.get("ceil_mode") else [0] * len(axes)
        before, after = (patch.constant([getattr(axis, end) for axis in axes]) for end in ("before", "after"))
        return before, after, patch.constant(overhang)
    zeros, strides = patch.constant([0] * len(axes)), patch.constant([axis.stride for axis in axes])
    left_over = patch.add("Mod", patch.add("Sub", sides, patch.constant(1)), strides)
    total = patch.add("Sub", patch.constant([axis.reach - 1 for axis in axes]), left_over)
    total = patch.add("Where", patch.add("Less", total, zeros), zeros, total)
    small = patch.add("Div", total, patch.constant(2))
    large = patch.add("Sub", total, small)
    return (small, large, zeros) if patch.site.get("auto_pad") == "SAME_UPPER" else (large, small, zeros)


def _replacement(patch: Patch) -> None:
    site, node, dtype = patch.site, patch.site.node, numpy_type(patch.site.input(0).element)
    sides = add_slice(patch, patch.add("Shape", node.input[0]), [2], [END], [0])
    before, after, overhang = _add_padding(patch, sides)
    end, no_pads = patch.add("Add", after, overhang), patch.constant([0, 0])
    window = {name: site.get(name) for name in ("kernel_shape", "strides", "dilations", "p") if site.get(name)}

    def pooled(data: str, starts: str, ends: str, to: str = "") -> str:
        lowest = np.iinfo(dtype).min if np.issubdtype(dtype, np.integer) else -np.inf
        pads = patch.add("Concat", no_pads, starts, no_pads, ends, axis=0)
        padded = patch.add("Pad", data, pads, patch.constant(lowest if site.key == "MaxPool" else 0, dtype))
        # VALID keeps ONNX Runtime from folding the Pad back into the pooling.
        return patch.add(site.key, padded, to=to, auto_pad="VALID", **window)

    if site.key != "AveragePool":
        pooled(node.input[0], before, end, node.output[0])
        return
    # The mean of the whole window, over the share of it that counts.
    counted, around = sides, (before, end)
    if site.get("count_include_pad"):
        counted = patch.add("Add", sides, patch.add("Add", before, after))
        around = patch.constant([0] * len(site.get("kernel_shape"))), overhang
    ones = patch.add("Expand", patch.constant(1, dtype), patch.add("Concat", patch.constant([1, 1]), counted, axis=0))
    patch.add("Div", pooled(node.input[0], before, end), pooled(ones, *around), to=node.output[0])


RULE = Rule(
    "explicit-pads",
    "AveragePool LpPool MaxPool",
    _replacement,
    "Move a pooling's padding, and what ceil_mode adds to it, into a separate Pad ({}).",
    lambda site: (
        site.opset >= FIRST_OPSET_WITH_PADS_INPUT
        and site.input(0).element
        and site.get("kernel_shape")
        and not site.has_output(1)
    ),
)
