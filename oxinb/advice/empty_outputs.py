"""Searches for inputs that give elements to the outputs which are empty on the workload."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice, product

import numpy as np

from oxinb.advice.data_sizes import setting_inputs, sized_by_data
from oxinb.execution.judging.difference import without_reference
from oxinb.execution.other_inputs import at_sizes, free_dimensions, resized_shapes
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import UNKNOWN
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import Inputs, shapes_of
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.session import Outputs

_ENOUGH_ELEMENTS = 32  # on a few, a wrong rewrite can be right by chance
_MOST_ELEMENTS, _FACTORS = 2**24, tuple(4**power for power in range(1, 13))
_LARGE_SETTING, _MOST_MIXES = 64, 64
_SLOW_RUN_SECONDS, _MOST_SECONDS = 0.2, 10  # the next size can take many times as long


def filling_inputs(
    run: Callable[[Feeds], Outputs], graph: ModelGraph, fed: Inputs, outputs: Outputs
) -> list[tuple[Feeds, Outputs]] | None:
    """Try larger sizes and other settings, and return for each output the run that gave it most elements.

    None where a search would show nothing: the outputs are not finite, or data selects what is kept, as in a detector.
    """
    inferred = graph.without_stale_shapes().declared
    most_elements = {name: 0 for name in outputs if 0 not in (inferred.get(name, UNKNOWN).dims or ())}
    settings = setting_inputs(graph)
    selected = sized_by_data(graph, fixed=settings)
    if any(name in selected or without_reference(outputs[name]).elements for name in most_elements):
        return None
    fullest_runs, search_start, was_slow = dict[str, tuple[Feeds, Outputs]](), time.monotonic(), False
    for feeds in _larger_and_varied_inputs(graph, fed, settings) if most_elements else ():
        start = time.monotonic()
        with suppress(RuntimeFailure):
            new_outputs = run(feeds)
            fuller = {
                name: size
                for name in most_elements
                if (size := without_reference(new_outputs[name]).elements) > most_elements[name]
            }
            most_elements, fullest_runs = (
                most_elements | fuller,
                fullest_runs | dict.fromkeys(fuller, (feeds, new_outputs)),
            )
        now = time.monotonic()
        is_slow = now - start > _SLOW_RUN_SECONDS  # once may be a busy machine
        if (
            min(most_elements.values()) >= _ENOUGH_ELEMENTS
            or (is_slow and was_slow)
            or now - search_start > _MOST_SECONDS
        ):
            break
        was_slow = is_slow
    return list({id(pair): pair for pair in fullest_runs.values()}.values())


def _larger_and_varied_inputs(graph: ModelGraph, fed: Inputs, settings: set[str]) -> Iterator[Feeds]:
    """Yield ever larger sizes, and other values for the inputs `settings`."""
    labels = dict.fromkeys(free_dimensions(graph, fed).values())
    groups = [set(labels), *({label} for label in labels if len(labels) > 1)]
    larger = resized_shapes(graph, fed, ((group, factor, 0) for factor in _FACTORS for group in groups))
    fitting = (shapes for shapes in larger if sum(map(math.prod, shapes.values())) <= _MOST_ELEMENTS)
    yield from _with_other_settings(fed.feeds, settings)
    for feeds in at_sizes(graph, fed, fitting):
        yield feeds
        yield from _with_other_settings(feeds, settings)


def _with_other_settings(feeds: Feeds, settings: set[str]) -> Iterator[Feeds]:
    """Yield the feeds with each setting large, 0, 1 or -1: first one setting at a time, then all together."""
    names = sorted(settings & feeds.keys())
    sizes = [size for shape in shapes_of(feeds).values() for size in shape]
    values = (max([_LARGE_SETTING, *sizes]), 0, 1, -1)
    alone = ({name: value} for name in names for value in values)
    mixes = (dict(zip(names, mix, strict=True)) for mix in product(values, repeat=len(names)))
    for chosen in (*alone, *islice(mixes, _MOST_MIXES if len(names) > 1 else 0)):
        yield feeds | {name: np.full(feeds[name].shape, chosen[name]).astype(feeds[name].dtype) for name in chosen}
