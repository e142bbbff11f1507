"""A model's own noise: how far its outputs move when only the rounding changes."""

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

_RUNS, _FEWEST_RUNS, _SECONDS, _SLOW_SECONDS = 8, 3, 20, 2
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
    """Of one model on one set of inputs. It is measured on the CPU, when it is first asked for."""

    def __init__(self, graph: ModelGraph, feeds: Feeds | Spilled) -> None:
        """With feeds that are kept on disk, the measurements are too."""
        self.graph, self._feeds = graph, feeds
        self._pairs: Mapping[str, Pairs] = {}
        self._is_complete = False

    @property
    def feeds(self) -> Feeds:
        return self._feeds.load() if isinstance(self._feeds, Spilled) else self._feeds

    def of(self, name: str, enough: Enough = lambda _: False) -> Pairs:
        """Pairs of the output's values that differ only through rounding. Empty where that cannot be measured.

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
        start, names = time.monotonic(), list(self.graph.outputs)
        with closing(self._jittered_runs()) as runs:
            steady, again = (dict(zip(names, next(runs), strict=True)) for _ in range(2))
            # An output that differs from itself is random, or comes of unwritten memory. That is no rounding.
            pairs = {each: Pairs() for each in names if difference(steady[each], again[each]).error <= REPEATABLE}
            for run in runs:
                for each, value in zip(names, run, strict=True):
                    pairs.get(each, []).append((steady[each], value))
                if time.monotonic() - start > _SLOW_SECONDS and name in pairs and enough(pairs[name]):
                    return pairs
        for each, value in (self._optimised() if is_quantised(self.graph) else {}).items():
            if each in pairs and _is_close(steady[each], value, pairs[each]):
                pairs[each].append((steady[each], value))
        self._is_complete = True
        return pairs

    def _jittered_runs(self) -> Generator[list[Any], None, None]:
        """The first two are without jitter."""
        feeds = self.feeds
        with jittered_session(self.graph) as run:
            yield run(feeds, 0)
            yield run(feeds, 0)
            deadline = time.monotonic() + _SECONDS
            for number in range(_RUNS):
                if number < _FEWEST_RUNS or time.monotonic() < deadline:
                    with suppress(RuntimeFailure):
                        yield run(feeds, 1)

    def _optimised(self) -> Outputs:
        with open_session(Engine.cpu(local_host()), self.graph) as session:
            return session.run(self.feeds)[0]


@contextmanager
def jittered_session(graph: ModelGraph) -> Iterator[Callable[[Feeds, float], list[Any]]]:
    """A way to get the outputs, in their order, with jitter of a given strength."""

    def shaken(part: Part) -> Part:
        own = jittered(part.graph)
        outputs = dict(zip(own.outputs, part.outputs.values(), strict=True))
        return Part(part.name, own, {**part.inputs, STRENGTH: STRENGTH}, outputs)

    engine = replace(Engine.cpu(local_host(), "none"), reuses_buffers=False)
    with open_session(
        engine, graph.with_parts(shaken) if isinstance(graph, StagedGraph) else jittered(graph)
    ) as session:
        yield lambda feeds, strength: [*session.run({**feeds, STRENGTH: np.array(strength, np.float32)})[0].values()]


def is_quantised(graph: ModelGraph) -> bool:
    return any(quantises(node) for each in graphs_in(graph) for node in walk.every_node(each.proto))


def _is_close(first: Any, second: Any, jitter: list[tuple[Any, Any]]) -> bool:
    (one, layout), (other, other_layout) = as_tensor(first), as_tensor(second)
    if layout != other_layout or not one.size or not (is_float(one.dtype) or one.dtype.kind in "iu"):
        return False
    gaps, sizes = _gaps(one, other), _gaps(one, np.zeros(()))
    moved = [_gaps(one, each).max() for each, own in (as_tensor(pair[1]) for pair in jitter) if own == layout]
    most = max(
        _TIMES_THE_JITTER * max(moved, default=0),
        _A_FEW_STEPS * np.ptp(np.nan_to_num(one.astype(float), posinf=0, neginf=0)),
    )
    return bool(gaps.sum() <= _MOST_IN_ALL * sizes.sum() and gaps.max() <= most)


def excess(reference: Any, value: Any, noise: list[tuple[Any, Any]], tolerance: float, finest: float) -> float:
    """The largest error as a share of what the noise, or else the tolerance, allows: up to 1, it is only rounding.

    Single elements are held against the worst noise. That would hide a wrong channel, so each slice's mean is too.
    """
    layout = as_tensor(reference)[1]
    moved = [
        list(zip(*map(tensors_of, pair), strict=True))
        for pair in noise
        if all(as_tensor(each)[1] == layout for each in pair)
    ]
    shares = []
    for at, (wanted, got) in enumerate(zip(tensors_of(reference), tensors_of(value), strict=True)):
        if wanted.size:
            shares += _shares(wanted, _gaps(wanted, got), [each[at] for each in moved], tolerance, finest)
    return max(shares)


def _shares(
    reference: Array, gaps: Array, noise: list[tuple[Array, Array]], tolerance: float, finest: float
) -> list[float]:
    sizes, counted = np.full(reference.shape, 1.0), np.ones(reference.shape, bool)
    if is_float(reference.dtype):
        scale = Scale.of(reference, finest=finest)
        counted = np.abs(reference.astype(np.float64)) < scale.masked
        sizes = _gaps(reference, np.zeros(())) + scale.at(*scale.by_axis)
    else:
        sizes *= value_range(reference)
    all_axes = tuple(range(reference.ndim))

    def views(array: Array) -> list[Array]:
        return [array, *(np.mean(array * counted, axes) for axes in (*slicings(reference.shape), all_axes))]

    worst = views(np.zeros(reference.shape))
    for pair in noise:
        worst = list(map(np.maximum, worst, views(_gaps(*pair))))
    shares = []
    for gap, size, moved in zip(
        *([each.ravel() for each in side] for side in (views(gaps), views(sizes), worst)), strict=True
    ):
        explained, usual = _TIMES_THE_NOISE * _envelope(size, moved), np.median(moved)
        if reference.size >= _STEADY_MEAN * gap.size and usual > _EVERYWHERE * moved.max():
            explained = np.minimum(explained, _TIMES_ITS_OWN * (moved + usual))
        allowed = np.maximum(tolerance * size, explained)
        with np.errstate(all="ignore"):
            shares.append(float((gap / allowed).max(where=gap > 0, initial=0)))
    return shares


def _envelope(sizes: Array, noise: Array) -> Array:
    """For each value the worst noise among those of about its size or less, so that boxes lend none to scores."""
    exponents = np.frexp(sizes)[1]
    classes = exponents - exponents.min()
    worst = np.zeros(classes.max() + 1 + _LARGER_TOO)
    np.maximum.at(worst, classes, noise)
    envelope: Array = np.maximum.accumulate(worst)[classes + _LARGER_TOO]
    return envelope


@np.errstate(all="ignore")
def _gaps(first: Array, second: Array) -> Array:
    return np.asarray(np.nan_to_num(np.abs(first.astype(np.float64) - second.astype(np.float64)), nan=0, posinf=0))
