"""A model on a provider, with oxinb's own fallback to the CPU in place of the runtime's silent one."""

from collections.abc import Collection, Mapping
from typing import Self

from oxinb.backends.tables.target import load_target
from oxinb.errors import OxinbError
from oxinb.execution.routed_session import RoutedSession
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Shape
from oxinb.model.inputs.given import Feeds
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, Stage
from oxinb.runtime.providers import CPU
from oxinb.runtime.session import Kept, Outputs, WorkerSession
from oxinb.runtime.staged_session import open_session


class Runner:
    """Creates its session at once. `engine` changes when the work falls back, and `refusal` is then why."""

    def __init__(self, engine: Engine, graph: ModelGraph, shapes: Mapping[str, Shape], *, fallback: bool) -> None:
        if engine.provider.target:
            load_target(engine.provider.target)  # a wrong one is an error also where DirectML is absent
        if engine.fell_back and not fallback:
            raise OxinbError(f"'{engine.provider.label}' cannot be used here. {engine.fell_back}")
        self.engine = engine
        self.refusal: RuntimeFailure | None = None
        self._graph = engine.declare(graph, shapes)
        self._fallback = fallback
        try:
            self.session = self._open(engine)
            if engine.runs_on != CPU and self.session.devices_used == {CPU}:
                self.session.close()
                nothing = f"{engine.title} takes none of the model's nodes. oxinb.place() says why."
                raise RuntimeFailure(nothing, stage=Stage.PLACEMENT)
        except RuntimeFailure as failure:
            self.session = self._open_on_cpu(failure)
            self.engine, self.refusal = self.session.engine, failure

    def run(self, feeds: Feeds, kept: Collection[str] | None = None) -> tuple[Outputs, float]:
        """With `kept` it is a step, as in `WorkerSession.step`."""

        def call(session: WorkerSession) -> tuple[Outputs, float]:
            return session.run(feeds) if kept is None else session.step(feeds, kept)

        try:
            return call(self.session)
        except RuntimeFailure as failure:
            if any(isinstance(each, Kept) for each in feeds.values()):  # the CPU cannot take that state over
                raise
            refusal, replacement = failure, self._open_on_cpu(failure)
        try:
            result = call(replacement)
        except BaseException:
            replacement.close()  # the CPU fails too, so the inputs are at fault: stay where we are
            raise
        self.session.close()
        self.session, self.engine, self.refusal = replacement, replacement.engine, refusal
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.session.__exit__(error_type)

    def _open(self, engine: Engine) -> WorkerSession:
        return (RoutedSession if engine.provider.target and not engine.fell_back else open_session)(engine, self._graph)

    def _open_on_cpu(self, failure: RuntimeFailure) -> WorkerSession:
        if self.engine.runs_on == CPU or not self._fallback:
            raise failure
        return self._open(self.engine.on_cpu(str(failure)))
