"""The one judge: tolerances, and the verdicts that they give."""

import itertools
import math
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

import numpy as np
import pandas as pd

from oxinb.arguments import amount
from oxinb.errors import OxinbError
from oxinb.execution.judging.difference import Difference, difference, unreferenced
from oxinb.execution.judging.metric import Metric
from oxinb.execution.judging.noise import Noise, excess
from oxinb.execution.judging.scale import slicings
from oxinb.graph.graph import ModelGraph
from oxinb.graph.staged import graphs_in
from oxinb.graph.tracing import is_rounded, may_be_random
from oxinb.graph.values import type_name, value_types
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.roles import is_mask
from oxinb.model.model import Model, graph_of
from oxinb.rewrites.opsets.inlining import inlined
from oxinb.rewrites.rule import CannotFix
from oxinb.runtime.session import Outputs

_TOLERANCES = {"float64": 1e-6, "float32": 1e-3, "float16": 2e-2, "bfloat16": 1e-1}
_SAVED_TOLERANCES = _TOLERANCES | {"quantised": 1e-1}  # version 1 had one figure for every quantised model
_EIGHT_BIT_FLOATS = 0.25
MEASURE = 2  # counts changes to how errors are measured. A saved result keeps the figures of its own.
OLD_MEASURE = (
    "An older oxinb measured this against each output's mean magnitude, which a mask or large values can make too "
    "lenient, and took the reference to be right. Run it again for today's verdict."
)
_SMALLEST_FLOAT16 = float(np.finfo(np.float16).smallest_normal)  # adapters may flush what is smaller to zero
_NARROW_INTEGERS = ("int8", "uint8", "int16", "uint16")
_A_CHANNEL = 256  # elements, at least
CONVERTED = 5e-2  # the least tolerance for float16 against float32, which also rounds every weight
_REPEATABLE = 1e-4  # a reference whose threads add up in another order stays below this


class Untested(StrEnum):
    """Why a value has no verdict, as the column `finding` has it. Saved results hold these words."""

    FELL_BACK = "not tested: fell back to the CPU"
    COULD_NOT_RUN = "not tested: could not run"
    NO_REFERENCE = "no reference"
    ONLY_PROVIDER = "nothing to compare with"
    EMPTY = "empty"
    NOT_FINITE = "not tested: it is all NaN or Inf on both sides"
    INFINITE_INPUT = "not tested: an input is beyond float16's range, and became Inf"
    RANDOM = "random: the reference differs from itself"
    RANDOM_NODE = "random: every provider is given the reference's values"


@dataclass(frozen=True)
class Judgement:
    """`noise_tolerance` is the error that rounding alone explains, where that was looked into."""

    found: Difference
    tolerance: float
    noise_tolerance: float = math.nan

    @property
    def error(self) -> float:
        return self.found.error

    @property
    def passed(self) -> bool | None:
        return _passed(self.error, self.tolerance)

    @property
    def description(self) -> str:
        return self.found.finding or f"error {self.error:.2g}, tolerance {self.tolerance:.2g}"


def _passed(error: float, tolerance: float) -> bool | None:
    return None if math.isnan(error) else error <= tolerance


@dataclass(frozen=True)
class Judge:
    """For a model of this `precision`. The user's `tolerance` replaces the defaults for floats.

    least: raises those defaults.  steps: by how much integers may differ; without it they must be equal.
    metric: decides in place of the tolerances, where there is one.
    """

    precision: str
    tolerance: float | None = None
    least: float = 0
    steps: int | None = None
    metric: Metric | None = None

    def __post_init__(self) -> None:
        if self.tolerance is not None:
            object.__setattr__(self, "tolerance", amount("tolerance", self.tolerance, "1e-3"))
            if self.metric:
                raise OxinbError("Give a tolerance or a metric, not both: each decides the verdict by itself.")

    @classmethod
    def of(cls, model: Model, tolerance: float | None = None, metric: Metric | None = None) -> "Judge":
        return cls(precision_of(*graphs_in(graph_of(model))), tolerance, metric=metric)

    def limit(self, type: str, noise_tolerance: float = math.nan) -> float:
        if "float" in type and self.tolerance is not None:
            return self.tolerance
        return float(np.fmax(self._default(type), noise_tolerance))

    def output(self, name: str, reference: Any, value: Any, noise: Noise | None = None) -> Judgement:
        """An error beyond the default tolerance is held against the `noise` of the reference's model and inputs."""
        kind = unreferenced(reference).type
        default, in_float16 = self._default(kind), "float16" in (kind, self.precision)
        finest = _SMALLEST_FLOAT16 / default if default and in_float16 else 0
        rounded = bool(noise and "int" in kind and is_rounded(noise.graph, name))
        found, explained = difference(reference, value, finest=finest, rounded=rounded), math.nan
        if self.steps is not None and found.mismatches and "int" in kind:
            finding = f"{found.finding}, by {found.max_abs:g} at most"
            return Judgement(replace(found, error=found.max_abs, finding=finding), float(self.steps))
        if noise and not self.metric and default < found.error < math.inf:
            if rounded and found.max_abs == 1 and kind in _NARROW_INTEGERS and _is_scattered(reference != value):
                explained = found.error
            elif pairs := noise.of(name):
                explained = found.error / excess(reference, value, pairs, default or np.finfo(float).tiny, finest)
        return Judgement(found, self.limit(kind, explained), explained)

    def outputs(self, expected: Outputs, actual: Outputs, noise: Noise | None = None) -> dict[str, Judgement]:
        """Of the outputs that both have."""
        return {
            name: self.output(name, expected[name], each, noise) for name, each in actual.items() if name in expected
        }

    def wrong(self, expected: Outputs, actual: Outputs, noise: Noise | None = None) -> dict[str, Judgement]:
        return {name: each for name, each in self.outputs(expected, actual, noise).items() if each.passed is False}

    def table(self, errors: pd.DataFrame) -> pd.DataFrame:
        """Sets `tolerance` and `passed` from the columns `type` and `error`, and any `noise_tolerance` or `score`."""
        limits = list(map(self.limit, errors["type"], errors.get("noise_tolerance", itertools.repeat(math.nan))))
        passed = list(map(_passed, errors["error"], limits))
        if self.metric:
            passed = [
                None if own is None else self.metric.passed(each)
                for own, each in zip(passed, errors["score"], strict=True)
            ]
        return errors.assign(
            tolerance=pd.Series(limits, errors.index, float),
            passed=pd.Series(passed, errors.index, object if None in passed else bool),
        )

    def _default(self, type: str) -> float:
        if "float" not in type:
            return 0.0
        return max(_TOLERANCES.get(type, _EIGHT_BIT_FLOATS), _SAVED_TOLERANCES[self.precision], self.least)


def _is_scattered(off: Any) -> bool:
    """Rounding against truncating moves half of the values, and not all of a channel."""
    off = np.asarray(off)
    slices = (off.mean(axes) for axes in slicings(off.shape) if math.prod(off.shape[at] for at in axes) >= _A_CHANNEL)
    return bool(off.mean() <= 2 / 3) and all(each.max() <= 0.9 for each in slices)


def why_untested(found: Difference, feeds: Feeds) -> Untested | None:
    """Why it means nothing that a value equals its reference, if that is so."""
    if found.error == math.inf:
        return None
    if not found.elements:
        return Untested.EMPTY
    halves = ((name, each) for name, each in feeds.items() if getattr(each, "dtype", None) == np.float16)
    if any((np.isposinf(each) if is_mask(name) else np.isinf(each)).any() for name, each in halves):
        return Untested.INFINITE_INPUT
    return Untested.NOT_FINITE if found.nan + found.inf == found.elements else None


def random_outputs(graph: ModelGraph, first: Outputs, again: Outputs) -> list[str]:
    """Those in which two runs on the same inputs differ, because the model means them to. They can have no verdict."""
    if not may_be_random(graph):
        return []
    return [name for name, value in first.items() if difference(value, again[name], local=False).error > _REPEATABLE]


def precision_of(*graphs: ModelGraph) -> str:
    """The coarsest type of float in the model: a float32 output is only as exact as the float16 before it."""
    return max(
        sorted({"float64", *itertools.chain(*map(_types_in, graphs))} & _TOLERANCES.keys()), key=_TOLERANCES.__getitem__
    )


def _types_in(graph: ModelGraph) -> set[str]:
    with suppress(CannotFix):
        graph = inlined(graph)
    elements = {each.element for scope in graph.scopes.values() for each in value_types(scope).values()}
    elements.update(tensor.data_type for tensor in graph.stored.values())
    elements.update(each.i for node in graph.nodes for each in node.attribute if each.name in ("to", "dtype"))
    return set(map(type_name, elements))
