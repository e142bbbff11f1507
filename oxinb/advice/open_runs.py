"""The sessions of candidates. Creating one takes seconds, so the one that was checked is the one that is timed."""

import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from oxinb.advice.candidate import STAY_ON_CPU, Candidate
from oxinb.backends.registry import engines_for
from oxinb.execution.experiment import Experiment, ProviderRun
from oxinb.execution.footprint import why_not_together
from oxinb.execution.timing import without_spinning
from oxinb.graph.graph import ModelGraph
from oxinb.model.model import Model, graph_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.providers import CPU, Provider


def as_run(candidate: Candidate, engine: Engine, graph: ModelGraph | None = None) -> tuple[Engine, Model]:
    """In stages, where the candidate keeps nodes on the CPU. `graph` is derived from its own."""
    graph = graph or graph_of(candidate)
    if not candidate._on_cpu or engine.runs_on == CPU:
        return engine, Model(candidate.name, graph)
    whole, providers = candidate._split(graph)
    stages = {name: Engine.cpu(engine.host) for name, each in providers.items() if each._kind == CPU}
    return replace(engine, stages=stages), Model(candidate.name, whole)


class OpenRuns:
    """Only the latest and the `baseline` stay open, so that a model is not in GPU memory a dozen times over."""

    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._numbers = experiment, itertools.count()
        self._open: dict[Candidate, ProviderRun] = {}
        self.baseline: Candidate | None = None

    def engine_for(self, provider: Provider) -> Engine:
        (engine,) = self._experiment.engines
        if provider._kind == CPU:
            return Engine(engine.host, provider)
        is_moved = (provider._kind, provider.runtime) != (engine.provider._kind, engine.provider.runtime)
        return replace(engines_for([provider])[0] if is_moved else engine, provider=provider)

    @contextmanager
    def of(self, *candidates: Candidate) -> Iterator[list[ProviderRun]]:
        """Each has just run the first inputs."""
        distinct = list(dict.fromkeys(candidates))
        self.close(but=(self.baseline, *distinct))
        # Beside these two, a third session checks a rewrite or profiles the model.
        crowded = why_not_together(graph_of(distinct[-1]), [*self._experiment.engines] * 3)
        apart = bool(why_not_together(graph_of(distinct[-1]), [self.engine_for(each.provider) for each in distinct]))
        try:
            yield [self._started(each, apart) for each in distinct]
        except BaseException:
            self.close()
            raise
        if crowded:
            self.close()

    def close(self, but: tuple[Candidate | None, ...] = ()) -> None:
        for candidate in [each for each in self._open if each not in but]:
            if session := self._open.pop(candidate).session:
                session.release()

    def _started(self, candidate: Candidate, apart: bool) -> ProviderRun:
        if (run := self._open.get(candidate)) and run.session:
            run.run(self._experiment.workload.first.feeds)
            return run
        engine = self.engine_for(candidate.provider).with_options(label=f"candidate {next(self._numbers)}")
        # The CPU keeps its spinning, as in a user's loop: waking its threads can take longer than a short call.
        engine = engine if candidate._label == STAY_ON_CPU else without_spinning(engine)
        # A session that takes turns would keep its outputs on every set in memory.
        workload = replace(self._experiment.workload, sets=[self._experiment.workload.first])
        experiment = replace(self._experiment, workload=workload, one_at_a_time=apart)
        self._open[candidate] = experiment.start(*as_run(candidate, engine))
        return self._open[candidate]
