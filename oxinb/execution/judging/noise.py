"""Measures a model's own noise: how far its outputs move when only the rounding changes."""

import time
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from oxinb.errors import OxinbError
from oxinb.execution.judging.difference import as_tensor, difference, tensors_of, value_range
from oxinb.execution.judging.scale import Scale, slicings
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.operators import quantises
from oxinb.graph.staged import Part, StagedGraph, graphs_in
from oxinb.graph.values import Array, is_float
from oxinb.model.inputs.given import Feeds
from oxinb.model.spill import Spilled
from oxinb.rewrites.jitter import STRENGTH, jittered
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.host import local_host
from oxinb.runtime.session import Outputs
from oxinb.runtime.staged_session import open_session

_RUNS, _FEWEST_RUNS = 8, 3
_SECONDS = 20  # after this long, no run beyond the fewest is started
_SLOW_SECONDS = 2  # after this long, runs stop once they explain the error
REPEATABLE = 1e-4  # two runs whose threads add up in another order differ by less than this
_TIMES_THE_NOISE = 3
# Where noise is in every slice, and each mean is over enough elements, a slice is held to its own.
_EVERYWHERE, _STEADY_MEAN, _TIMES_ITS_OWN = 0.05, 16, 1.5
_LARGER_TOO = 3  # the noise of values up to this many powers of two larger counts as a value's own
# What optimising may change: of all values together, and of one. More is a fault of the CPU's, not noise.
_MOST_IN_ALL, _TIMES_THE_JITTER, _A_FEW_STEPS = 0.1, 5, 0.01


Pairs = list[tuple[Any, Any]]
Enough = Callable[[Pairs], bool]


class Noise:
    """The noise of one model on one set of inputs. It is measured on the CPU, when it is first asked for.

    Where the feeds are kept on disk, the measurements are too.
    """

    def __init__(self, graph: ModelGraph, feeds: Feeds | Spilled) -> None:
        self.graph, self._feeds = graph, feeds
        self._pairs: Mapping[str, Pairs] = {}
        self._is_complete = False

    @property
    def feeds(self) -> Feeds:
        return self._feeds.load() if isinstance(self._feeds, Spilled) else self._feeds

    def of(self, name: str, enough: Enough = lambda _: False) -> Pairs:
        """Return pairs of the output's values that differ only through rounding. Empty if that cannot be measured.

        A slow model is run only until there are `enough`.
        """
        if not (self._is_complete or (name in self._pairs and enough(list(self._pairs[name])))):
            try:
                pairs = self._measure(name, enough)
            except OxinbError:
                pairs, self._is_complete = {}, True
            self._pairs = Spilled(pairs) if isinstance(self._feeds, Spilled) else pairs
        return list(self._pairs.get(name, ()))

    def _measure(self, name: str, enough: Enough) -> dict[str, Pairs]:
        """Measure the pairs of every output, stopping early for a slow model if those of `name` are `enough`."""
        start, names = time.monotonic(), list(self.graph.outputs)
        with closing(self._jittered_runs()) as runs:
            steady, again = (dict(zip(names, next(runs), strict=True)) for _ in range(2))
            # An output that differs from itself is random, or reads unwritten memory. That is no rounding.
            pairs = {
                output: Pairs() for output in names if difference(steady[output], again[output]).error <= REPEATABLE
            }
            for run in runs:
                for output, value in zip(names, run, strict=True):
                    pairs.get(output, []).append((steady[output], value))
                if time.monotonic() - start > _SLOW_SECONDS and name in pairs and enough(pairs[name]):
                    return pairs
        for output, value in (self._optimised_outputs() if is_quantised(self.graph) else {}).items():
            if output in pairs and _is_only_rounding(steady[output], value, pairs[output]):
                pairs[output].append((steady[output], value))
        self._is_complete = True
        return pairs

    def _jittered_runs(self) -> Generator[list[Any], None, None]:
        """Yield the outputs of two runs without jitter, and then of several with it."""
        feeds = self.feeds
        with jittered_session(self.graph) as run:
            yield run(feeds, 0)
            yield run(feeds, 0)
            deadline = time.monotonic() + _SECONDS
            for number in range(_RUNS):
                if number < _FEWEST_RUNS or time.monotonic() < deadline:
                    with suppress(RuntimeFailure):
                        yield run(feeds, 1)

    def _optimised_outputs(self) -> Outputs:
        with open_session(Engine.cpu(local_host()), self.graph) as session:
            return session.run(self.feeds)[0]


@contextmanager
def jittered_session(graph: ModelGraph) -> Iterator[Callable[[Feeds, float], list[Any]]]:
    """Yield a function that runs the model with jitter of a given strength, and lists its outputs."""

    def jittered_part(part: Part) -> Part:
        own = jittered(part.graph)
        outputs = dict(zip(own.outputs, part.outputs.values(), strict=True))
        return Part(part.name, own, {**part.inputs, STRENGTH: STRENGTH}, outputs)

    engine = replace(Engine.cpu(local_host(), "none"), reuses_buffers=False)
    with_jitter = graph.with_parts(jittered_part) if isinstance(graph, StagedGraph) else jittered(graph)
    with open_session(engine, with_jitter) as session:
        yield lambda feeds, strength: [*session.run({**feeds, STRENGTH: np.array(strength, np.float32)})[0].values()]


def is_quantised(graph: ModelGraph) -> bool:
    """Whether any node rounds what the model computes to a few bits."""
    return any(quantises(node) for part in graphs_in(graph) for node in walk.every_node(part.proto))


def _is_only_rounding(first: Any, second: Any, jitter: list[tuple[Any, Any]]) -> bool:
    """Whether the optimised value, `second`, is near enough to the unoptimised one to count as noise."""
    (one, layout), (other, other_layout) = as_tensor(first), as_tensor(second)
    if layout != other_layout or not one.size or not (is_float(one.dtype) or one.dtype.kind in "iu"):
        return False
    gaps, sizes = _gaps(one, other), _gaps(one, np.zeros(()))
    moved = [_gaps(one, value).max() for value, own in (as_tensor(pair[1]) for pair in jitter) if own == layout]
    most = max(
        _TIMES_THE_JITTER * max(moved, default=0),
        _A_FEW_STEPS * np.ptp(np.nan_to_num(one.astype(float), posinf=0, neginf=0)),
    )
    return bool(gaps.sum() <= _MOST_IN_ALL * sizes.sum() and gaps.max() <= most)


def excess(reference: Any, value: Any, noise: list[tuple[Any, Any]], tolerance: float, finest: float) -> float:
    """Return the largest error as a share of what noise or tolerance allows. Up to 1, it is only rounding.

    Single elements are held against the worst noise. That would hide a wrong channel, so each slice's mean is too.
    """
    layout = as_tensor(reference)[1]
    moved = [
        list(zip(*map(tensors_of, pair), strict=True))
        for pair in noise
        if all(as_tensor(value)[1] == layout for value in pair)
    ]
    shares = []
    for at, (wanted, got) in enumerate(zip(tensors_of(reference), tensors_of(value), strict=True)):
        if wanted.size:
            shares += _error_shares(wanted, _gaps(wanted, got), [pair[at] for pair in moved], tolerance, finest)
    return max(shares)


def _error_shares(
    reference: Array, gaps: Array, noise: list[tuple[Array, Array]], tolerance: float, finest: float
) -> list[float]:
    """Return the error as a share of what is allowed: for the elements, each axis's slices, and the whole."""
    sizes, counted = np.full(reference.shape, 1.0), np.ones(reference.shape, bool)
    if is_float(reference.dtype):
        scale = Scale.of(reference, finest=finest)
        counted = np.abs(reference.astype(np.float64)) < scale.masked
        sizes = _gaps(reference, np.zeros(())) + scale.at(*scale.by_axis)
    else:
        sizes *= value_range(reference)
    all_axes = tuple(range(reference.ndim))

    def views(array: Array) -> list[Array]:
        """List the elements, the means of the slices along each axis, and the mean of the whole."""
        return [array, *(np.mean(array * counted, axes) for axes in (*slicings(reference.shape), all_axes))]

    worst = views(np.zeros(reference.shape))
    for pair in noise:
        worst = list(map(np.maximum, worst, views(_gaps(*pair))))
    shares = []
    for gap, size, moved in zip(*(map(np.ravel, side) for side in (views(gaps), views(sizes), worst)), strict=True):
        explained, usual = _TIMES_THE_NOISE * _envelope(size, moved), np.median(moved)
        if reference.size >= _STEADY_MEAN * gap.size and usual > _EVERYWHERE * moved.max():
            explained = np.minimum(explained, _TIMES_ITS_OWN * (moved + usual))
        allowed = np.maximum(tolerance * size, explained)
        with np.errstate(all="ignore"):
            shares.append(float((gap / allowed).max(where=gap > 0, initial=0)))
    return shares


def _envelope(sizes: Array, noise: Array) -> Array:
    """Give each value the worst noise among those of about its size or less, so that boxes lend none to scores."""
    exponents = np.frexp(sizes)[1]
    classes = exponents - exponents.min()
    worst = np.zeros(classes.max() + 1 + _LARGER_TOO)
    np.maximum.at(worst, classes, noise)
    envelope: Array = np.maximum.accumulate(worst)[classes + _LARGER_TOO]
    return envelope


@np.errstate(all="ignore")
def _gaps(first: Array, second: Array) -> Array:
    """Return the absolute differences in float64, with 0 where they are not finite."""
    return np.asarray(np.nan_to_num(np.abs(first.astype(np.float64) - second.astype(np.float64)), nan=0, posinf=0))
