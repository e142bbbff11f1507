"""Sets the tolerances, and gives the verdicts. Every analysis uses this one judge."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from oxinb.arguments import amount
from oxinb.errors import OxinbError
from oxinb.execution.judging.difference import Difference, difference, without_reference
from oxinb.execution.judging.metric import Metric
from oxinb.execution.judging.noise import REPEATABLE, Noise, excess
from oxinb.execution.judging.precision import HALVED, TOLERANCES, Precision
from oxinb.execution.judging.scale import slicings
from oxinb.graph.graph import ModelGraph
from oxinb.graph.tracing import is_rounded, may_be_random
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.roles import is_mask
from oxinb.model.model import Model, graph_of
from oxinb.runtime.session import Outputs

_EIGHT_BIT_FLOATS = 0.25  # their tolerance
_SMALLEST_FLOAT16 = float(np.finfo(np.float16).smallest_normal)  # adapters may flush what is smaller to zero
_NARROW_INTEGERS = ("int8", "uint8", "int16", "uint16")
_LARGE_ERROR = 0.1  # noise that excuses more than this could excuse a fault
_CHANNEL_SIZE = 256  # a slice of fewer elements can be all off by chance


class Untested(StrEnum):
    """Why a value has no verdict, as the column `finding` has it. Saved results hold these words."""

    FELL_BACK = "not tested: fell back to the CPU"
    COULD_NOT_RUN = "not tested: could not run"
    NO_REFERENCE = "no reference"
    ONLY_PROVIDER = "nothing to compare with"
    EMPTY = "empty"
    NOT_FINITE = "not tested: it is all NaN or Inf on both sides"
    INFINITE_INPUT = "not tested: an input is beyond float16's range, and became Inf"
    CONSTANT = "not tested: it is the same for every input that was tried"
    RANDOM = "random: the reference differs from itself"
    RANDOM_NODE = "random: every provider is given the reference's values"


@dataclass(frozen=True)
class Judgement:
    """A difference and its tolerance. `noise_tolerance` is the error that rounding explains, if that was measured."""

    found: Difference
    tolerance: float
    noise_tolerance: float = math.nan

    @property
    def error(self) -> float:
        return self.found.error

    @property
    def passed(self) -> bool | None:
        """None where there is no verdict."""
        return _passed(self.error, self.tolerance)

    @property
    def passes_by_large_noise(self) -> bool:
        """Whether it passes only because the model's noise is about as large as its values."""
        return self.tolerance == self.noise_tolerance and _LARGE_ERROR < self.error <= self.tolerance

    @property
    def description(self) -> str:
        return self.found.finding or f"error {self.error:.2g}, tolerance {self.tolerance:.2g}"


def _passed(error: float, tolerance: float) -> bool | None:
    return None if math.isnan(error) else error <= tolerance


@dataclass(frozen=True)
class Judge:
    """Judges the values of a model of this `precision`. The user's `tolerance` replaces the defaults for floats.

    steps: by how much integers may differ; without it they must be equal.
    metric: decides in place of the tolerances, where there is one.
    """

    precision: Precision
    tolerance: float | None = None
    steps: int | None = None
    metric: Metric | None = None

    def __post_init__(self) -> None:
        if self.tolerance is not None:
            object.__setattr__(self, "tolerance", amount("tolerance", self.tolerance, "1e-3"))
            if self.metric:
                raise OxinbError("Give a tolerance or a metric, not both: each decides the verdict by itself.")

    @classmethod
    def of(
        cls,
        model: Model,
        tolerance: float | None = None,
        metric: Metric | None = None,
        carry: Mapping[str, str] | None = None,
    ) -> "Judge":
        return cls(Precision.of(graph_of(model), carry), tolerance, metric=metric)

    def metric_for(self, name: str) -> Metric | None:
        """Return the metric, if it decides the verdict on this output."""
        return self.metric if self.metric and name not in self.metric.exempt else None

    def limit(self, type: str, noise_tolerance: float = math.nan, name: str = "") -> float:
        """Return the largest error that passes. A value without a `name` is allowed the model's coarsest arithmetic."""
        if "float" in type and self.tolerance is not None:
            return self.tolerance
        return float(np.fmax(self._default_tolerance(type, name), noise_tolerance))

    def output(self, name: str, reference: Any, value: Any, noise: Noise | None = None) -> Judgement:
        """Judge one value against its reference. An error past the default tolerance is held against the `noise`."""
        kind = without_reference(reference).type
        default = self._default_tolerance(kind, name)
        in_float16 = kind == "float16" or self.precision[name] in ("float16", HALVED)
        finest = _SMALLEST_FLOAT16 / default if default and in_float16 else 0
        rounded = bool(noise and "int" in kind and is_rounded(noise.graph, name))
        found, explained = difference(reference, value, finest=finest, rounded=rounded), math.nan
        if self.steps is not None and found.mismatches and "int" in kind:
            finding = f"{found.finding}, by {found.max_abs:g} at most"
            return Judgement(replace(found, error=found.max_abs, finding=finding), float(self.steps))
        if noise and not self.metric_for(name) and default < found.error < math.inf:
            if rounded and found.max_abs == 1 and kind in _NARROW_INTEGERS and _is_scattered(reference != value):
                explained = found.error
            else:
                beyond = partial(excess, reference, value, tolerance=default or np.finfo(float).tiny, finest=finest)
                if pairs := noise.of(name, lambda some: beyond(some) <= 1):
                    explained = found.error / beyond(pairs)
        return Judgement(found, self.limit(kind, explained, name), explained)

    def outputs(self, expected: Outputs, actual: Outputs, noise: Noise | None = None) -> dict[str, Judgement]:
        """Judge each output that both sides have."""
        return {
            name: self.output(name, expected[name], value, noise) for name, value in actual.items() if name in expected
        }

    def wrong(self, expected: Outputs, actual: Outputs, noise: Noise | None = None) -> dict[str, Judgement]:
        """Return the judgements of the outputs that fail."""
        judgements = self.outputs(expected, actual, noise)
        return {name: judgement for name, judgement in judgements.items() if judgement.passed is False}

    def table(self, errors: pd.DataFrame) -> pd.DataFrame:
        """Set `tolerance` and `passed` from `output`, `type` and `error`, and any `noise_tolerance` or `score`."""
        noise, names = errors.get("noise_tolerance", itertools.repeat(math.nan)), errors["output"]
        limits = list(map(self.limit, errors["type"], noise, names))
        passed = list(map(_passed, errors["error"], limits))
        if self.metric:
            passed = [
                metric.passed(score) if own is not None and (metric := self.metric_for(name)) else own
                for own, name, score in zip(passed, names, errors["score"], strict=True)
            ]
        return errors.assign(
            tolerance=pd.Series(limits, errors.index, float),
            passed=pd.Series(passed, errors.index, object if None in passed else bool),
        )

    def _default_tolerance(self, type: str, name: str) -> float:
        if "float" not in type:
            return 0.0
        return max(TOLERANCES.get(type, _EIGHT_BIT_FLOATS), TOLERANCES[self.precision[name]])


def _is_scattered(off: Any) -> bool:
    """Whether the elements that are `off` by one are spread as rounding would leave them.

    Rounding against truncating moves about half of the values, and never all of a channel.
    """
    off = np.asarray(off)
    slices = (
        off.mean(axes) for axes in slicings(off.shape) if math.prod(off.shape[at] for at in axes) >= _CHANNEL_SIZE
    )
    return bool(off.mean() <= 2 / 3) and all(shares.max() <= 0.9 for shares in slices)


def why_untested(found: Difference, feeds: Feeds) -> Untested | None:
    """Return the reason why this agreement proves nothing, if there is one."""
    if found.error == math.inf:
        return None
    if not found.elements:
        return Untested.EMPTY
    halves = ((name, value) for name, value in feeds.items() if getattr(value, "dtype", None) == np.float16)
    if any((np.isposinf(value) if is_mask(name) else np.isinf(value)).any() for name, value in halves):
        return Untested.INFINITE_INPUT
    return Untested.NOT_FINITE if found.nan + found.inf == found.elements else None


def random_outputs(graph: ModelGraph, first: Outputs, again: Outputs) -> list[str]:
    """List the outputs of a random model that differ between two runs on the same inputs. They get no verdict."""
    if not may_be_random(graph):
        return []
    return [name for name, value in first.items() if difference(value, again[name], local=False).error > REPEATABLE]
