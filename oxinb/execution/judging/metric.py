"""The task's own measure of two sets of outputs, in place of a tolerance. Higher is better."""

import math
import numbers
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oxinb.errors import OxinbError
from oxinb.execution.judging.difference import as_tensor, tensors_of
from oxinb.execution.judging.scale import Scale
from oxinb.execution.judging.scores import as_scores, top_agreement
from oxinb.execution.judging.similarity import similarity
from oxinb.execution.judging.spectrum import as_waves, signal_db, spectrum_db
from oxinb.graph.values import Array, is_float
from oxinb.runtime.session import Outputs
from oxinb.wording import quoted

MetricLike = str | Callable[[Outputs, Outputs], float] | None
SIMILARITY = "similarity"  # the cosine where both sides are as large, and less where they are not
_THRESHOLDS = {"top1": 0.99, "cosine": 0.99, "psnr": 40.0, "spectrum": 10.0}


@dataclass(frozen=True)
class Metric:
    """The outputs that are `exempt` are left to the tolerance."""

    name: str
    threshold: float
    function: Callable[[Outputs, Outputs], float] | None = None
    exempt: tuple[str, ...] = ()

    @classmethod
    def of(cls, metric: MetricLike, threshold: float | None) -> "Metric | None":
        if metric is None and threshold is None:
            return None
        if not (callable(metric) or (isinstance(metric, str) and metric in _THRESHOLDS)):
            raise OxinbError(
                f"metric is one of {quoted(_THRESHOLDS)}, or a function of two dicts of outputs; not {metric!r}."
            )
        if threshold is None and isinstance(metric, str):
            threshold = _THRESHOLDS[metric]
        if not isinstance(threshold, numbers.Real) or math.isnan(threshold):
            raise OxinbError(
                f"threshold is the least value of the metric that passes, such as 0.99; not {threshold!r}."
            )
        if isinstance(metric, str):
            return cls(metric, float(threshold))
        return cls(getattr(metric, "__name__", "<").partition("<")[0] or "metric", float(threshold), metric)

    def score(self, expected: Outputs, actual: Outputs, state: Collection[str] = ()) -> float:
        """That of the worst output that is no `state`. NaN where there is nothing to measure."""
        if self.function:
            return self._called(expected, actual)
        names = expected.keys() & actual.keys() - {*self.exempt}
        names = names - {*state} or (names if self.name == SIMILARITY else set())
        pairs = {name: (expected[name], actual[name]) for name in names}
        if any(_is_broken(*each) for each in pairs.values()):
            return -math.inf
        if self.name == "spectrum":
            return min((_spectrum(name, *each) for name, each in pairs.items()), default=math.nan)
        if self.name == "top1":
            pairs = {name: each for name, each in pairs.items() if as_scores(name, each[0]) is not None} or pairs
        return min(
            (_score(self.name, *each) for each in pairs.values() if as_tensor(each[0])[0].size), default=math.nan
        )

    def pooled(self, scores: Sequence[float]) -> float:
        """Over several inputs: a share is their mean, and any other figure their worst."""
        known = [each for each in scores if not math.isnan(each)] or [math.nan]
        return float(np.mean(known)) if self.name == "top1" and not self.function else min(known)

    def passed(self, score: float) -> bool | None:
        return None if math.isnan(score) else score >= self.threshold

    def words(self, score: float) -> str:
        return f"{self.name} {score:.5g}, where {self.threshold:g} or more passes"

    def _called(self, expected: Outputs, actual: Outputs) -> float:
        assert self.function
        # Copies, because such functions often work in place.
        score: Any = self.function(*({name: _copy(each) for name, each in side.items()} for side in (expected, actual)))
        if np.size(score) != 1 or np.asarray(score).dtype.kind not in "biuf":
            raise OxinbError(f"A metric returns one number, where higher is better; not {type(score).__name__}.")
        return float(np.nan_to_num(np.ravel(score).astype(float)[0], nan=-math.inf, posinf=math.inf, neginf=-math.inf))


def _is_broken(reference: Any, value: Any) -> bool:
    """Whether only the other side has NaN. No measure of its other outputs makes up for that."""
    wanted, got = (as_tensor(each)[0] for each in (reference, value))
    return is_float(got.dtype) and is_float(wanted.dtype) and bool(np.isnan(got).any() > np.isnan(wanted).any())


def _copy(value: Any) -> Any:
    return value.copy() if hasattr(value, "copy") else value


@np.errstate(all="ignore")
def _score(name: str, reference: Any, value: Any) -> float:
    (wanted, layout), (got, other_layout) = as_tensor(reference), as_tensor(value)
    if layout != other_layout:
        return -math.inf
    if name == SIMILARITY and len(items := tensors_of(reference)) > 1:
        return min(
            (_score(name, *each) for each in zip(items, tensors_of(value), strict=True) if each[0].size), default=1.0
        )
    if name == "top1":
        return _top1(
            *(
                each if (each := as_scores("scores", side)) is not None else as_tensor(side)[0]
                for side in (reference, value)
            )
        )
    if not (is_float(wanted.dtype) or wanted.dtype.kind in "biu"):
        return math.inf if np.array_equal(wanted, got) else -math.inf
    if name != "psnr" and wanted.dtype in (np.int32, np.int64, np.bool_):  # labels are not near each other
        return float(np.mean(wanted == got))
    top = float(np.iinfo(wanted.dtype).max) if wanted.dtype in (np.uint8, np.uint16) else 0
    wanted, got = wanted.astype(np.float64), got.astype(np.float64)
    # Masks would drown the rest. They must still be masks on both sides.
    shown = np.abs(wanted) < (masked := math.inf if top else Scale.of(wanted, local=False).masked)
    if (np.abs(got[~shown]) < masked).any() or not np.isfinite(got[shown]).all():
        return -math.inf
    if name == SIMILARITY or (name == "cosine" and shown.sum() == 1):
        return similarity(np.where(shown, wanted, 0), np.where(shown, got, 0), shown)
    wanted, got = wanted[shown], got[shown]
    if np.array_equal(wanted, got):
        return math.inf if name == "psnr" else 1.0
    if name == "cosine":
        return float(np.nan_to_num(wanted @ got / np.linalg.norm(wanted) / np.linalg.norm(got)))
    return float(10 * np.log10((top or np.ptp(wanted) or np.abs(wanted).max()) ** 2 / np.mean((wanted - got) ** 2)))


def _spectrum(name: str, reference: Any, value: Any) -> float:
    """Score a sound by its spectrogram, other floats by their values, and the rest by being equal."""
    (wanted, layout), (got, other_layout) = as_tensor(reference), as_tensor(value)
    if layout != other_layout:
        return -math.inf
    waves, other_waves = as_waves(name, reference), as_waves(name, value)
    if waves is not None and other_waves is not None:
        wanted, got = waves, other_waves
    elif not is_float(wanted.dtype):
        return math.inf if np.array_equal(wanted, got) else -math.inf
    if not np.array_equal(finite := np.isfinite(wanted), np.isfinite(got)):
        return -math.inf
    wanted, got = (np.where(finite, side, 0).astype(np.float64) for side in (wanted, got))
    if np.array_equal(wanted, got):
        return math.inf
    return signal_db(wanted, got) if waves is None else spectrum_db(wanted, got)


def _top1(wanted: Array, got: Array) -> float:
    """Labels must be equal. Scores have their classes along the last axis, or in a picture's channels."""
    if not is_float(wanted.dtype):
        return float(np.mean(wanted == got))
    axis = 1 if wanted.ndim > 3 else -1
    if wanted.ndim == 0 or wanted.shape[axis] == 1:  # one probability, or one logit
        middle = 0.5 if 0 <= wanted.min() <= wanted.max() <= 1 else 0
        return float(np.mean(((wanted > middle) == (got > middle)) & ~np.isnan(got)))
    rows = (np.moveaxis(each, axis, -1).reshape(-1, each.shape[axis]).astype(np.float32) for each in (wanted, got))
    return top_agreement(next(rows), next(rows), 1)
