"""Lists the axes of a Slice that has steps but leaves its axes out."""

from oxinb.graph.values import numpy_type
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule

_FIRST_OPSET_WITH_RANGE = 11


def _replacement(patch: Patch) -> None:
    site, node = patch.site, patch.site.node
    data, starts, ends, _, steps = node.input
    declared = [site.type_of(name) for name in (starts, ends, steps)]
    element = max(each.element for each in declared)
    length = max(each.elements or 0 for each in declared)
    if element and length:
        axes = patch.constant(range(length), numpy_type(element))
    elif element and site.opset >= _FIRST_OPSET_WITH_RANGE:
        numbers = patch.add("Range", patch.constant(0), patch.add("Size", starts), patch.constant(1))
        axes = patch.add("Cast", numbers, to_=element)
    else:
        return
    patch.add("Slice", data, starts, ends, axes, steps, to=node.output[0])


RULE = Rule(
    "slice-axes",
    "Slice",
    _replacement,
    "List the axes of Slice with steps ({}).",
    lambda site: site.has_input(4) and not site.has_input(3),
)
