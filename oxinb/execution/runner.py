"""Runs a model on a provider, with oxinb's own fallback to the CPU in place of the runtime's silent one."""

from collections.abc import Callable, Collection, Mapping
from typing import Self, TypeVar

from oxinb.backends.tables.target import load_target
from oxinb.errors import OxinbError
from oxinb.execution.explainer import Explainer
from oxinb.execution.routed_session import RoutedSession
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Shape
from oxinb.model.inputs.given import Feeds
from oxinb.remedies import Remedy
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, Stage, WorkerLost
from oxinb.runtime.providers import CPU
from oxinb.runtime.session import Kept, Outputs, WorkerSession
from oxinb.runtime.staged_session import open_session

_Reply = TypeVar("_Reply")


class Runner:
    """A session that falls back to the CPU. It is created at once.

    `engine` changes when the work falls back, and `refusal` is then why.

    as_is: the CPU fails on a model that it cannot run, rather than run its plain form.
    explains: a failure gets what `place` knows, and the next step.
    opens: makes the session for an engine, in place of the usual one.
    """

    def __init__(
        self,
        engine: Engine,
        graph: ModelGraph,
        shapes: Mapping[str, Shape],
        *,
        fallback: bool,
        as_is: bool = False,
        explains: bool = True,
        opens: Callable[[Engine], WorkerSession] | None = None,
    ) -> None:
        check_usable(engine, fallback)
        self.engine = engine
        self.refusal: RuntimeFailure | None = None
        self._graph = engine.declare(graph, shapes)
        self._fallback, self._as_is, self._opens = fallback, as_is, opens
        try:
            self.session = self._open_as_asked(Explainer(engine, graph) if explains else None, shapes)
        except RuntimeFailure as failure:
            self.session = self._open_on_cpu(failure)
            self.engine, self.refusal = self.session.engine, failure

    def run(self, feeds: Feeds, kept: Collection[str] | None = None) -> tuple[Outputs, float]:
        """Return the outputs and the call's milliseconds. With `kept` it is a step, as in `WorkerSession.step`."""
        holds_state = any(isinstance(value, Kept) for value in feeds.values())
        return self.call(lambda own: own.run(feeds) if kept is None else own.step(feeds, kept), holds_state)

    def call(self, call: Callable[[WorkerSession], _Reply], holds_state: bool = False) -> _Reply:
        """Make a call on the session, and again on the CPU if it fails. The CPU cannot take over a device's state."""
        try:
            return call(self.session)
        except RuntimeFailure as failure:
            if holds_state:
                raise
            refusal, replacement = failure, self._open_on_cpu(failure)
        try:
            result = call(replacement)
        except BaseException as error:
            replacement.close()  # the CPU fails too, so the inputs may be at fault: stay where we are
            _prefix_known_refusal(refusal, error)
            raise
        self.session.close()
        self.session, self.engine, self.refusal = replacement, replacement.engine, refusal
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        self.session.__exit__(error_type)

    def _open_as_asked(self, explain: Explainer | None, shapes: Mapping[str, Shape]) -> WorkerSession:
        """Create the session on the provider itself. It fails if the provider takes no node at all."""
        try:
            session = self._open(self.engine)
            if self.engine.runs_on != CPU and session.devices_used == {CPU}:
                session.close()
                nothing = f"{self.engine.title} takes none of the model's nodes. {Remedy.PLACE}"
                raise RuntimeFailure(nothing, stage=Stage.PLACEMENT)
        except (RuntimeFailure, WorkerLost) as error:
            if explain:
                explain(error, shapes)
            raise
        session.explain = explain
        return session

    def _open(self, engine: Engine) -> WorkerSession:
        if self._opens:
            return self._opens(engine)
        opened = RoutedSession if engine.provider.target and not engine.fell_back else open_session
        return opened(engine, self._graph, as_is=self._as_is)

    def _open_on_cpu(self, failure: RuntimeFailure) -> WorkerSession:
        """Create the CPU's session in place of one that failed, or raise `failure` if there is no fallback."""
        if self.engine.runs_on == CPU or not self._fallback:
            raise failure
        try:
            return self._open(self.engine.on_cpu(str(failure)))
        except RuntimeFailure as error:
            _prefix_known_refusal(failure, error)
            raise


def check_usable(engine: Engine, fallback: bool) -> None:
    """Raise if the provider's target is invalid, or if the provider is absent and may not fall back."""
    if engine.provider.target:
        load_target(engine.provider.target)  # a wrong one is an error also where DirectML is absent
    if engine.fell_back and not fallback:
        raise OxinbError(f"'{engine.provider.label}' cannot be used here. {engine.fell_back}")


def _prefix_known_refusal(refusal: RuntimeFailure, error: BaseException) -> None:
    """Put a refusal whose cause is known before the message of the CPU's failure, which would hide it."""
    if refusal.is_foreseen and isinstance(error, RuntimeFailure):
        error.args = (f"{refusal} {error}",)
