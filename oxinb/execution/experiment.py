"""Runs a model's workload on providers. Every analysis that runs a model goes through it."""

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

    refusal: the failure that stopped it, or that made it fall back after it had been tried.
    kept: the workload's inputs with their outputs, where the session does not stay in memory.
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
        """The engine to name in results: without its adapter, if that gave no result."""
        return self.engine if self.session else replace(self.engine, adapter=None)

    @property
    def plain(self) -> PlainForm | None:
        """The rewritten copy that it runs in place of a file that the CPU cannot run."""
        return self.session.plain if self.session else None

    @property
    def cause(self) -> str:
        """Why it did not run as asked; empty if it did."""
        return str(self.refusal or self.engine.fell_back or "")

    def run(self, feeds: Feeds) -> Outputs:
        """Make a further call, which never falls back. Raises RuntimeFailure."""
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
            self.session, self.outputs, self.refusal = None, None, _crash_as_failure(self.engine, lost)
            raise self.refusal from lost

    def attempt(self, feeds: Feeds) -> Outputs | RuntimeFailure:
        """Make a call as `run` does, but return a failure instead of raising it."""
        try:
            return self.run(feeds)
        except RuntimeFailure as failure:
            return failure


def _crash_as_failure(engine: Engine, lost: WorkerLost) -> RuntimeFailure:
    """Turn a worker's crash into the provider's failure. Any other loss of the worker is raised."""
    if lost.ending is not Ending.CRASHED:
        raise lost
    return RuntimeFailure(f"{engine.title} crashed. {lost}")


@dataclass
class Experiment:
    """A model, a workload and the engines to run them on.

    As a context manager it reserves its workers, and closes the sessions that it started.
    """

    model: Model
    workload: Workload
    engines: Sequence[Engine]
    fallback: bool = True
    report: Report = silent
    others: Mapping[str, Model] = field(default_factory=dict)  # by label: providers that run another file
    keeps_results: bool = False  # a crash of the CPU or a plug-in does not lose the other providers' results
    one_at_a_time: bool = False  # a session runs the whole workload when it is started, and is then unloaded
    as_is: bool = False  # no reference is needed, so the CPU runs the file or fails
    explains: bool = True  # a failure gets what `place` knows, and the next step
    _stack: ExitStack = field(default_factory=ExitStack, init=False)

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            hosts = {engine.host for engine in self.engines}
            # Always in one order, so that two experiments cannot deadlock.
            for host in sorted(hosts, key=lambda host: (host.command, host.variables)):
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
        is_only_the_reference = engine.runs_on == CPU and any(other.runs_on != CPU for other in self.engines)
        survives_crash = self.keeps_results and (
            is_only_the_reference or (engine.execution.is_plugin and self.fallback)
        )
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
            return ProviderRun(engine, graph, refusal=_crash_as_failure(engine, lost))
        check_room("outputs", sum(getattr(output, "nbytes", 0) for output in outputs.values()))
        run = ProviderRun(runner.engine, graph, runner.session, outputs, first_ms, runner.refusal, survives_crash)
        if self.one_at_a_time:
            # The first set runs last, which leaves the session ready to be timed on it.
            run.kept = [(inputs.feeds, run.attempt(inputs.feeds)) for inputs in reversed(self.workload.sets)][::-1]
            runner.session.unload()
        return run

    def start_all(self, engines: Sequence[Engine] = ()) -> list[ProviderRun]:
        """Start every engine, or the given variants of them. Raises if none can run the file itself."""
        runs = []
        for engine in engines or self.engines:
            self.report(f"Creating a session on {engine.provider.label}", 0)
            try:
                runs.append(self.start(engine))
            except RuntimeFailure as failure:
                if not failure.is_foreseen:
                    failure.args = (self._failure_message(runs, [(engine, failure)]),)
                raise
        if not any(run.session and not run.plain for run in runs):
            failures = ((run.engine, run.plain.failure if run.plain else run.refusal) for run in runs)
            raise OxinbError(
                self._failure_message(runs, [(engine, failure) for engine, failure in failures if failure])
            )
        self.revive(runs)
        return runs

    def _failure_message(self, runs: list[ProviderRun], failures: list[tuple[Engine, RuntimeFailure]]) -> str:
        """Join the distinct failures, and suggest other inputs if those could help and nothing has run these."""
        texts = dict.fromkeys(str(failure) for _, failure in failures)
        sentences = [text for text in texts if not any(text in other for other in texts.keys() - {text})]
        may_be_the_inputs = (
            failure.may_come_of_inputs or (engine.provider.pin and failure.is_about_model)
            for engine, failure in failures
        )
        if any(may_be_the_inputs) and not any(run.session for run in runs):
            sentences.append(self.workload.first.hint())
        return " ".join(sentences).strip()

    def revive(self, runs: Iterable[ProviderRun]) -> None:
        """Make sessions ready to be timed again, if a later refusal or crash has replaced their worker."""
        for run in runs:
            if run.session and run.session.is_stale:
                run.run(self.workload.first.feeds)

    def about(
        self, ran: Iterable[Engine], fed: Inputs | None = None, placement: Placement | None = None
    ) -> dict[str, Any]:
        """Return the fields that every result has about its experiment.

        It places the model, unless given `placement`.
        """
        self.report("Placing the nodes", 1)
        fed = fed or self.workload.first
        rewritten = dict.fromkeys(plain_form_note(graph_of(model)) for model in (self.model, *self.others.values()))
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
    """Open an experiment on the user's providers, with a progress bar."""
    with progress() as report:
        report("Starting the worker", 0)
        with Experiment(model, workload, engines_for(providers), fallback, report) as experiment:
            yield experiment
