"""The size of value that each element's error is held against.

The mean magnitude of a tensor will not do. A mask of -1e9 would hide every error, and boxes in the hundreds would hide
those of the scores beside them.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from oxinb.graph.values import Array, Shape

_SMALLEST_MASK, _GAP_BELOW_A_MASK = 7, 5  # in powers of two
_SURELY_A_MASK, _WIDE_GAP = 13, 7
_ZERO = -1100  # below every exponent
_FEWEST_IN_A_SLICE = 4
_FEW_RECORDS, _PIXELS = 512, 8  # a few detections are too few for slices, and still have scores beside boxes
_SLICE_SLACK = 4  # so that slices of much the same size all keep the tensor's scale
_SMALLEST_PROBABILITY = 1e-25
_FINEST = 3e-4  # a Sigmoid near 0 is exact only to float32's step at 1, which is then within the usual tolerance
_FINEST_SHARE = 1e-5  # of the tensor's scale


@dataclass(frozen=True)
class Scale:
    """The size against which a tensor's errors are measured.

    whole: the mean magnitude, without the masked values.
    masked: values from this size up count as a mask, as do those that are not finite.
    by_axis: the scale of each slice along an axis, where some are far smaller than the whole; or that of each
    probability.
    """

    whole: float
    masked: float
    by_axis: tuple[Array, ...] = ()

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, reference: Array, *, local: bool = True, finest: float = 0) -> "Scale":
        """Measure a reference's scale. With `local`, slices get their own, though none below `finest`."""
        sizes = np.abs(reference if reference.dtype in (np.float32, np.float64) else reference.astype(np.float64))
        masked, counted = math.inf, None
        if not sizes.max() < 2 ** (_SMALLEST_MASK - 1):
            masked = _smallest_mask(sizes[np.isfinite(sizes)], negative=not (reference >= 0).all())
            sizes = np.where(counted := sizes < masked, sizes, 0)
        whole = float(sizes.sum(dtype=np.float64)) / max(sizes.size if counted is None else int(counted.sum()), 1)
        if local and _is_distribution(reference, counted):  # nothing cancels there, so even the smallest is exact
            return cls(whole, masked, (np.maximum(sizes * _SLICE_SLACK, max(_SMALLEST_PROBABILITY, finest)),))
        by_axis = []
        for others in slicings(sizes.shape) if local else ():
            total = sizes.sum(others, np.float64, keepdims=True)
            mean = total / (sizes.size // total.size if counted is None else counted.sum(others, keepdims=True))
            own = np.where(
                mean > 0, np.maximum(mean * _SLICE_SLACK, max(whole * _FINEST_SHARE, finest, _FINEST)), whole
            )
            if own.min() < whole:
                by_axis.append(own)
        if local and sizes.size <= _FEW_RECORDS and whole > _PIXELS:
            by_axis.append(np.where(sizes <= 1, 1, whole))
        return cls(whole, masked, tuple(by_axis))

    def at(self, *by_axis: Array) -> Any:
        """Return the scale of elements with these entries of `by_axis`. It is 1 for a reference of all zeros."""
        smallest: Any = self.whole or 1.0
        for own in by_axis:
            smallest = np.minimum(smallest, own)
        return smallest


def slicings(shape: Shape) -> Iterator[tuple[int, ...]]:
    """Yield the other axes, for each axis whose slices are large enough to have a scale."""
    for axis, length in enumerate(shape):
        if length > 1 and math.prod(shape) >= length * _FEWEST_IN_A_SLICE:
            yield tuple(other for other in range(len(shape)) if other != axis)


def _is_distribution(values: Array, counted: Array | None) -> bool:
    """Whether the values are probabilities along the last axis, as after a Softmax. Some may be masked."""
    shown = values if counted is None else np.where(counted, values, 0)
    if shown.ndim == 0 or shown.shape[-1] < 2 or not shown.min() >= 0:
        return False
    beyond_one = shown.sum(-1, np.float64) - 1
    return bool((np.abs(beyond_one) if counted is None or counted.all() else beyond_one).max() < 1e-3)


def _smallest_mask(sizes: Array, *, negative: bool) -> float:
    """Return the size from which values count as a mask; infinite if none do.

    Masks are large values of about one size, with a wide gap between them and all the rest.
    """
    exponents = np.where(sizes > 0, np.frexp(sizes)[1], _ZERO)
    used, found = (np.flatnonzero(np.bincount(exponents - _ZERO)) + _ZERO).tolist(), math.inf
    while gaps := [at for at in range(1, len(used)) if used[at] - used[at - 1] > _GAP_BELOW_A_MASK]:
        below, low, high = used[gaps[-1] - 1], used[gaps[-1]], used[-1]
        summed = low >= _SURELY_A_MASK and below != _ZERO and low - below > _WIDE_GAP  # several masks, added up
        if low < _SMALLEST_MASK or (below == _ZERO and not negative) or (high - low > 1 and not summed):
            break
        found, used = 2.0 ** (low - 1), used[: gaps[-1]]
    return found
