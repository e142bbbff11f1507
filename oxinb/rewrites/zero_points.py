"""Writes out the zero points that a quantised operator leaves at their default of 0."""

import numpy as np

from oxinb.graph.site import Site
from oxinb.graph.values import numpy_type
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule

_OUTPUT = None
# By the position of each zero point: those of its integers and of its scale.
_PLACES: dict[str, dict[int, tuple[int | None, int]]] = {
    **{f"{domain}QuantizeLinear": {2: (_OUTPUT, 1)} for domain in ("", "com.microsoft.")},
    **{f"{domain}DequantizeLinear": {2: (0, 1)} for domain in ("", "com.microsoft.")},
    "com.microsoft.QAttention": {6: (0, 3), 7: (1, 4)},
    "com.microsoft.QLinearAdd": {2: (0, 1), 5: (3, 4), 7: (0, 6)},
    "com.microsoft.QLinearAveragePool": {2: (0, 1), 4: (0, 3)},
    "com.microsoft.QLinearSigmoid": {2: (0, 1), 4: (0, 3)},
}


def _missing(site: Site) -> list[int]:
    return [at for at in _PLACES[site.key] if not site.has_input(at)]


def _replacement(patch: Patch) -> None:
    site, zeros = patch.site, {}
    for at in _missing(site):
        integers, scale = _PLACES[site.key][at]
        element = (site.output() if integers is _OUTPUT else site.input(integers)).element
        if not element or (shape := site.type_of(site.node.input[scale]).shape) is None:
            return
        zeros[at] = np.zeros(shape, numpy_type(element))
    names = {at: patch.constant(value, value.dtype) for at, value in zeros.items()}
    inputs = patch.keep().input
    inputs.extend([""] * (max(names) + 1 - len(inputs)))
    for at, name in names.items():
        inputs[at] = name


RULE = Rule("zero-points", " ".join(_PLACES), _replacement, "Give the zero points of 0 outright ({}).", _missing)
