"""A rough count of each node's arithmetic, to weigh one fallback against another."""

import math

from oxinb.graph import walk
from oxinb.graph.site import Site
from oxinb.graph.values import ValueType

_NONE = ("Shape", "Size", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity")
_WEIGHT_AT = {"Conv": 1, "ConvInteger": 1, "FusedConv": 1, "NhwcConv": 1, "DeformConv": 1, "QLinearConv": 3}
_READS_ONLY_ITS_OUTPUT = ("Gather", "GatherND", "GatherElements", "Slice", "GatherBlockQuantized")


def operations(site: Site) -> float:
    """Multiplications and additions in one run of the node; NaN where a shape is unknown.

    Operators without a formula count one for each element of their largest tensor.
    """
    op = site.node.op_type
    if op in _NONE or any(walk.bodies(site.node)):
        return 0.0
    produced = _elements(site.output())
    if op in _WEIGHT_AT:
        return 2 * produced * _elements(site.input(_WEIGHT_AT[op]), skip=1)
    if op == "ConvTranspose":
        return 2 * _elements(site.input(0)) * _elements(site.input(1), skip=1)
    if "MatMul" in op or "Gemm" in op:
        return 2 * produced * _size(site.input(0), -2 if site.get("transA") else -1)
    if op in ("LSTM", "GRU", "RNN"):
        steps = _elements(site.input(0)) / max(_size(site.input(0), -1), 1)
        return 2 * steps * (_elements(site.input(1)) + _elements(site.input(2)))
    if op.endswith("Attention"):
        return 4 * produced * _size(site.output(), -2)
    if op == "Einsum":
        terms = site.get("equation", "").replace(" ", "").partition("->")[0].split(",")
        sizes = {letter: _size(site.input(i), axis) for i, term in enumerate(terms) for axis, letter in enumerate(term)}
        if "." not in sizes:
            return 2 * math.prod(sizes.values())
    if op.endswith("Pool") and site.get("kernel_shape"):
        return produced * float(math.prod(site.get("kernel_shape")))
    if op in _READS_ONLY_ITS_OUTPUT or not site.has_input(0):
        return produced
    read = _elements(site.input(0))
    return math.nan if math.isnan(read + produced) else max(read, produced)


def _elements(value: ValueType, skip: int = 0) -> float:
    return math.nan if value.shape is None else float(math.prod(value.shape[skip:]))


def _size(value: ValueType, axis: int) -> float:
    dims = value.dims or ()
    size = dims[axis] if -len(dims) <= axis < len(dims) else None
    return float(size) if isinstance(size, int) else math.nan
