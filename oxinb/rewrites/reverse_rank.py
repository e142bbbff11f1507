"""Brings a ReverseSequence down to a matrix, in which each column is a sequence of its own."""

from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import END, add_reshape, add_slice, add_with_axes


def _replacement(patch: Patch) -> None:
    site, (data, lengths) = patch.site, patch.site.node.input
    swap = [1, 0, *range(2, site.rank())] if site.get("time_axis") else None
    data = patch.add("Transpose", data, perm=swap) if swap else data
    shape = patch.add("Shape", data)
    lengths = add_with_axes(patch, "Unsqueeze", lengths, list(range(1, site.rank() - 1)))
    lengths = patch.add("Expand", lengths, add_slice(patch, shape, [1], [END], [0]))
    columns = patch.add("Flatten", data, axis=1), patch.add("Reshape", lengths, patch.constant([-1]))
    result = add_reshape(patch, patch.add("ReverseSequence", *columns), shape)
    if swap:
        patch.add("Transpose", result, perm=swap)
    patch.finish()


RULE = Rule(
    "reverse-rank",
    "ReverseSequence",
    _replacement,
    "Reshape the input of ReverseSequence to a matrix, and its result back ({}).",
    lambda site: len(site.lasting_dims() or ()) > 2,
)
