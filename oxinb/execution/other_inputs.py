"""Makes inputs beyond the workload's, to show faults that the workload hides."""

import math
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import product
from typing import Any

import numpy as np

from oxinb.errors import OxinbError
from oxinb.execution.judging.difference import difference
from oxinb.graph.graph import ModelGraph
from oxinb.graph.staged import graphs_in
from oxinb.graph.values import Shape, is_float
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import InputRequest, Inputs, shapes_of
from oxinb.model.inputs.roles import BATCH, CHANNELS
from oxinb.model.inputs.sizes import Guess, dimension_labels
from oxinb.model.inputs.special_values import special_value
from oxinb.model.inputs.state import state_of
from oxinb.model.inputs.usage import Usage
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, WorkerLost
from oxinb.runtime.session import Outputs
from oxinb.runtime.staged_session import open_session
from oxinb.wording import listing, shorten

MOST_GROWTH = 4e9  # bytes; a made-up input can be a shape, and ask for any amount
Resizing = tuple[Collection[str], int, int]  # the dimensions that change, a factor, and what is then added
_STRIDES = (1, 2, 4, 8, 16, 32)  # a size deep in a model changes only when the input's grows by a whole stride
_MOST_SINGLE_AXES = 6  # axes that are resized by themselves
_FACTORS = (1, 3, 10, 30, 100, 0.1, 1000)
_MOST_SETTING_ELEMENTS = 8  # an input with no more floats than this may be a scale, such as that of a model's noise
_REPEAT_TOLERANCE = 1e-3  # between two sessions that count as giving the same
_MOST_ELEMENTS = 2**22


def free_dimensions(graph: ModelGraph, fed: Inputs) -> dict[tuple[str, int], str]:
    """Label each dynamic axis, by input and position, that does not follow from the model's state."""
    free = _free_shapes(graph, fed)
    return {at: label for at, label in dimension_labels(graph.inputs).items() if at[0] in free}


def larger(graph: ModelGraph, fed: Inputs, *, every_stride: bool = True) -> Iterator[Feeds]:
    """Yield inputs of other sizes, the nearest first: a larger batch, each axis by itself, then longer sides."""
    batch, sides = _batch_and_sides(graph, fed)
    alone = list(dict.fromkeys(free_dimensions(graph, fed).values()))[:_MOST_SINGLE_AXES]
    steps: list[Resizing] = [(batch, 1, 1), *(({label}, 1, 1) for label in alone)]
    steps += [(sides, 1, more) for more in (_STRIDES if every_stride else _STRIDES[:1])]
    steps += [(sides, 2, 0), (batch | sides, 1, 1), *(({label}, 2, 0) for label in alone), (alone, 2, 0)]
    return at_sizes(graph, fed, resized_shapes(graph, fed, steps))


def longer(graph: ModelGraph, fed: Inputs, most: float) -> Iterator[Feeds]:
    """Yield inputs with 4 to `most` times the elements, the longest first. Even a batch may be summed over."""
    (batch, sides), before = _batch_and_sides(graph, fed), _free_shapes(graph, fed)
    steps = [(batch | sides, 16, 0), (batch | sides, 4, 0), (sides, 16, 0), (sides, 4, 0), (sides, 2, 0), (batch, 4, 0)]

    def fits(shapes: dict[str, Shape]) -> bool:
        growth = max(math.prod(shapes[name]) / max(math.prod(shape), 1) for name, shape in before.items())
        return 4 <= growth <= most and sum(map(math.prod, shapes.values())) <= _MOST_ELEMENTS

    return at_sizes(graph, fed, filter(fits, resized_shapes(graph, fed, steps)))


def smallest(graph: ModelGraph, fed: Inputs) -> Iterator[Feeds]:
    """Yield the inputs with every dynamic size at 1, unless they are so already."""
    return at_sizes(graph, fed, resized_shapes(graph, fed, [(free_dimensions(graph, fed).values(), 0, 1)]))


def resized_shapes(graph: ModelGraph, fed: Inputs, steps: Iterable[Resizing]) -> Iterator[dict[str, Shape]]:
    """Yield the shapes after each of `steps`, without repeats."""
    seen, labels = [free := _free_shapes(graph, fed)], free_dimensions(graph, fed)
    for changed, factor, more in steps:
        shapes = {
            name: tuple(
                max(size, 1) * factor + more if labels.get((name, axis)) in changed else size
                for axis, size in enumerate(shape)
            )
            for name, shape in free.items()
        }
        if shapes not in seen:
            seen.append(shapes)
            yield shapes


def at_sizes(graph: ModelGraph, fed: Inputs, sizes: Iterable[dict[str, Shape]]) -> Iterator[Feeds]:
    """Yield inputs of these shapes. Those that keep their shape keep their values."""
    for shapes in sizes:
        same = {name: value for name, value in fed.feeds.items() if shapes.get(name) == fed.shapes.get(name)}
        with suppress(OxinbError):
            yield InputRequest(graph, same, shapes).make(0).feeds


def changed_sizes(before: Feeds, feeds: Feeds) -> str:
    """Name the inputs whose shapes differ, as the end of a sentence."""
    changed = shapes_of(feeds).items() - shapes_of(before).items()
    return " at " + listing((f"'{shorten(name, 40)}' {list(shape)}" for name, shape in sorted(changed)), most=3)


def is_well_defined(engine: Engine, graph: ModelGraph, feeds: Feeds, outputs: Outputs) -> bool:
    """Whether a new session gives these outputs again.

    At sizes that do not go together, some of the CPU's kernels read beyond their inputs and do not fail. The runtime's
    own operators may not check sizes against a weight that they have packed, so those also run without packing.
    """
    try:
        with open_session(engine, graph) as session:
            again = session.run(feeds)[0]
        if any(node.domain for part in graphs_in(graph) for node in part.nodes):
            unpacked = {**engine.provider.config, "session.disable_prepacking": "1"}
            with open_session(engine.with_options(config=unpacked), graph) as session:
                session.run(feeds)
    except (RuntimeFailure, WorkerLost):
        return False
    return not any(difference(value, again[name]).error > _REPEAT_TOLERANCE for name, value in outputs.items())


def data_inputs(graph: ModelGraph, fed: Inputs) -> list[str]:
    """List the inputs that may hold any values, unlike masks, positions, lengths and switches."""
    sizes, state = InputRequest(graph, {}, fed.shapes).sizes(), state_of(graph)

    def is_data(name: str, value: Any) -> bool:
        if not isinstance(value, np.ndarray):
            return True
        if is_float(value.dtype) and (value.size > _MOST_SETTING_ELEMENTS or name in state.carry):
            return bool(value.size)
        return bool(value.size) and name not in state.filled and special_value(graph, name, sizes) is None

    return [name for name, value in fed.feeds.items() if is_data(name, value)]


def other_values(graph: ModelGraph, fed: Inputs, data: Collection[str]) -> Iterator[tuple[float, Feeds]]:
    """Yield inputs with new `data` of the same sizes, ever further from the usual range, each with its factor."""
    request = InputRequest(graph, {name: value for name, value in fed.feeds.items() if name not in data}, fed.shapes)
    for seed, (factor, sign) in enumerate(product(_FACTORS, (0, 1, -1, 0, 0, 0)), 1000):
        feeds, random = request.make(seed, Guess(style=seed % 2)).feeds, np.random.default_rng(seed)
        for name in data:
            if not isinstance(value := feeds[name], np.ndarray):
                continue
            is_amount = value.dtype.kind == "i" and value.itemsize > 1 and not Usage(graph).index_limit(name)
            if is_float(value.dtype) or (is_amount and factor > 1):
                normal = random.standard_normal(value.shape, np.float32) * np.float32(factor)
                feeds[name] = np.asarray(sign * np.abs(normal) if sign else normal).astype(value.dtype)
        yield factor, feeds


def _batch_and_sides(graph: ModelGraph, fed: Inputs) -> tuple[set[str], set[str]]:
    """Return the labels of the batch's axes, and of all other axes whose size the weights do not fix."""
    labels = free_dimensions(graph, fed)
    batch, fixed = ({label for at, label in labels.items() if fed.sizes.roles.get(at) == r} for r in (BATCH, CHANNELS))
    return batch, set(labels.values()) - batch - fixed


def _free_shapes(graph: ModelGraph, fed: Inputs) -> dict[str, Shape]:
    """Return the shapes of the inputs that do not follow from the model's state."""
    following = state_of(graph).filled  # a mask that does not fit its cache can crash the CPU
    return {name: shape for name, shape in fed.shapes.items() if name not in following}
