"""Scores two sets of outputs by the task's own measure, in place of a tolerance. Higher is better."""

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
    """A named measure or the user's `function`, and the least score that passes.

    The outputs that are `exempt` are left to the tolerance.
    """

    name: str
    threshold: float
    function: Callable[[Outputs, Outputs], float] | None = None
    exempt: tuple[str, ...] = ()

    @classmethod
    def of(cls, metric: MetricLike, threshold: float | None) -> "Metric | None":
        """Check the user's arguments, and build their metric. None if they gave neither."""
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
        """Return the score of the worst output, leaving out those that are `state`. NaN if there is none."""
        if self.function:
            return self._call_function(expected, actual)
        names = expected.keys() & actual.keys() - {*self.exempt}
        names = names - {*state} or (names if self.name == SIMILARITY else set())
        pairs = {name: (expected[name], actual[name]) for name in names}
        if any(_has_new_nan(*pair) for pair in pairs.values()):
            return -math.inf
        if self.name == "spectrum":
            return min((_spectrum(name, *pair) for name, pair in pairs.items()), default=math.nan)
        if self.name == "top1":
            pairs = {name: pair for name, pair in pairs.items() if as_scores(name, pair[0]) is not None} or pairs
        return min(
            (_score(self.name, *pair) for pair in pairs.values() if as_tensor(pair[0])[0].size), default=math.nan
        )

    def pooled(self, scores: Sequence[float]) -> float:
        """Combine the scores of several inputs: the mean for top1, which is a share, and otherwise the worst."""
        known = [score for score in scores if not math.isnan(score)] or [math.nan]
        return float(np.mean(known)) if self.name == "top1" and not self.function else min(known)

    def passed(self, score: float) -> bool | None:
        return None if math.isnan(score) else score >= self.threshold

    def words(self, score: float) -> str:
        """Word a score and the threshold, as part of a sentence."""
        return f"{self.name} {score:.5g}, where {self.threshold:g} or more passes"

    def _call_function(self, expected: Outputs, actual: Outputs) -> float:
        assert self.function
        # Copies, because such functions often work in place.
        score: Any = self.function(
            *({name: _copy(value) for name, value in side.items()} for side in (expected, actual))
        )
        if np.size(score) != 1 or np.asarray(score).dtype.kind not in "biuf":
            raise OxinbError(f"A metric returns one number, where higher is better; not {type(score).__name__}.")
        return float(np.nan_to_num(np.ravel(score).astype(float)[0], nan=-math.inf, posinf=math.inf, neginf=-math.inf))


def _has_new_nan(reference: Any, value: Any) -> bool:
    """Whether the value has NaN and the reference has none. No score of the other outputs makes up for that."""
    wanted, got = (as_tensor(side)[0] for side in (reference, value))
    return is_float(got.dtype) and is_float(wanted.dtype) and bool(np.isnan(got).any() > np.isnan(wanted).any())


def _copy(value: Any) -> Any:
    return value.copy() if hasattr(value, "copy") else value


@np.errstate(all="ignore")
def _score(name: str, reference: Any, value: Any) -> float:
    """Score one output by the metric of this name."""
    (wanted, layout), (got, other_layout) = as_tensor(reference), as_tensor(value)
    if layout != other_layout:
        return -math.inf
    if name == SIMILARITY and len(items := tensors_of(reference)) > 1:
        return min(
            (_score(name, *pair) for pair in zip(items, tensors_of(value), strict=True) if pair[0].size), default=1.0
        )
    if name == "top1":
        return _top1(_scores_or_tensor(reference), _scores_or_tensor(value))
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


def _scores_or_tensor(value: Any) -> Array:
    return as_tensor(value)[0] if (scores := as_scores("scores", value)) is None else scores


def _top1(wanted: Array, got: Array) -> float:
    """Return the share of decisions that agree.

    Labels must be equal. Scores have their classes along the last axis, or in a picture's channels.
    """
    if not is_float(wanted.dtype):
        return float(np.mean(wanted == got))
    axis = 1 if wanted.ndim > 3 else -1
    if wanted.ndim == 0 or wanted.shape[axis] == 1:  # one probability, or one logit
        middle = 0.5 if 0 <= wanted.min() <= wanted.max() <= 1 else 0
        return float(np.mean(((wanted > middle) == (got > middle)) & ~np.isnan(got)))
    rows = (np.moveaxis(side, axis, -1).reshape(-1, side.shape[axis]).astype(np.float32) for side in (wanted, got))
    return top_agreement(next(rows), next(rows), 1)
