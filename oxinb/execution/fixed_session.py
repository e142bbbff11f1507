"""A language model with fixed shapes: a session for each of its static graphs, and a cache that stays on the device."""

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

_BLOCK = 128  # positions by which the cache of a pinned provider is sized


def max_length_of(engine: Engine) -> int | None:
    """The length that its provider, or one of its stages', has set."""
    return max(filter(None, (each.provider.max_length for each in _with_stages(engine))), default=None)


def pins(engine: Engine) -> bool:
    return any(each.provider.pin for each in _with_stages(engine))


def fixed_cache_for(engine: Engine, graph: ModelGraph, state: State, feeds: Feeds, steps: int) -> FixedCache | None:
    """The static graphs for these steps from a first call on. None unless the provider asks for a fixed cache.

    Raises CannotFix.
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
    """The ids of a first call, without padding on the left. Raises CannotFix where that is not the same text."""
    ids, carrier = feeds[state.tokens], carrier_of(state)
    if ids.size != ids.shape[-1] or carrier.cached(feeds):
        raise CannotFix("A cache of fixed length starts empty, and holds one text: not a batch.")
    masks = (feeds[name].ravel() != 0 for name in state.masks if feeds[name].shape == ids.shape)
    seen = next(masks, np.ones(ids.size, bool))
    own = [feeds[name].ravel() for name in state.positions if feeds[name].size == ids.size]
    # Without an input for the positions, the model may count the padding too.
    is_plain = seen.all() or (own and seen[-1:].all() and (seen[1:] >= seen[:-1]).all())
    if not is_plain or any((each[seen] != np.arange(seen.sum())).any() for each in own):
        raise CannotFix(
            "A cache of fixed length counts positions from 0. Give the prompt without padding or positions."
        )
    return list(ids.ravel()[seen].tolist())


class FixedSession(WorkerSession):
    """It only generates, and scores the last position. `graph` is the model as the user has it."""

    def __init__(self, engine: Engine, graph: ModelGraph, fixed: FixedCache, feeds: Feeds) -> None:
        self.max_length: int = fixed.plan["max_length"]
        decoder = engine.stages[graph.parts[-1].name] if engine.stages and isinstance(graph, StagedGraph) else engine
        fixed = fixed.replayed() if decoder.provider.fusion == AT_RUN_TIME else fixed
        self._fixed, self._shapes = fixed, {name: np.shape(feeds[name]) for name in fixed.plan["source"]}
        self._read: tuple[Feeds, list[int]] | None = None
        super().__init__(engine, graph, as_is=True)

    def suits(self, state: State, feeds: Feeds, steps: int) -> bool:
        """Whether `fixed_cache_for` would have nothing to add. A length that the user has set stays."""
        shapes = {name: np.shape(feeds[name]) for name in self._shapes}
        longest = max([feeds[state.tokens].shape[-1] + steps - 1, *(shapes[n][1] for n in self._fixed.plan["padded"])])
        is_same = all(shapes[name] == self._shapes[name] for name in shapes.keys() - self._fixed.plan["padded"].keys())
        return is_same and bool(max_length_of(self.engine) or longest <= self.max_length)

    def scores_after(self, state: State, feeds: Feeds, later: Sequence[int]) -> Array:
        """The logits that follow the prompt in `feeds` and the `later` tokens. Only what is new is read."""
        ids, (source, before), self._read = [*prompt_of(state, feeds), *later], self._read or ({}, []), None
        with self.engine.host.reserved():
            goes_on = source is feeds and not self.is_stale and len(ids) > len(before) and ids[: len(before)] == before
            loop: dict[str, Any] = {"max_tokens": 1, "forced": [], "end": [], "scores": True}
            new = ids[len(before) :] if goes_on else ids
            found = self._request(source=None if goes_on else self._source(feeds), prompt=new, **loop)
        self._read = feeds, ids
        return np.asarray(found.scores[0])

    def _generate(self, state: State, feeds: Feeds, on_device: bool, **loop: Any) -> Generated:
        self._read = None
        return self._request(source=self._source(feeds), prompt=prompt_of(state, feeds), **loop)

    def _source(self, feeds: Feeds) -> Feeds:
        return self._wired({name: feeds[name] for name in self._shapes})

    def _run(self, feeds: Feeds) -> Any:
        raise OxinbError("A session with a fixed cache only generates.")

    def _open(self) -> None:
        host, self._read = self.engine.host, None
        with host.reserved(), contextlib.ExitStack() as until_linked:
            sessions = {
                name: until_linked.enter_context(WorkerSession(self._engine_of(name), graph, as_is=True))
                for name, graph in self._fixed.graphs.items()
            }
            with self._explained(Stage.CREATION, "could not set up the cache"):
                stages = [(each._handle, name) for name, each in sessions.items()]
                host.call("link", handle=self._handle, stages=stages, plan=self._fixed.plan)
            self._generation = host.generation
        self.create_ms = sum(each.create_ms for each in sessions.values())
        self.devices_used = {on for each in sessions.values() for on in each.devices_used or [each.engine.runs_on]}

    def _engine_of(self, name: str) -> Engine:
        """An encoder has its stage's, and the rest the decoder's. Fusion at run time is for the step's replay alone."""
        engine = self.engine
        if engine.stages and isinstance(self._graph, StagedGraph):
            is_encoder = name.startswith("encoder")
            engine = engine.stages[self._graph.parts[[*self._fixed.graphs].index(name) if is_encoder else -1].name]
        if name == "step":
            return engine
        return replace(engine, provider=replace(engine.provider, fusion=bool(engine.provider.fusion)))


def _with_stages(engine: Engine) -> list[Engine]:
    return [engine, *engine.stages.values()]
