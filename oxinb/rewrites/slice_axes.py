"""Lists the axes of a Slice that has steps but leaves its axes out."""

from oxinb.advice.fix import Case, Change, Fix
from oxinb.graph.values import numpy_type
from oxinb.rewrites.patch import Patch, change_of

_FIRST_OPSET_WITH_RANGE = 11


def _rewrite(patch: Patch) -> None:
    site, node = patch.site, patch.site.node
    if node.op_type != "Slice" or site.has_input(3) or not site.has_input(4):
        return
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


def _propose(case: Case) -> Change | None:
    return change_of(case, case.warned_of("slice-steps"), _rewrite, "List the axes of Slice with steps ({}).")


FIX = Fix("slice-axes", _propose)
