"""Adds nodes that deal with axes, in the form that the model's opset has."""

from oxinb.graph.operators import schema_at
from oxinb.rewrites.patch import Patch

END = 2**63 - 1
FIRST_OPSET_WITH_EXPAND, FIRST_OPSET_WITH_INPUTS, FIRST_OPSET_WITH_AXES_INPUT = 8, 10, 13
_FIRST_OPSET_WITH_ALLOWZERO = 14

Indices = list[int] | str  # numbers, or the name of a computed value


def add_slice(patch: Patch, data: str, starts: Indices, ends: Indices, axes: Indices, to: str = "") -> str:
    """Computed indices need FIRST_OPSET_WITH_INPUTS."""
    if patch.site.graph.opset < FIRST_OPSET_WITH_INPUTS:
        return patch.add("Slice", data, to=to, starts=starts, ends=ends, axes=axes)
    names = [each if isinstance(each, str) else patch.constant(each) for each in (starts, ends, axes)]
    return patch.add("Slice", data, *names, to=to)


def add_with_axes(patch: Patch, op: str, data: str, axes: list[int], to: str = "") -> str:
    """A Squeeze or an Unsqueeze."""
    if patch.site.graph.opset < FIRST_OPSET_WITH_AXES_INPUT:
        return patch.add(op, data, to=to, axes=axes)
    return patch.add(op, data, patch.constant(axes), to=to)


def add_reduction(patch: Patch, op: str, data: str, axis: int) -> str:
    """A ReduceSum or the like, which drops the axis."""
    schema = schema_at(op, patch.site.graph.opset, "")
    if schema and "axes" in schema.attributes:
        return patch.add(op, data, axes=[axis], keepdims=0)
    return patch.add(op, data, patch.constant([axis]), keepdims=0)


def add_reshape(patch: Patch, data: str, shape: str, to: str = "", *, may_be_empty: bool = True) -> str:
    """A 0 in `shape` is a size, where the opset can say so."""
    if may_be_empty and patch.site.graph.opset >= _FIRST_OPSET_WITH_ALLOWZERO:
        return patch.add("Reshape", data, shape, to=to, allowzero=1)
    return patch.add("Reshape", data, shape, to=to)


def add_size(patch: Patch, data: str, axis: int) -> str:
    """The length of one axis, as a scalar."""
    return patch.add("Gather", patch.add("Shape", data), patch.constant(axis))


def add_range(patch: Patch, length: str) -> str:
    return patch.add("Range", patch.constant(0), length, patch.constant(1))
