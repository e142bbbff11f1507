"""Inputs beside the workload's, on which a rewrite that assumed too much goes wrong."""

import math
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice, product

import numpy as np

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Shape
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import InputRequest, Inputs, shapes_of
from oxinb.model.inputs.sizes import dimension_labels
from oxinb.model.inputs.state import state_of

_Step = tuple[set[str], int, int]  # the dimensions that change, a factor, and what is then added
_MOST_ELEMENTS, _FACTORS = 2**24, tuple(4**power for power in range(1, 13))
_LARGE_SETTING, _MOST_MIXES = 64, 64


def resized(graph: ModelGraph, fed: Inputs) -> Iterator[Feeds]:
    """Every dynamic size doubled, and 1; then each larger by itself."""
    labels = dict.fromkeys(_labels(graph, fed).values())
    alone = (({label}, *step) for step in ((1, 1), (2, 0)) for label in labels)
    return _at_sizes(graph, fed, _shapes(graph, fed, [(set(labels), 2, 0), (set(labels), 0, 1), *alone]))


def far_and_wide(graph: ModelGraph, fed: Inputs, settings: set[str]) -> Iterator[Feeds]:
    """For outputs that are empty so far: ever larger sizes, and other values for the inputs `settings`."""
    labels = dict.fromkeys(_labels(graph, fed).values())
    groups = [set(labels), *({label} for label in labels if len(labels) > 1)]
    larger = _shapes(graph, fed, ((group, factor, 0) for factor in _FACTORS for group in groups))
    fitting = (each for each in larger if sum(map(math.prod, each.values())) <= _MOST_ELEMENTS)
    yield from _with_other_settings(fed.feeds, settings)
    for feeds in _at_sizes(graph, fed, fitting):
        yield feeds
        yield from _with_other_settings(feeds, settings)


def _with_other_settings(feeds: Feeds, settings: set[str]) -> Iterator[Feeds]:
    names = sorted(settings & feeds.keys())
    sizes = [size for shape in shapes_of(feeds).values() for size in shape]
    values = (max([_LARGE_SETTING, *sizes]), 0, 1, -1)
    alone = ({name: value} for name in names for value in values)
    mixes = (dict(zip(names, each, strict=True)) for each in product(values, repeat=len(names)))
    for own in (*alone, *islice(mixes, _MOST_MIXES * (len(names) > 1))):
        yield feeds | {name: np.full(feeds[name].shape, own[name]).astype(feeds[name].dtype) for name in own}


def _free(graph: ModelGraph, fed: Inputs) -> dict[str, Shape]:
    following = state_of(graph).filled  # a mask that does not fit its cache can crash the CPU
    return {name: shape for name, shape in fed.shapes.items() if name not in following}


def _labels(graph: ModelGraph, fed: Inputs) -> dict[tuple[str, int], str]:
    free = _free(graph, fed)
    return {at: label for at, label in dimension_labels(graph.inputs).items() if at[0] in free}


def _shapes(graph: ModelGraph, fed: Inputs, steps: Iterable[_Step]) -> Iterator[dict[str, Shape]]:
    free, labels = _free(graph, fed), _labels(graph, fed)
    for changed, factor, more in steps:
        shapes = {
            name: tuple(
                max(size, 1) * factor + more if labels.get((name, axis)) in changed else size
                for axis, size in enumerate(shape)
            )
            for name, shape in free.items()
        }
        if shapes != free:
            yield shapes


def _at_sizes(graph: ModelGraph, fed: Inputs, sizes: Iterable[dict[str, Shape]]) -> Iterator[Feeds]:
    for shapes in sizes:
        same = {name: value for name, value in fed.feeds.items() if shapes.get(name) == fed.shapes.get(name)}
        with suppress(OxinbError):
            yield InputRequest(graph, same, shapes).make(0).feeds
