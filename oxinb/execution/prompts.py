"""Builds the feeds of a language model's first call from what the user gave, without running anything."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

import numpy as np

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.staged import FIRST, LATER, Part, StagedGraph, parts_in
from oxinb.graph.values import numpy_type
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.guesses import first_guess
from oxinb.model.inputs.request import InputRequest
from oxinb.model.inputs.sizes import Guess
from oxinb.model.inputs.special_values import special_value
from oxinb.model.inputs.state import State, state_of
from oxinb.model.inputs.usage import Usage
from oxinb.model.io import companions
from oxinb.wording import quoted

_MASK, _ENCODER_MASK = "attention_mask", "encoder_attention_mask"

_POSITIONS = ("context_length", "max_target_positions", "max_position_embeddings", "n_positions")
_guesses: WeakKeyDictionary[ModelGraph, Guess] = WeakKeyDictionary()  # making one costs dozens of tokens


def first_feeds(graph: ModelGraph, state: State, given: Feeds, *, made_up: bool = False) -> Feeds:
    """Complete `given` with empty caches, masks and positions. Missing data is an error, unless `made_up`."""
    feeds, missing, earlier = dict(given), list[str](), list[Feeds]()
    for part in parts_in(graph):
        if part.when == LATER:
            continue
        own = {name: feeds[whole] for name, whole in part.inputs.items() if whole in feeds}
        own |= {name: mask for name, mask in encoder_mask(part, earlier).items() if name not in own}
        if part.graph not in _guesses:
            _guesses[part.graph] = first_guess(part.graph)
        fed = InputRequest(part.graph, own, None).make(0, _guesses[part.graph])
        earlier.append(fed.feeds)
        for name, whole in part.inputs.items():
            if whole not in graph.inputs or whole in feeds:
                continue
            feeds[whole] = np.zeros_like(fed.feeds[name]) if whole in state.carry else fed.feeds[name]
            if whole not in state.filled and special_value(part.graph, name, fed.sizes) is None:
                missing.append(whole)
    if missing and not made_up:
        raise OxinbError(f"The model also needs the input {quoted(missing)}.")
    return placeholder_feeds(graph, feeds) | feeds


def encoder_mask(part: Part, earlier: Iterable[Feeds]) -> Feeds:
    """Return the feed that gives a decoder its encoder's attention mask, from the `earlier` stages' feeds."""
    masks = [feeds[_MASK] for feeds in earlier if _MASK in feeds]
    return {_ENCODER_MASK: masks[0]} if masks and _ENCODER_MASK in part.inputs else {}


def later_only_inputs(whole: StagedGraph, later: Part) -> dict[str, str]:
    """Map the inputs that only the later of a pair of decoders has to their names in the whole."""
    shared = {name for part in whole.parts if part.when == FIRST for name in part.inputs.values()}
    return {own: name for own, name in later.inputs.items() if name in whole.inputs and name not in shared}


def placeholder_feeds(graph: ModelGraph, feeds: Feeds) -> Feeds:
    """Make the feeds that only the later of a pair of decoders reads, as they stand before the prompt."""
    if not (isinstance(graph, StagedGraph) and (later := [part for part in graph.parts if part.when == LATER])):
        return {}
    state, unread = state_of(graph), {}
    batch, length = feeds[state.tokens].shape if state.tokens in feeds else (1, 1)
    for name in later_only_inputs(graph, later[0]).values():
        dims, dtype = graph.inputs[name].dims or (), numpy_type(graph.inputs[name].element)
        if name in state.positions:
            unread[name] = np.tile(np.arange(length, dtype=dtype), (batch, 1)[-len(dims) :])
        elif name in state.masks:
            unread[name] = np.ones((batch, length), dtype)
        else:
            unread[name] = np.zeros([dim if isinstance(dim, int) else 0 for dim in dims], dtype)
    return unread


def stated_positions(graph: ModelGraph) -> int | None:
    """Return the model's number of positions, if its configs state it."""
    config = companions.model_settings(graph)
    return next((config[key] for key in _POSITIONS if type(config.get(key)) is int and config[key] > 0), None)


def position_limit(graph: ModelGraph, state: State) -> int | None:
    """Return the model's number of positions: the least of its configs' and its position tables' lengths."""
    found = (
        Usage(part.graph).index_limit(name)
        for part in parts_in(graph)
        for name, whole in part.inputs.items()
        if whole in state.positions
    )
    return min(filter(None, (*found, stated_positions(graph) if state.tokens else None)), default=None)
