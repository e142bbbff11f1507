"""Works out how much of a tensor's error is significant. Where a sum cancels, what is left is mostly rounding."""

import math

from onnx import NodeProto

from oxinb.execution.judging.difference import Difference
from oxinb.graph import walk

_SUMS = {"Add", "Sub", "Sum", "Mean", "ReduceSum", "ReduceMean", "CumSum", "AveragePool", "GlobalAveragePool"}
_CANCELLED = 16  # how many times smaller than its terms a sum is
_PASSED_ON = 4  # how many times a node may enlarge an error and only be passing it on
_QUANTISED = ("int8", "uint8", "int32")


class Significance:
    """Discounts the errors of one provider's tensors, which it must be given in graph order."""

    def __init__(self, scales: dict[str, float], *, quantised: bool) -> None:
        self._scales = dict(scales)
        self._quantised = quantised
        self._discounted: dict[str, tuple[float, float]] = {}

    def of(self, node: NodeProto, tensor: str, found: Difference, largest: float) -> float:
        """Return the tensor's error, less what a cancelling sum here or before explains."""
        self._scales[tensor] = found.scale
        if self._quantised and found.type in _QUANTISED and found.mismatches:
            return found.max_abs / max(largest, 1)  # a step either way is rounding too
        if not 0 < found.error < math.inf:
            return found.error
        names, options = walk.reads(node), [found.error]
        if node.op_type in _SUMS:
            terms = max((self._scales[name] for name in names if self._scales.get(name, 0) > 0), default=0)
            if terms > found.scale * _CANCELLED:
                options.append(found.max_abs / terms)
        inherited = (self._discounted[name] for name in names if name in self._discounted)
        options += [significant for error, significant in inherited if found.error <= error * _PASSED_ON]
        if min(options) < found.error:
            self._discounted[tensor] = found.error, min(options)
        return min(options)
