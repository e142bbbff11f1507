"""The one path from a model, a workload and providers to outputs. Every analysis that runs a model is a use of it."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Self

from oxinb.activity import Report, progress, silent
from oxinb.backends.registry import engines_for
from oxinb.errors import OxinbError
from oxinb.execution.footprint import check_room
from oxinb.execution.runner import Runner
from oxinb.execution.workload import Workload
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import Inputs
from oxinb.model.model import Model, graph_of
from oxinb.placement.place import model_notes, placement_for
from oxinb.placement.result import Placement
from oxinb.results.provenance import Provenance
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import Ending, RuntimeFailure, WorkerLost
from oxinb.runtime.providers import CPU, ProviderLike, StageProviders
from oxinb.runtime.session import Outputs, PlainForm, WorkerSession, plain_form_note


@dataclass
class ProviderRun:
    """A provider after its first call. It has no session where it failed and had nothing to fall back to.

    `refusal` is what made it fail, or fall back after it had been tried. `kept` are the workload's inputs with their
    outputs, where the session is not to stay in memory.
    """

    engine: Engine
    graph: ModelGraph
    session: WorkerSession | None = None
    outputs: Outputs | None = None
    first_ms: float = math.nan
    refusal: RuntimeFailure | None = None
    survives_crash: bool = False
    kept: list[tuple[Feeds, Outputs | RuntimeFailure]] = field(default_factory=list)

    @property
    def label(self) -> str:
        return self.engine.provider.label

    @property
    def credited(self) -> Engine:
        """Its engine, without an adapter that gave no result."""
        return self.engine if self.session else replace(self.engine, adapter=None)

    @property
    def plain(self) -> PlainForm | None:
        """What it runs in place of a file that the CPU cannot run."""
        return self.session.plain if self.session else None

    @property
    def cause(self) -> str:
        """Why it did not run as asked; empty if it did."""
        return str(self.refusal or self.engine.fell_back or "")

    def run(self, feeds: Feeds) -> Outputs:
        """A further call, which never falls back. Raises RuntimeFailure."""
        if self.session is None:
            raise self.refusal or AssertionError
        for outputs in (outputs for fed, outputs in self.kept if fed is feeds):
            if isinstance(outputs, RuntimeFailure):
                raise outputs
            return outputs
        try:
            return self.session.run(feeds)[0]
        except WorkerLost as lost:
            if not self.survives_crash:
                raise
            self.session, self.outputs, self.refusal = None, None, _as_failure(self.engine, lost)
            raise self.refusal from lost

    def attempt(self, feeds: Feeds) -> Outputs | RuntimeFailure:
        try:
            return self.run(feeds)
        except RuntimeFailure as failure:
            return failure


def _as_failure(engine: Engine, lost: WorkerLost) -> RuntimeFailure:
    if lost.ending is not Ending.CRASHED:
        raise lost
    return RuntimeFailure(f"{engine.title} crashed. {lost}")


@dataclass
class Experiment:
    """A context manager. It has its workers to itself, and closes the sessions that it started."""

    model: Model
    workload: Workload
    engines: Sequence[Engine]
    fallback: bool = True
    report: Report = silent
    others: Mapping[str, Model] = field(default_factory=dict)  # by label: providers that run another file
    keeps_results: bool = False  # of the other devices, when the CPU or a plug-in crashes
    one_at_a_time: bool = False  # a session runs the whole workload when it is started, and is then unloaded
    as_is: bool = False  # no reference is needed, so the CPU runs the file or fails
    explains: bool = True  # a failure gets what `place` knows, and the next step
    _stack: ExitStack = field(default_factory=ExitStack, init=False)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            for host in sorted(
                {each.host for each in self.engines}, key=lambda h: (h.command, h.variables)
            ):  # no deadlock
                stack.enter_context(host.reserved())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: Any) -> None:
        self._stack.__exit__(*error)

    def start(self, engine: Engine, model: Model | None = None) -> ProviderRun:
        """Create a session, of `model` if that is given, and run the first inputs.

        Without `fallback`, a provider other than the CPU raises if it fails.
        """
        fed, graph = self.workload.first, graph_of(model or self.others.get(engine.provider.label, self.model))
        is_aside = engine.runs_on == CPU and any(each.runs_on != CPU for each in self.engines)
        survives_crash = self.keeps_results and (is_aside or (engine.execution.is_plugin and self.fallback))
        try:
            runner = Runner(engine, graph, fed.shapes, fallback=self.fallback, as_is=self.as_is, explains=self.explains)
            self._stack.enter_context(runner)
            outputs, first_ms = runner.run(fed.feeds)
        except RuntimeFailure as failure:
            if not self.fallback and engine.runs_on != CPU:
                raise
            return ProviderRun(engine, graph, refusal=failure)
        except WorkerLost as lost:
            if not survives_crash:
                raise
            return ProviderRun(engine, graph, refusal=_as_failure(engine, lost))
        check_room("outputs", sum(getattr(each, "nbytes", 0) for each in outputs.values()))
        run = ProviderRun(runner.engine, graph, runner.session, outputs, first_ms, runner.refusal, survives_crash)
        if self.one_at_a_time:
            run.kept = [(each.feeds, run.attempt(each.feeds)) for each in reversed(self.workload.sets)][::-1]
            runner.session.unload()
        return run

    def start_all(self, engines: Sequence[Engine] = ()) -> list[ProviderRun]:
        """`engines` are the experiment's own, with other options. Raises if none can run the file itself."""
        runs = []
        for engine in engines or self.engines:
            self.report(f"Creating a session on {engine.provider.label}", 0)
            try:
                runs.append(self.start(engine))
            except RuntimeFailure as failure:
                if not failure.is_foreseen:
                    failure.args = (self._message(runs, [(engine, failure)]),)
                raise
        if not any(each.session and not each.plain for each in runs):
            failures = ((each.engine, each.plain.failure if each.plain else each.refusal) for each in runs)
            raise OxinbError(self._message(runs, [(engine, failure) for engine, failure in failures if failure]))
        self.revive(runs)
        return runs

    def _message(self, runs: list[ProviderRun], failures: list[tuple[Engine, RuntimeFailure]]) -> str:
        """Each failure once. Other inputs are suggested only where they could help, and nothing has run these."""
        texts = dict.fromkeys(str(failure) for _, failure in failures)
        said = [text for text in texts if not any(text in other for other in texts.keys() - {text})]
        doubted = (
            each.may_come_of_inputs or (engine.provider.pin and each.is_about_model) for engine, each in failures
        )
        if any(doubted) and not any(each.session for each in runs):
            said.append(self.workload.first.hint())
        return " ".join(said).strip()

    def revive(self, runs: Iterable[ProviderRun]) -> None:
        """Make sessions ready to be timed again, if a later refusal or crash has replaced their worker."""
        for run in runs:
            if run.session and run.session.is_stale:
                run.run(self.workload.first.feeds)

    def about(
        self, ran: Iterable[Engine], fed: Inputs | None = None, placement: Placement | None = None
    ) -> dict[str, Any]:
        """The fields that a result has about its experiment. It places the model, unless `placement` is at hand."""
        self.report("Placing the nodes", 1)
        fed = fed or self.workload.first
        rewritten = dict.fromkeys(plain_form_note(graph_of(each)) for each in (self.model, *self.others.values()))
        return {
            "model": self.model.name,
            "provenance": Provenance.of(ran),
            "inputs": fed.table,
            "placement": placement or placement_for(self.engines, self.model, fed),
            "_model_notes": (*filter(None, rewritten), *model_notes(self.model, self.engines)),
        }


@contextmanager
def open_experiment(
    model: Model,
    workload: Workload,
    providers: ProviderLike | Sequence[ProviderLike | StageProviders],
    *,
    fallback: bool = True,
) -> Iterator[Experiment]:
    """On the user's providers, with a progress bar."""
    with progress() as report:
        report("Starting the worker", 0)
        with Experiment(model, workload, engines_for(providers), fallback, report) as experiment:
            yield experiment
