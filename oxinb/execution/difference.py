"""How far a value is from its reference. It only measures: verdicts are the judge's."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np

from oxinb.graph.values import Array, is_float

# Histogram of the scaled error: bin 0 counts exact elements, the last those that are NaN or Inf on one side only.
BIN_EDGES = 10.0 ** np.arange(-12, 4.25, 0.25)
_BINS = len(BIN_EDGES) + 1
_PIECE = 2**18


@dataclass
class Measures:
    """`error` is the largest |actual - reference| / (|reference| + mean |reference|).

    So it is a relative error for large elements, and relative to the tensor's own scale for small ones.
    It is infinite where no tolerance should pass: other shapes, other integers, NaN on one side.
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
    histogram: Array = field(default_factory=lambda: np.zeros(_BINS, np.int64))

    @property
    def measures(self) -> dict[str, Any]:
        return {each.name: getattr(self, each.name) for each in fields(Measures)}


def as_tensor(value: Any) -> tuple[Array, object]:
    """Any ONNX value as one array, with a description of its layout that must match for it to be comparable."""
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


def unreferenced(value: Any) -> Difference:
    """What can be said of a value that has nothing to be compared with."""
    actual, _ = as_tensor(value)
    result = Difference(_type_of(actual), actual.size, math.nan, math.nan, math.nan)
    if is_float(actual.dtype) and not (finite := np.isfinite(actual)).all():
        result.nan = int(np.isnan(actual).sum())
        result.inf = actual.size - int(finite.sum()) - result.nan
    return result


def difference(reference_value: Any, value: Any) -> Difference:
    (reference, expected_layout), (actual, layout) = as_tensor(reference_value), as_tensor(value)
    result = unreferenced(actual)
    if layout != expected_layout:
        result.error, result.finding = math.inf, f"shape {layout}, where the reference has {expected_layout}"
    elif not actual.size:
        result.error = result.max_abs = result.max_rel = 0.0
        result.finding = "empty"
    elif is_float(actual.dtype):
        _measure_floats(reference, actual, result)
    else:
        if actual.dtype.kind in "iu":
            _measure_floats(reference, actual, result)
        result.mismatches = int(np.count_nonzero(reference != actual))
        result.error = math.inf if result.mismatches else 0.0
        result.finding = f"{result.mismatches:,} of {actual.size:,} values differ" if result.mismatches else ""
        result.histogram[:] = 0
        result.histogram[[0, -1]] = actual.size - result.mismatches, result.mismatches
    return result


def _all_floats(mapping: dict[Any, Any]) -> bool:
    return all(isinstance(item, float) for item in mapping.values())


def _type_of(array: Array) -> str:
    return "string" if array.dtype.kind in "OU" else array.dtype.name


def _pieces(array: Array) -> Iterator[Array]:
    """In float64, a piece at a time, so that a large tensor is never copied whole."""
    flat = array.reshape(-1)
    return (flat[start : start + _PIECE].astype(np.float64) for start in range(0, flat.size, _PIECE))


@np.errstate(all="ignore")
def _measure_floats(reference: Array, actual: Array, result: Difference) -> None:
    total, finite_count = 0.0, 0
    for piece in _pieces(reference):
        finite = np.isfinite(piece)
        total += float(np.abs(piece).sum(where=finite))
        finite_count += int(np.count_nonzero(finite))
    result.scale = total / max(finite_count, 1)
    floor = result.scale or 1.0  # against all zeros there is only the absolute error
    result.error = result.max_abs = result.max_rel = 0.0
    products = np.zeros(3)
    for wanted, got in zip(_pieces(reference), _pieces(actual), strict=True):
        both_finite = np.isfinite(wanted) & np.isfinite(got)
        if not both_finite.all():
            same = (wanted == got) | (np.isnan(wanted) & np.isnan(got))
            result.mismatches += int(np.count_nonzero(~both_finite & ~same))
            wanted, got = wanted[both_finite], got[both_finite]
        products += (
            np.einsum("i,i", wanted, got),
            np.einsum("i,i", wanted, wanted),
            np.einsum("i,i", got, got),
        )
        gap = np.abs(got - wanted)
        if gap.any():
            magnitude = np.abs(wanted)
            scaled = gap / (magnitude + floor)
            result.max_abs = max(result.max_abs, float(gap.max()))
            result.max_rel = max(result.max_rel, float((gap / magnitude).max(where=magnitude > 0, initial=0)))
            result.error = max(result.error, float(scaled.max()))
            bins = (np.log10(scaled[scaled > 0]) - math.log10(BIN_EDGES[0])) * 4 + 1
            result.histogram += np.bincount(np.clip(bins, 1, _BINS - 2).astype(np.intp), minlength=_BINS)
    result.histogram[-1] = result.mismatches
    result.histogram[0] = actual.size - result.histogram.sum()
    norms = math.sqrt(products[1]) * math.sqrt(products[2])
    result.cosine = float(np.clip(products[0] / norms, -1, 1)) if norms else math.nan
    if result.mismatches:
        result.error = result.max_abs = result.max_rel = math.inf
        result.finding = f"{result.mismatches:,} of {actual.size:,} values are NaN or Inf on one side only"
    elif result.nan or result.inf:
        result.finding = "NaN or Inf in the same places as the reference"
