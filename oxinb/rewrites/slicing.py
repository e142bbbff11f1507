"""Adds nodes that slice, reshape or reduce, in the form that the model's opset has."""

from typing import Any

from oxinb.graph.operators import schema_at
from oxinb.rewrites.patch import Patch

END = 2**63 - 1
FIRST_OPSET_WITH_EXPAND, FIRST_OPSET_WITH_WHERE, FIRST_OPSET_WITH_SLICE_INPUTS = 8, 9, 10
FIRST_OPSET_WITH_RANGE = FIRST_OPSET_WITH_PADS_INPUT = 11
FIRST_OPSET_WITH_AXES_INPUT, _FIRST_OPSET_WITH_ALLOWZERO = 13, 14

Indices = list[int] | str  # numbers, or the name of a computed value


def add_slice(patch: Patch, data: str, starts: Indices, ends: Indices, axes: Indices, to: str = "") -> str:
    """Add a Slice. Computed indices need FIRST_OPSET_WITH_SLICE_INPUTS."""
    if patch.site.graph.opset < FIRST_OPSET_WITH_SLICE_INPUTS:
        return patch.add("Slice", data, to=to, starts=starts, ends=ends, axes=axes)
    names = [indices if isinstance(indices, str) else patch.constant(indices) for indices in (starts, ends, axes)]
    return patch.add("Slice", data, *names, to=to)


def add_with_axes(patch: Patch, op: str, data: str, axes: list[int], to: str = "", **attributes: Any) -> str:
    """Add a Squeeze, an Unsqueeze or a reduction, whose axes are an attribute or an input, as the opset has it."""
    schema = schema_at(op, patch.site.graph.opset)
    if schema and "axes" in schema.attributes:
        return patch.add(op, data, to=to, axes=axes, **attributes)
    return patch.add(op, data, patch.constant(axes), to=to, **attributes)


def add_sum(patch: Patch, data: str, axis: int) -> str:
    """Add a ReduceSum that drops the axis."""
    return add_with_axes(patch, "ReduceSum", data, [axis], keepdims=0)


def add_reshape(patch: Patch, data: str, shape: str, to: str = "", *, may_be_empty: bool = True) -> str:
    """Add a Reshape in which a 0 in `shape` is a size, where the opset can say so."""
    if may_be_empty and patch.site.graph.opset >= _FIRST_OPSET_WITH_ALLOWZERO:
        return patch.add("Reshape", data, shape, to=to, allowzero=1)
    return patch.add("Reshape", data, shape, to=to)


def add_size(patch: Patch, data: str, axis: int) -> str:
    """Add the nodes that give the length of one axis, as a scalar."""
    return patch.add("Gather", patch.add("Shape", data), patch.constant(axis))


def add_range(patch: Patch, length: str) -> str:
    return patch.add("Range", patch.constant(0), length, patch.constant(1))
