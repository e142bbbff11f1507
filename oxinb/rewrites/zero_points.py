"""Writes out the zero points that a quantised operator leaves at their default of 0."""

import numpy as np

from oxinb.graph.site import Site
from oxinb.graph.values import numpy_type
from oxinb.rewrites.patch import Patch, set_inputs
from oxinb.rewrites.rule import Rule

_OUTPUT = None
# For each zero point's position among the inputs: the position of the integers that it belongs to, and of their scale.
_POSITIONS: dict[str, dict[int, tuple[int | None, int]]] = {
    **{f"{domain}QuantizeLinear": {2: (_OUTPUT, 1)} for domain in ("", "com.microsoft.")},
    **{f"{domain}DequantizeLinear": {2: (0, 1)} for domain in ("", "com.microsoft.")},
    "com.microsoft.QAttention": {6: (0, 3), 7: (1, 4)},
    "com.microsoft.QLinearAdd": {2: (0, 1), 5: (3, 4), 7: (0, 6)},
    "com.microsoft.QLinearAveragePool": {2: (0, 1), 4: (0, 3)},
    "com.microsoft.QLinearSigmoid": {2: (0, 1), 4: (0, 3)},
}


def _missing_zero_points(site: Site) -> list[int]:
    return [at for at in _POSITIONS[site.key] if not site.has_input(at)]


def _replacement(patch: Patch) -> None:
    site, zeros = patch.site, {}
    for at in _missing_zero_points(site):
        integers, scale = _POSITIONS[site.key][at]
        element = (site.output() if integers is _OUTPUT else site.input(integers)).element
        if not element or (shape := site.type_of(site.node.input[scale]).shape) is None:
            return
        zeros[at] = np.zeros(shape, numpy_type(element))
    names = {at: patch.constant(value, value.dtype) for at, value in zeros.items()}
    set_inputs(patch.keep(), names)


RULE = Rule(
    "zero-points",
    " ".join(_POSITIONS),
    _replacement,
    "Add a zero point of 0 where a quantised operator leaves it out ({}).",
    _missing_zero_points,
)
