"""Inputs for which random values make no sense: masks, states, positions, lengths, switches and scales."""

import math
from collections.abc import Mapping
from difflib import SequenceMatcher
from typing import Any

import numpy as np

from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Shape, ValueType
from oxinb.model.inputs.decoder import decoder_of
from oxinb.model.inputs.roles import CACHE, LENGTH, LENGTHS, SAMPLES, is_mask, says
from oxinb.model.inputs.sizes import Sizes
from oxinb.model.inputs.usage import RECURRENT, Usage

SpecialValue = tuple[Any, str] | None  # a value that broadcasts to the input's shape, and its description

RATE = r"^sr$|sampl\w*_?rate"
_MOST_SETTINGS = 8


def special_value(graph: ModelGraph, name: str, sizes: Sizes) -> SpecialValue:
    shape, kind = sizes.shapes[name], graph.inputs[name].name
    if is_mask(name):
        return 1, "ones (a mask)"
    if says(name, r"token_type|segment") and "int" in kind:
        return 0, "zeros (segment ids)"
    if "bool" in kind:
        cached = bool(sizes.cached)
        return (cached, f"{cached} (whether there is a cache)") if says(name, CACHE) and len(shape) < 2 else None
    if len(graph.inputs) == 1:
        return None  # the only input is the data, whatever it is called
    if says(name, r"(size|shape|hw)s?$") and shape[-1:] == (2,) and (image := _image_size(sizes)):
        return image, f"{image} (the image's size)"
    return _whole_numbers(graph, name, sizes) if "int" in kind else _floats(graph, name, sizes)


def positions_by_mask(name: str, declared: ValueType, shape: Shape, given: Mapping[str, Any]) -> SpecialValue:
    """Where the user's prompts are padded on the left, as for generation, their first real token is at 0."""
    mask = given.get("attention_mask")
    if name != "position_ids" or mask is None or mask.ndim != 2 or len(shape) != 2 or mask[:, :1].all():
        return None
    positions = (mask.cumsum(1) - 1).clip(0)[:, -shape[1] :].astype(declared.name)
    return (positions, "counting the mask's ones (positions)") if positions.shape == shape else None


def _whole_numbers(graph: ModelGraph, name: str, sizes: Sizes) -> SpecialValue:
    shape, usage = sizes.shapes[name], Usage(graph)
    if (decoder := decoder_of(graph)) and name in (decoder.counts, decoder.limit):
        tokens, axis = decoder.new[0]
        total = sizes.cached + sizes.shapes[tokens][axis]
        if name == decoder.counts:
            return total - 1, f"{total - 1} (the last position)"
        return total, f"{total} (the sequence's length)"
    if says(name, r"position|pos_ids") and shape:
        start = sizes.cached
        return np.arange(start, start + shape[-1]), f"counting up from {start} (positions)"
    is_length = math.prod(shape[1:]) == 1 and (says(name, LENGTHS) or usage.is_recurrent(name, 4))
    if is_length and (length := _length(graph, name, sizes)) is not None:
        return length, f"{length} (the sequence's length)"
    if says(name, "logits_to_keep") and math.prod(shape) == 1:
        return 1, "1 (the last position's logits)"
    if graph.inputs[name].elements == 1:
        if (constant := usage.compared_with(name)) is not None:
            return constant, f"{constant} (the constant that it is compared with)"
        if says(name, RATE):
            return 16000, "16000 (a sample rate)"
    return None


def _floats(graph: ModelGraph, name: str, sizes: Sizes) -> SpecialValue:
    shape = sizes.shapes[name]
    size = math.prod(shape)
    if _is_state(graph, name):
        return 0, "zeros (a state)" if size else "empty (a cache)"
    if not 0 < size <= _MOST_SETTINGS:
        return None
    if len(shape) < 2 and (noisy := Usage(graph).noise_scales(name, size)):
        values = [int(index not in noisy) for index in range(size)]
        return np.reshape(values, shape), f"{values} (0 where it scales noise)"
    return (1, "ones (a scale)") if says(name, r"speed|scale_factor|_scale$|temperature") else None


def _is_state(graph: ModelGraph, name: str) -> bool:
    if says(name, r"past_?(key|value|\d|$)|cache"):
        return True

    def fixed(dims: tuple[Any, ...] | None) -> list[int | None]:
        return [dim if isinstance(dim, int) else None for dim in dims or ()]

    own = fixed(graph.inputs[name].dims)
    if says(name, "state") and not says(name, "hidden_states?$"):  # a state comes back, for the next call
        return any(says(output, "state") or fixed(each.dims) == own for output, each in graph.outputs.items())
    return len(own) in (2, 3) and Usage(graph).is_recurrent(name, 5, 6)


def _length(graph: ModelGraph, name: str, sizes: Sizes) -> int | None:
    """That of the input whose name is most like this one's."""
    if says(name, "past"):
        return sizes.cached
    others = [other for other, shape in sizes.shapes.items() if other != name and len(shape) > 1]
    if not others:
        return None
    other = max(others, key=lambda other: SequenceMatcher(a=other, b=name).find_longest_match().size)
    time_first = Usage(graph).is_recurrent(name, 4) and any(
        node.op_type in RECURRENT and position == 0 for node, position in graph.consumers(other)
    )
    shape = sizes.shapes[other]
    length = shape[0] if time_first else sizes.of(LENGTH, SAMPLES, among=other) or shape[1]
    return length + (sizes.cached if says(name, "total") else 0)


def _image_size(sizes: Sizes) -> list[int] | None:
    shape = next((shape for shape in sizes.shapes.values() if len(shape) == 4), None)
    return None if shape is None else list(shape[1:3] if shape[3] <= 4 else shape[2:])
