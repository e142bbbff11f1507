"""Adds a Slice in the form that the model's opset has."""

from oxinb.rewrites.patch import Patch

END = 2**63 - 1
FIRST_OPSET_WITH_INPUTS = 10

Indices = list[int] | str  # numbers, or the name of a computed value


def add_slice(patch: Patch, data: str, starts: Indices, ends: Indices, axes: Indices, to: str = "") -> str:
    """Computed indices need FIRST_OPSET_WITH_INPUTS."""
    if patch.site.opset < FIRST_OPSET_WITH_INPUTS:
        return patch.add("Slice", data, to=to, starts=starts, ends=ends, axes=axes)
    names = [each if isinstance(each, str) else patch.constant(each) for each in (starts, ends, axes)]
    return patch.add("Slice", data, *names, to=to)
