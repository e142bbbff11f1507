"""Replaces a Split by one Slice for each output that is read."""

from itertools import accumulate, pairwise

from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import FIRST_OPSET_WITH_SLICE_INPUTS, Indices, add_slice


def _bounds(patch: Patch) -> list[Indices]:
    """List where each part starts, and where the last ends. Empty where the opset cannot express it."""
    site, node = patch.site, patch.site.node
    parts, axis = len(node.output), site.get("axis")
    sizes = site.constant(1) if site.has_input(1) else site.get("split", [])
    dims = site.type_of(node.input[0]).dims
    if not sizes and not site.has_input(1) and dims and isinstance(length := dims[axis], int):
        sizes = [-(-length // parts)] * parts  # Slice stops the last part at the end
    if sizes:
        return [[edge] for edge in accumulate(sizes, initial=0)]
    if site.opset < FIRST_OPSET_WITH_SLICE_INPUTS:
        return []
    if site.has_input(1):
        computed = [patch.add("Gather", node.input[1], patch.constant([part])) for part in range(parts)]
    else:
        whole = patch.add("Gather", patch.add("Shape", node.input[0]), patch.constant([axis]))
        rounded_up = patch.add("Add", whole, patch.constant([parts - 1]))
        computed = [patch.add("Div", rounded_up, patch.constant([parts]))] * parts
    return [[0], *accumulate(computed, lambda start, size: patch.add("Add", start, size))]


def _replacement(patch: Patch) -> None:
    site, node = patch.site, patch.site.node
    for output, (start, end) in zip(node.output, pairwise(_bounds(patch)), strict=False):
        if site.graph.is_read(output):
            add_slice(patch, node.input[0], start, end, [site.get("axis")], output)


RULE = Rule("split-to-slices", "Split", _replacement, "Replace Split by Slice nodes ({}).")
