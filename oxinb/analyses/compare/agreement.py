"""Compares each provider's outputs with the reference's, over the whole workload and a repeated run."""

import math
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from oxinb.errors import OxinbError
from oxinb.execution.experiment import Experiment, ProviderRun
from oxinb.execution.judging.difference import Measures, as_tensor, difference, unreferenced
from oxinb.execution.judging.judge import Judge, Judgement, Untested, random_outputs, why_untested
from oxinb.execution.judging.noise import Noise
from oxinb.execution.judging.opinion import Arbiter, Side
from oxinb.execution.judging.scores import top_answers
from oxinb.execution.workload import is_same
from oxinb.graph.staged import StagedGraph
from oxinb.graph.values import Array
from oxinb.model.model import graph_of
from oxinb.rows import table_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.providers import CPU
from oxinb.runtime.session import Outputs


@dataclass
class ErrorRow(Measures):
    """A row of `Comparison.errors`. `opinion` says why `at_fault` is what it is."""

    provider: str = ""
    output: str = ""
    inputs: int = 1
    noise_floor: float = math.nan
    repeat_error: float = math.nan
    top1: float = math.nan
    top5: float = math.nan
    constant: bool = False
    tolerance: float = math.nan
    passed: bool | None = None
    noise_tolerance: float = math.nan
    at_fault: str | None = None
    opinion: str = ""
    score: float = math.nan


@dataclass
class _Tally:
    """One output of one provider: its worst judgement so far, and who can say whose fault that is."""

    worst: Judgement | None = None
    arbiter: Arbiter | None = None
    tops: list[tuple[float, float]] = field(default_factory=list)

    def add(self, judgement: Judgement, arbiter: Arbiter | None = None) -> None:
        if self.worst is None or _badness(judgement) > _badness(self.worst):
            self.worst, self.arbiter = judgement, arbiter if judgement.error > 0 else None


def _badness(judgement: Judgement) -> tuple[bool, bool, float]:
    return judgement.passed is False, judgement.passed is True, judgement.error


class Agreement:
    """The first of the runs is the reference. They are left with the first input, ready to be timed."""

    def __init__(self, experiment: Experiment, judge: Judge, runs: list[ProviderRun]) -> None:
        self._experiment, self._judge, self._graph = experiment, judge, graph_of(experiment.model)
        self._reference, *self._others = runs
        self._tallies: dict[tuple[str, str], _Tally] = defaultdict(_Tally)
        self._floors: dict[str, float] = {}
        self._varying: set[str] = set()
        self.random: list[str] = []
        self._repeat_errors: dict[tuple[str, str], float] = {}
        self._inputs = 0
        self._scores: dict[str, list[float]] = defaultdict(list)

    @cached_property
    def _shares_data(self) -> bool:
        """Whether all sets have the same data of the user's. An output may depend on that alone."""
        first, *others = self._experiment.workload.sets
        data = (row.name for row in first.rows if row.is_given and np.ndim(first.feeds[row.name]) > 1)
        return bool(first.generated) and any(all(is_same(first.feeds[n], x.feeds.get(n)) for x in others) for n in data)

    def measure(self) -> tuple[pd.DataFrame, Array]:
        """A row and a histogram for each other provider and output, from the input on which it does worst."""
        if tested := [each for each in self._others if not (each.cause or self._reference.cause)]:
            self._compare(tested)
        found = [
            self._row(each, name, value)
            for each in self._others
            for name, value in (each.outputs or {}).items()
            if name in self._graph.outputs
        ]
        self._experiment.revive([self._reference, *self._others])
        table = table_of(ErrorRow, (row for row, _ in found))
        table["at_fault"] = pd.Series([row.at_fault for row, _ in found], dtype=object)
        columns = list(dict.fromkeys(["provider", "output", *table]))
        return table[columns], np.array([histogram for _, histogram in found], np.int64)

    def _compare(self, tested: list[ProviderRun]) -> None:
        reference, sets = self._reference, self._experiment.workload.sets
        first, first_noise = reference.outputs or {}, Noise(self._graph, sets[0].feeds)
        again = reference.attempt(sets[0].feeds)
        self.random = [] if isinstance(again, RuntimeFailure) else random_outputs(self._graph, first, again)
        with replace(self._experiment) as apart:  # the further session is closed before the timing
            plain = _unoptimised(apart, reference.engine)
            for number, fed in enumerate(sets):
                expected = reference.attempt(fed.feeds) if number else first
                if isinstance(expected, RuntimeFailure):
                    if fed.generated or reference.session is None:
                        continue
                    raise OxinbError(f"Input {number + 1} of {len(sets)} cannot be used. {expected}")
                self._inputs += 1
                self._varying |= {name for name in first if number and difference(first[name], expected[name]).error}
                noise = Noise(self._graph, fed.feeds) if number else first_noise
                for each in tested:
                    self._add(each, expected, each.attempt(fed.feeds) if number else each.outputs or {}, noise)
                if plain and not isinstance(own := plain.attempt(fed.feeds), RuntimeFailure):
                    for name, judgement in self._judge.outputs(expected, own).items():
                        self._floors[name] = max(self._floors.get(name, 0), judgement.error)
        reference.attempt(sets[0].feeds)
        for each in tested:
            repeated, before = each.attempt(sets[0].feeds), each.outputs or {}
            for name, value in before.items():
                self._repeat_errors[each.label, name] = (
                    math.inf if isinstance(repeated, RuntimeFailure) else difference(value, repeated[name]).error
                )
            if any(self._repeat_errors[each.label, name] for name in before):
                self._add(each, first, repeated, first_noise)

    def _add(self, run: ProviderRun, expected: Outputs, actual: Outputs | RuntimeFailure, noise: Noise) -> None:
        if metric := self._judge.metric:
            state = self._experiment.workload.state.carry.values()
            score = -math.inf if isinstance(actual, RuntimeFailure) else metric.score(expected, actual, state)
            self._scores[run.label].append(score)
        if isinstance(actual, RuntimeFailure):
            for name, value in expected.items():
                found = replace(unreferenced(value), error=math.inf, finding=str(actual))
                self._tallies[run.label, name].add(Judgement(found, 0))
            return
        arbiter = arbiter_for(self._judge, noise, self._reference, expected, run, actual)
        noise = noise if run.graph is self._graph else Noise(run.graph, noise.feeds)
        for name, value in expected.items():
            judgement = self._judge.output(name, value, actual[name], None if name in self.random else noise)
            tally, untested = self._tallies[run.label, name], Untested.RANDOM if name in self.random else None
            if untested := untested or (why_untested(judgement.found, noise.feeds) if judgement.passed else None):
                judgement = replace(judgement, found=replace(judgement.found, error=math.nan, finding=untested))
            elif tops := top_answers(name, value, actual[name]):
                tally.tops.append(tops)
            tally.add(judgement, arbiter)

    def _row(self, run: ProviderRun, name: str, value: Any) -> tuple[ErrorRow, Array]:
        if (tally := self._tallies.get((run.label, name))) is None or tally.worst is None:
            untested = Untested.NO_REFERENCE if self._reference.outputs is None else Untested.FELL_BACK
            found = replace(unreferenced(value), finding=untested)
            return ErrorRow(**found.measures, provider=run.label, output=name), found.histogram
        if tally.arbiter:
            tally.worst = tally.arbiter.confirm(name, tally.worst)
        row = ErrorRow(**tally.worst.found.measures, provider=run.label, output=name, inputs=self._inputs)
        row.noise_floor, row.noise_tolerance = self._floors.get(name, math.nan), tally.worst.noise_tolerance
        row.repeat_error = self._repeat_errors.get((run.label, name), math.nan)
        flat = as_tensor((self._reference.outputs or run.outputs or {})[name])[0].ravel()
        is_flat = flat.size > 1 and bool((flat == flat[0]).all())
        row.constant = name not in self._varying and (is_flat or (self._inputs > 1 and not self._shares_data))
        if tally.tops:
            row.top1, row.top5 = np.mean(tally.tops, axis=0)
        if metric := self._judge.metric:
            row.score = metric.pooled(self._scores[run.label])
        if tally.arbiter and tally.worst.passed is False and not (metric and metric.passed(row.score)):
            self._experiment.report("Getting a third opinion", 0)
            opinion = tally.arbiter.on(name)
            row.at_fault, row.opinion = opinion.at_fault, opinion.text
        return row, tally.worst.found.histogram


def arbiter_for(
    judge: Judge, noise: Noise, reference: ProviderRun, expected: Outputs, run: ProviderRun, actual: Outputs
) -> Arbiter | None:
    """None between two files, which may well differ, and for a pipeline, whose stages have their own."""
    if run.graph is not reference.graph or isinstance(run.graph, StagedGraph):
        return None
    return Arbiter(replace(judge, metric=None), noise, Side(reference.engine, expected), Side(run.engine, actual))


def _unoptimised(experiment: Experiment, engine: Engine) -> ProviderRun | None:
    """The CPU with its optimisations switched the other way, whose error is the noise floor."""
    if engine.runs_on != CPU:
        return None
    level = "all" if engine.provider.optimization == "none" else "none"
    run = experiment.start(replace(engine.with_options(optimization=level), reuses_buffers=False))
    return run if run.session else None
