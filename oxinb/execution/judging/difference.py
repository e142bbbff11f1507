"""Measures how far a value is from its reference. The verdict is the judge's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from oxinb.execution.judging.scale import Scale
from oxinb.graph.values import Array, is_float

# Histogram of the scaled error: bin 0 counts exact elements, the last those that are NaN or Inf on one side only.
BIN_EDGES = 10.0 ** np.arange(-12, 4.25, 0.25)
_BINS = len(BIN_EDGES) + 1
_CHUNK_ELEMENTS = 2**18
_FEWEST_LEVELS = 16  # below that, whole numbers are labels or switches rather than amounts


@dataclass
class Measures:
    """The figures that describe a difference.

    `error` is the largest |actual - reference| / (|reference| + scale), with the scale of `Scale`. So it is a relative
    error for large elements, and relative to the values around them for small ones. It is infinite where no tolerance
    should pass: other shapes, other integers, NaN on one side.
    """

    type: str = ""
    elements: int = 0
    error: float = 0.0
    max_abs: float = 0.0
    max_rel: float = 0.0
    cosine: float = math.nan
    nan: int = 0
    inf: int = 0
    mismatches: int = 0
    scale: float = math.nan
    finding: str = ""


@dataclass
class Difference(Measures):
    """The measures, with a histogram of the elements' errors over `BIN_EDGES`."""

    histogram: Array = field(default_factory=lambda: np.zeros(_BINS, np.int64))

    @property
    def measures(self) -> dict[str, Any]:
        return {measure.name: getattr(self, measure.name) for measure in fields(Measures)}


def as_tensor(value: Any) -> tuple[Array, object]:
    """Return any ONNX value as one array, with its layout. Two values are comparable if their layouts are equal."""
    if isinstance(value, dict):
        keys = sorted(value)
        return np.array([value[key] for key in keys], np.float32 if _all_floats(value) else None), keys
    if isinstance(value, list):
        items = [as_tensor(item) for item in value]
        flat = [item.ravel() for item, _ in items]
        return np.concatenate(flat) if flat else np.zeros(0), [layout for _, layout in items]
    if value is None:
        return np.zeros(0), None
    array = np.asarray(value)
    return array, array.shape


def without_reference(value: Any) -> Difference:
    """Describe a value that has no reference: its type, size, NaN and Inf, with NaN for the errors."""
    actual, _ = as_tensor(value)
    result = Difference(_type_of(actual), actual.size, math.nan, math.nan, math.nan)
    if is_float(actual.dtype) and not (finite := np.isfinite(actual)).all():
        result.nan = int(np.isnan(actual).sum())
        result.inf = actual.size - int(finite.sum()) - result.nan
    return result


def tensors_of(value: Any) -> list[Array]:
    """List the items of a sequence of tensors, each of which has its own scale. Any other value is one item."""
    is_sequence = isinstance(value, list) and value and isinstance(value[0], np.ndarray)
    return value if is_sequence else [as_tensor(value)[0]]


def difference(
    reference_value: Any, value: Any, *, local: bool = True, finest: float = 0, rounded: bool = False
) -> Difference:
    """Measure a value against its reference.

    local, finest: as in `Scale.of`.
    rounded: integers are amounts, whose error is a share of their range, rather than labels.
    """
    (reference, expected_layout), (actual, layout) = as_tensor(reference_value), as_tensor(value)
    result = without_reference(actual)
    if layout != expected_layout:
        result.error, result.finding = math.inf, f"shape {layout}, where the reference has {expected_layout}"
    elif not actual.size:
        result.error = result.max_abs = result.max_rel = 0.0
    elif is_float(actual.dtype):
        _measure_floats(tensors_of(reference_value), tensors_of(value), result, local, finest)
    else:
        if actual.dtype.kind in "iu":
            _measure_floats([reference], [actual], result, False, 0)
        result.mismatches = int(np.count_nonzero(reference != actual))
        result.error = math.inf if result.mismatches else 0.0
        result.finding = f"{result.mismatches:,} of {actual.size:,} values differ" if result.mismatches else ""
        result.histogram[:] = 0
        result.histogram[[0, -1]] = actual.size - result.mismatches, result.mismatches
        if rounded and result.mismatches and (levels := value_range(reference)) >= _FEWEST_LEVELS:
            gaps = np.abs(actual.astype(np.int64) - reference)
            result.error, result.finding = result.max_abs / levels, f"{result.finding}, by {result.max_abs:g} at most"
            result.histogram[1:] = _histogram(gaps / levels)[1:]
    return result


def value_range(integers: Array) -> int:
    return int(integers.max()) - int(integers.min())


def _all_floats(mapping: dict[Any, Any]) -> bool:
    return all(isinstance(item, float) for item in mapping.values())


def _type_of(array: Array) -> str:
    return "string" if array.dtype.kind in "OU" else array.dtype.name


def _histogram(errors: Array) -> Array:
    bins = (np.log10(errors[errors > 0]) - math.log10(BIN_EDGES[0])) * 4 + 1
    return np.bincount(np.clip(bins, 1, _BINS - 2).astype(np.intp), minlength=_BINS)


def _float64_chunks(reference: Array, actual: Array, scale: Scale) -> Iterator[tuple[Array, Array, Array]]:
    """Yield both sides and the scale in float64, a chunk at a time, so that no large tensor is widened whole."""
    arrays = [reference, actual, *scale.by_axis]
    types = [np.dtype(np.float64)] * len(arrays)
    with np.nditer(
        arrays,
        ["external_loop", "buffered", "zerosize_ok"],
        op_dtypes=types,
        casting="unsafe",
        buffersize=_CHUNK_ELEMENTS,
    ) as chunks:
        for wanted, got, *by_axis in chunks:
            yield wanted, got, np.broadcast_to(scale.at(*by_axis), wanted.shape)


@np.errstate(all="ignore")
def _measure_floats(
    references: list[Array], actuals: list[Array], result: Difference, local: bool, finest: float
) -> None:
    """Fill in the errors, cosine and histogram of `result`."""
    pairs = [
        (reference, actual, Scale.of(reference, local=local, finest=finest))
        for reference, actual in zip(references, actuals, strict=True)
        if reference.size
    ]
    result.scale = sum(scale.whole * reference.size for reference, _, scale in pairs) / result.elements
    result.error = result.max_abs = result.max_rel = 0.0
    products = np.zeros(3)
    for wanted, got, floor in (chunk for pair in pairs for chunk in _float64_chunks(*pair)):
        both_finite = np.isfinite(wanted) & np.isfinite(got)
        if not both_finite.all():
            same = (wanted == got) | (np.isnan(wanted) & np.isnan(got))
            result.mismatches += int(np.count_nonzero(~both_finite & ~same))
            wanted, got, floor = wanted[both_finite], got[both_finite], floor[both_finite]
        products += (np.einsum("i,i", wanted, got), np.einsum("i,i", wanted, wanted), np.einsum("i,i", got, got))
        gap = np.abs(got - wanted)
        if gap.any():
            sizes = np.abs(wanted)
            scaled = gap / (sizes + floor)
            result.max_abs = max(result.max_abs, float(gap.max()))
            result.max_rel = max(result.max_rel, float((gap / sizes).max(where=sizes > 0, initial=0)))
            result.error = max(result.error, float(scaled.max()))
            result.histogram += _histogram(scaled)

    result.histogram[-1] = result.mismatches
    result.histogram[0] = result.elements - result.histogram.sum()
    norms = math.sqrt(products[1]) * math.sqrt(products[2])
    result.cosine = float(np.clip(products[0] / norms, -1, 1)) if norms else math.nan
    if result.mismatches:
        result.error = result.max_abs = result.max_rel = math.inf
        result.finding = f"{result.mismatches:,} of {result.elements:,} values are NaN or Inf on one side only"
    elif result.nan or result.inf:
        result.finding = "NaN or Inf in the same places as the reference"


def magnitude(value: Any) -> float:
    """Return the largest finite absolute value. NaN for a value that is not numeric."""
    array = as_tensor(value)[0]
    if not (is_float(array.dtype) or array.dtype.kind in "iu"):
        return math.nan
    if array.itemsize < 4:
        array = array.astype(np.float32)
    ends = [abs(float(array.min(initial=0))), abs(float(array.max(initial=0)))]
    return max(ends) if np.isfinite(ends).all() else float(np.abs(array).max(where=np.isfinite(array), initial=0))
