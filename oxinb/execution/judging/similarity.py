"""Scores how like its original a quantised output is. Large values do not outweigh a part of another kind."""

from collections.abc import Iterator

import numpy as np

from oxinb.execution.judging.scale import slicings
from oxinb.graph.values import Array

_NEGLIGIBLE = 3e-4
_OTHER_KIND_RATIO = 16  # how many times smaller than the rest a slice is, if it holds another kind of value
_FEWEST_NONZERO = 8  # in a part, so that a channel that hardly fires is not one
_VISIBLE = 1 / 32  # of the largest value, which is several steps of an 8-bit type
_FEW_RECORDS, _PIXELS, _MANY = 512, 8, 0.1  # most elements of a few detections, a box's least size, a share


def similarity(wanted: Array, got: Array, counted: Array) -> float:
    """Return 2ab / (a² + b²) over the `counted` elements: that of the whole, or of its worst part."""
    if np.array_equal(wanted, got):
        return 1.0
    parts = (part & counted for part in (counted, *_much_smaller_parts(wanted), *_zeroed_parts(wanted, got)))
    found = [_similarity(wanted[part], got[part]) for part in parts]
    first, second = wanted[counted], got[counted]
    if (
        first.size >= _FEWEST_NONZERO and abs(mean := first.mean()) > 2 * first.std() > _NEGLIGIBLE
    ):  # as log-probabilities are
        found.append(_similarity(first - mean, second - mean))
    return min(found)


def _similarity(wanted: Array, got: Array) -> float:
    return float(2 * wanted @ got / (wanted @ wanted + got @ got))


def _much_smaller_parts(values: Array) -> Iterator[Array]:
    """Yield a mask for each group of slices that lies far below the others, as scores do beside boxes."""
    sizes = np.abs(values)
    if not sizes.max() > 1:  # probabilities are all of one kind
        return
    # In a few records, each field is too short a slice to be told from one that is small by chance.
    is_records = sizes.size <= _FEW_RECORDS and values.min() >= 0 and sizes.mean() > _PIXELS
    if is_records and _NEGLIGIBLE < sizes.max(where=sizes <= 1, initial=0) < sizes[sizes > 1].min() / _OTHER_KIND_RATIO:
        yield sizes <= 1
    for others in slicings(sizes.shape):
        peaks = sizes.max(others, keepdims=True)
        ordered = np.unique(peaks[peaks > _NEGLIGIBLE])
        for top in ordered[:-1][ordered[1:] > _OTHER_KIND_RATIO * ordered[:-1]]:
            if np.count_nonzero(sizes[part := np.broadcast_to(peaks <= top, sizes.shape)]) >= _FEWEST_NONZERO:
                yield part


def _zeroed_parts(wanted: Array, got: Array) -> Iterator[Array]:
    """Yield a mask for what has become all 0, though it was too large or too common for rounding to do that."""
    sizes = np.abs(wanted)
    for others in slicings(sizes.shape):
        is_large = sizes.max(others, keepdims=True) > max(_VISIBLE * sizes.max(), _NEGLIGIBLE)
        is_lost = (
            is_large
            & (np.count_nonzero(sizes, others, keepdims=True) >= _FEWEST_NONZERO)
            & ~got.any(others, keepdims=True)
        )
        if is_lost.any():
            yield np.broadcast_to(is_lost, sizes.shape)
    scores = (sizes > _NEGLIGIBLE) & (sizes <= 1)  # among boxes, in any layout
    if (
        sizes.mean() > _PIXELS
        and scores.sum() >= max(_FEWEST_NONZERO, _MANY * sizes.size)
        and got[scores].astype(bool).mean() < _MANY
    ):
        yield scores & (got == 0)
