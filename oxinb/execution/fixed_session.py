"""Runs a language model with fixed shapes: a session for each static graph, and a cache on the device."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oxinb.errors import OxinbError
from oxinb.execution.prompts import position_limit
from oxinb.graph.graph import ModelGraph
from oxinb.graph.staged import StagedGraph
from oxinb.graph.values import Array
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.state import State
from oxinb.rewrites.fixed_cache.build import FixedCache, fix_cache
from oxinb.rewrites.rule import CannotFix
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import Stage
from oxinb.runtime.providers import AT_RUN_TIME
from oxinb.runtime.session import Generated, WorkerSession, carrier_of

_BLOCK = 128  # the cache of a pinned provider is a multiple of this many positions


def max_length_of(engine: Engine) -> int | None:
    """Return the longest `max_length` that the engine's provider, or one of its stages', has set."""
    return max(filter(None, (stage.provider.max_length for stage in _with_stages(engine))), default=None)


def pins(engine: Engine) -> bool:
    """Whether the engine's provider, or one of its stages', pins shapes."""
    return any(stage.provider.pin for stage in _with_stages(engine))


def fixed_cache_for(engine: Engine, graph: ModelGraph, state: State, feeds: Feeds, steps: int) -> FixedCache | None:
    """Build the static graphs for `steps` steps that start with `feeds`. Raises CannotFix.

    Returns None unless the provider asks for a fixed cache, by `max_length` or by pinning a cache that grows.
    """
    if not (length := max_length_of(engine)):
        if not (pins(engine) and state.tokens) or all(graph.inputs[name].shape is not None for name in state.carry):
            return None
        needed = feeds[state.tokens].shape[-1] + steps - 1
        length = min(needed + -needed % _BLOCK, position_limit(graph, state) or needed + _BLOCK)
    if engine.provider.target:
        raise CannotFix("A target's routing cannot be run with a cache of fixed length.")
    if state.tokens:
        prompt_of(state, feeds)
    try:
        return fix_cache(graph, state, length, feeds)
    except CannotFix as error:
        if length > (limit := position_limit(graph, state) or length):
            raise CannotFix(f"max_length={length} is more than the model's {limit:,} positions.") from error
        raise


def prompt_of(state: State, feeds: Feeds) -> list[int]:
    """Return a first call's token ids, without padding on the left. Raises CannotFix if that changes the text."""
    ids, carrier = feeds[state.tokens], carrier_of(state)
    if ids.size != ids.shape[-1] or carrier.cached(feeds):
        raise CannotFix("A cache of fixed length starts empty, and holds one text: not a batch.")
    masks = (feeds[name].ravel() != 0 for name in state.masks if feeds[name].shape == ids.shape)
    unmasked = next(masks, np.ones(ids.size, bool))
    positions = [feeds[name].ravel() for name in state.positions if feeds[name].size == ids.size]
    # Without an input for the positions, the model may count the padding too.
    is_padded_on_left = unmasked[-1:].all() and (unmasked[1:] >= unmasked[:-1]).all()
    counts_from_zero = all((given[unmasked] == np.arange(unmasked.sum())).all() for given in positions)
    if not (counts_from_zero and (unmasked.all() or (positions and is_padded_on_left))):
        raise CannotFix(
            "A cache of fixed length counts positions from 0. Give the prompt without padding or positions."
        )
    return list(ids.ravel()[unmasked].tolist())


class FixedSession(WorkerSession):
    """A session that only generates, and scores the last position. `graph` is the model as the user has it."""

    def __init__(self, engine: Engine, graph: ModelGraph, fixed: FixedCache, feeds: Feeds) -> None:
        self.max_length: int = fixed.plan["max_length"]
        decoder = engine.stages[graph.parts[-1].name] if engine.stages and isinstance(graph, StagedGraph) else engine
        fixed = fixed.replayed() if decoder.provider.fusion == AT_RUN_TIME else fixed
        self._fixed, self._shapes = fixed, {name: np.shape(feeds[name]) for name in fixed.plan["source"]}
        self._already_read: tuple[Feeds, list[int]] | None = None
        super().__init__(engine, graph, as_is=True)

    def suits(self, state: State, feeds: Feeds, steps: int) -> bool:
        """Whether this session can serve these steps, so that no new cache is needed. A user's `max_length` stays."""
        shapes = {name: np.shape(feeds[name]) for name in self._shapes}
        longest = max([feeds[state.tokens].shape[-1] + steps - 1, *(shapes[n][1] for n in self._fixed.plan["padded"])])
        is_same = all(shapes[name] == self._shapes[name] for name in shapes.keys() - self._fixed.plan["padded"].keys())
        return is_same and bool(max_length_of(self.engine) or longest <= self.max_length)

    def scores_after(self, state: State, feeds: Feeds, later: Sequence[int]) -> Array:
        """Return the logits that follow the prompt in `feeds` and the `later` tokens. Only new tokens are run."""
        ids, (source, before) = [*prompt_of(state, feeds), *later], self._already_read or ({}, [])
        self._already_read = None
        extends = source is feeds and len(ids) > len(before) and ids[: len(before)] == before
        with self.engine.host.reserved():
            continues = extends and not self.is_stale
            loop: dict[str, Any] = {"max_tokens": 1, "forced": [], "end": [], "scores": True}
            new = ids[len(before) :] if continues else ids
            found = self._request(source=None if continues else self._source(feeds), prompt=new, **loop)
        self._already_read = feeds, ids
        return np.asarray(found.scores[0])

    def _generate(self, state: State, feeds: Feeds, on_device: bool, **loop: Any) -> Generated:
        self._already_read = None
        return self._request(source=self._source(feeds), prompt=prompt_of(state, feeds), **loop)

    def _source(self, feeds: Feeds) -> Feeds:
        """Select the inputs that the fixed graphs take beside the tokens, such as an encoder's."""
        return self._wired({name: feeds[name] for name in self._shapes})

    def _run(self, feeds: Feeds) -> Any:
        raise OxinbError("A session with a fixed cache only generates.")

    def _open(self) -> None:
        host, self._already_read = self.engine.host, None
        with host.reserved(), contextlib.ExitStack() as until_linked:
            sessions = {
                name: until_linked.enter_context(WorkerSession(self._engine_of(name), graph, as_is=True))
                for name, graph in self._fixed.graphs.items()
            }
            with self._explained(Stage.CREATION, "could not set up the cache"):
                stages = [(session._handle, name) for name, session in sessions.items()]
                host.call("link", handle=self._handle, stages=stages, plan=self._fixed.plan)
            self._generation = host.generation
        self.create_ms = sum(session.create_ms for session in sessions.values())
        self.devices_used = {on for part in sessions.values() for on in part.devices_used or [part.engine.runs_on]}

    def _engine_of(self, name: str) -> Engine:
        """Choose the engine for a static graph: an encoder's own stage, or else the decoder's.

        Only the step is fused at run time, because only it is replayed.
        """
        engine = self.engine
        if engine.stages and isinstance(self._graph, StagedGraph):
            is_encoder = name.startswith("encoder")
            engine = engine.stages[self._graph.parts[[*self._fixed.graphs].index(name) if is_encoder else -1].name]
        if name == "step":
            return engine.with_options(max_length=None)
        return replace(engine, provider=replace(engine.provider, fusion=bool(engine.provider.fusion)))


def _with_stages(engine: Engine) -> list[Engine]:
    return [engine, *engine.stages.values()]
