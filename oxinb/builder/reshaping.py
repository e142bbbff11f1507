"""The shape that a Reshape gives, which ONNX loses where sizes have names."""

import math
from collections import Counter

from oxinb.builder.checks import Dims, require
from oxinb.graph.values import Dimension


def reshaped(shape: Dims | None, dims: Dims) -> Dims:
    """The result's shape. As in ONNX, 0 keeps a size and -1 takes what is left."""
    require(dims.count(-1) <= 1, f"Only one size of {list(dims)} may be -1.")
    if shape is None:
        return tuple(None if dim in (0, -1) else dim for dim in dims)
    require(0 not in dims[len(shape) :], f"A 0 in {list(dims)} keeps the size of an axis that is not there.")
    # A size without a name gets one here, so that it cancels where it is kept.
    before = [f"?{axis}" if dim is None else dim for axis, dim in enumerate(shape)]
    after = [before[axis] if dim == 0 else dim for axis, dim in enumerate(dims)]
    have, want = (math.prod(dim for dim in each if isinstance(dim, int) and dim >= 0) for each in (before, after))
    old, new = (Counter(dim for dim in each if isinstance(dim, str)) for each in (before, after))
    rest: Dimension = None
    if old == new:
        fits = want and not have % want if -1 in dims else have == want
        require(fits, f"Its elements do not fill the shape {list(dims)} exactly.")
        rest = have // (want or 1)
    elif not new - old:
        fills = -1 in dims or not (have and want % have)
        require(fills, f"Its elements cannot fill the shape {list(dims)} exactly.")
        if have == want and (old - new).total() == 1:
            (rest,) = old - new
    return tuple(None if str(dim).startswith("?") else dim for dim in (rest if each == -1 else each for each in after))
