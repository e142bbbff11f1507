"""Looks for inputs that fill outputs which are empty on the workload."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice, product

import numpy as np

from oxinb.advice.data_sizes import data_sized, settings_of
from oxinb.execution.judging.difference import without_reference
from oxinb.execution.other_inputs import at_sizes, free_dimensions, resized_shapes
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import UNKNOWN
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import Inputs, shapes_of
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.session import Outputs

_ENOUGH = 32  # elements; on a few, a wrong rewrite can be right by chance
_MOST_ELEMENTS, _FACTORS = 2**24, tuple(4**power for power in range(1, 13))
_LARGE_SETTING, _MOST_MIXES = 64, 64
_LONGEST_RUN, _MOST_SECONDS = 0.2, 10  # the next size can take many times as long


def filling_inputs(
    run: Callable[[Feeds], Outputs], graph: ModelGraph, fed: Inputs, outputs: Outputs
) -> list[tuple[Feeds, Outputs]] | None:
    """For each output, the run that gave it the most elements.

    None where a search would show nothing: the outputs are not finite, or data selects what is kept, as in a detector.
    """
    inferred = graph.without_stale_shapes().declared
    most = {name: 0 for name in outputs if 0 not in (inferred.get(name, UNKNOWN).dims or ())}
    settings = settings_of(graph)
    selected = data_sized(graph, fixed=settings)
    if any(name in selected or without_reference(outputs[name]).elements for name in most):
        return None
    found, begun, was_slow = dict[str, tuple[Feeds, Outputs]](), time.monotonic(), False
    for feeds in _larger_and_varied_inputs(graph, fed, settings) if most else ():
        start = time.monotonic()
        with suppress(RuntimeFailure):
            given = run(feeds)
            fuller = {name: size for name in most if (size := without_reference(given[name]).elements) > most[name]}
            most, found = most | fuller, found | dict.fromkeys(fuller, (feeds, given))
        now = time.monotonic()
        is_slow = now - start > _LONGEST_RUN  # once may be a busy machine
        if min(most.values()) >= _ENOUGH or (is_slow and was_slow) or now - begun > _MOST_SECONDS:
            break
        was_slow = is_slow
    return list({id(each): each for each in found.values()}.values())


def _larger_and_varied_inputs(graph: ModelGraph, fed: Inputs, settings: set[str]) -> Iterator[Feeds]:
    """Yield ever larger sizes, and other values for the inputs `settings`."""
    labels = dict.fromkeys(free_dimensions(graph, fed).values())
    groups = [set(labels), *({label} for label in labels if len(labels) > 1)]
    larger = resized_shapes(graph, fed, ((group, factor, 0) for factor in _FACTORS for group in groups))
    fitting = (each for each in larger if sum(map(math.prod, each.values())) <= _MOST_ELEMENTS)
    yield from _with_other_settings(fed.feeds, settings)
    for feeds in at_sizes(graph, fed, fitting):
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
