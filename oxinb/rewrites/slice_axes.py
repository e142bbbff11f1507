"""Lists the axes of a Slice that has steps but leaves its axes out."""

from oxinb.graph.values import numpy_type
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import FIRST_OPSET_WITH_RANGE, add_range


def _replacement(patch: Patch) -> None:
    site, node = patch.site, patch.site.node
    data, starts, ends, _, steps = node.input
    declared = [site.type_of(name) for name in (starts, ends, steps)]
    element = max(value.element for value in declared)
    length = max(value.elements or 0 for value in declared)
    if element and length:
        axes = patch.constant(range(length), numpy_type(element))
    elif element and site.opset >= FIRST_OPSET_WITH_RANGE:
        axes = patch.add("Cast", add_range(patch, patch.add("Size", starts)), to_=element)
    else:
        return
    patch.add("Slice", data, starts, ends, axes, steps, to=node.output[0])


RULE = Rule(
    "slice-axes",
    "Slice",
    _replacement,
    "List the axes of each Slice that has steps but no axes ({}).",
    lambda site: site.has_input(4) and not site.has_input(3),
)
