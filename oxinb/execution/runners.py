"""The runners behind one Session: one for the model as it is, and one for a fixed cache. Each opens when needed."""

from collections.abc import Mapping
from functools import partial

from oxinb.execution.fixed_session import FixedSession, fixed_cache_for, max_length_of
from oxinb.execution.runner import Runner, check_usable
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Shape
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.state import State
from oxinb.rewrites.rule import CannotFix
from oxinb.runtime.engine import Engine


class Runners:
    """Opens and holds a Session's runners. `shapes` are those for a provider that pins them."""

    def __init__(self, engine: Engine, graph: ModelGraph, shapes: Mapping[str, Shape], *, fallback: bool) -> None:
        check_usable(engine, fallback)
        self._asked, self._graph, self._shapes, self._fallback = engine, graph, shapes, fallback
        self._plain: Runner | None = None
        self._fixed: Runner | None = None
        self._latest: Runner | None = None

    @property
    def engine(self) -> Engine:
        """The engine of the runner that was last asked for."""
        return self._latest.engine if self._latest else self._asked

    @property
    def is_fixed(self) -> bool:
        """Whether the runner that was last asked for has a fixed cache."""
        return self._latest is not self._plain

    @property
    def routing(self) -> str:
        return self._plain.session.routing if self._plain else ""

    def plain(self) -> Runner:
        """Return the runner for the model as it is."""
        self._plain = self._plain or Runner(self._asked, self._graph, self._shapes, fallback=self._fallback, as_is=True)
        self._latest = self._plain
        return self._plain

    def for_steps(self, state: State, feeds: Feeds, steps: int) -> Runner:
        """Return the runner for a language model's `steps` from `feeds` on, reusing a fixed cache that suits."""
        held = self._fixed.session if self._fixed else None
        if not (self._fixed and isinstance(held, FixedSession) and held.suits(state, feeds, steps)):
            try:
                fixed = fixed_cache_for(self._asked, self._graph, state, feeds, steps)
            except CannotFix:
                if max_length_of(self._asked) or steps > 1:
                    raise
                fixed = None  # the pinned model can take a first call, and a state that does not grow
            if fixed is None:
                return self.plain()
            if held:
                held.unload()
            opens = partial(FixedSession, graph=self._graph, fixed=fixed, feeds=feeds)
            self._fixed = Runner(self._asked, self._graph, {}, fallback=self._fallback, explains=False, opens=opens)
        self._latest = self._fixed
        return self._fixed

    def close(self) -> None:
        for runner in filter(None, (self._plain, self._fixed)):
            runner.session.close()
