"""Compares each provider's outputs with the reference's, over the whole workload and a repeated run."""

import math
from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from oxinb.errors import OxinbError
from oxinb.execution.experiment import Experiment, ProviderRun
from oxinb.execution.fixed_session import pins
from oxinb.execution.judging.difference import Measures, as_tensor, difference, without_reference
from oxinb.execution.judging.judge import Judge, Judgement, Untested, random_outputs, why_untested
from oxinb.execution.judging.metric import SIMILARITY
from oxinb.execution.judging.noise import Noise
from oxinb.execution.judging.opinion import Arbiter, Side
from oxinb.execution.judging.scores import top_answers
from oxinb.execution.other_inputs import is_well_defined
from oxinb.execution.workload import is_same
from oxinb.graph.staged import StagedGraph
from oxinb.graph.values import Array, is_float
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.roles import is_mask
from oxinb.model.model import graph_of
from oxinb.rows import table_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.providers import CPU
from oxinb.runtime.session import Outputs

_TIES = 0.01


@dataclass
class ErrorRow(Measures):
    """A row of `Comparison.errors`. `opinion` says why `at_fault` is what it is.

    `where` describes the input, if it is one that oxinb added to the workload.
    """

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
    where: str = ""


@dataclass(frozen=True)
class Probe:
    """An input beside the workload's. `where` ends a sentence about it.

    only: the outputs for whose sake its values were made up, perhaps far from any that the model will meet.
    """

    where: str
    only: Collection[str] = ()
    is_resized: bool = False


@dataclass
class _Tally:
    """One output of one provider: its worst judgement so far, and who can say whose fault that is."""

    worst: Judgement | None = None
    arbiter: Arbiter | None = None
    probe: Probe | None = None
    has_failed: bool = False  # to run
    inputs: int = 0
    tops: list[tuple[float, float]] = field(default_factory=list)

    def add(self, judgement: Judgement, arbiter: Arbiter | None, probe: Probe | None, has_failed: bool = False) -> None:
        if self.worst is None or _badness(judgement) > _badness(self.worst):
            self.worst, self.arbiter = judgement, arbiter if judgement.error > 0 else None
            self.probe, self.has_failed = probe, has_failed


def is_flat(value: Any) -> bool:
    """Whether all its elements are equal. A single one counts only if it is a float of 0."""
    flat = as_tensor(value)[0].ravel()
    return bool((flat == flat[0]).all() if flat.size > 1 else is_float(flat.dtype) and not flat.any())


def _may_be_tie(judgement: Judgement) -> bool:
    """Whether very few labels differ. Between two files, nobody can tell that from rounding."""
    found = judgement.found
    return "float" not in found.type and 0 < found.mismatches <= found.elements * _TIES


def _badness(judgement: Judgement) -> tuple[bool, bool, float]:
    return judgement.passed is False, judgement.passed is True, judgement.error


class Agreement:
    """Collects each output's worst error. The first of the runs is the reference.

    runs: the reference and those that are held against it; empty if there are none.
    varying: outputs that the workload's inputs changed.
    unchanging: those that get no verdict, because no input changed them.
    """

    def __init__(self, experiment: Experiment, judge: Judge, runs: list[ProviderRun]) -> None:
        self._experiment, self._judge, self._graph = experiment, judge, graph_of(experiment.model)
        self._reference, *self._others = runs
        compared = [each for each in self._others if not (each.cause or self._reference.cause)]
        self.runs = [self._reference, *compared] if compared else []
        self.random: list[str] = []
        self.unchanging: Collection[str] = ()
        self._tallies: dict[tuple[str, str], _Tally] = defaultdict(_Tally)
        self._floors: dict[str, float] = {}
        self.varying: set[str] = set()
        self._repeat_errors: dict[tuple[str, str], float] = {}
        self._inputs = 0
        self._scores: dict[str, list[float]] = defaultdict(list)

    def measure(self) -> None:
        """Go through the workload. The runs are left with its first input, ready to be timed."""
        if not self.runs:
            return
        (reference, *tested), sets = self.runs, self._experiment.workload.sets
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
                self.varying |= {name for name in first if number and difference(first[name], expected[name]).error}
                noise = Noise(self._graph, fed.feeds) if number else first_noise
                is_resized = any(fed.shapes.get(row.name) != sets[0].shapes.get(row.name) for row in fed.generated)
                for each in (run for run in tested if not (is_resized and pins(run.engine))):  # by oxinb's own choice
                    actual = each.attempt(fed.feeds) if number else each.outputs or {}
                    self._add(reference, each, expected, actual, noise)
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
                self._add(reference, each, first, repeated, first_noise)

    def add(self, runs: list[ProviderRun], feeds: Feeds, expected: Outputs, probe: Probe) -> bool:
        """Judge one more input, on which the first of `runs` gave `expected`. Returns whether all agree on it."""
        (reference, *others), noise = runs, Noise(runs[0].graph, feeds)
        answers = [(each, each.attempt(feeds)) for each in others]
        expected = {name: each for name, each in expected.items() if name not in self.random}
        differs = (isinstance(own, RuntimeFailure) or self._judge.wrong(expected, own) for _, own in answers)
        if (
            probe.is_resized
            and any(differs)
            and not is_well_defined(reference.engine, reference.graph, feeds, expected)
        ):
            return True
        for name in probe.only or expected:
            for each in others:
                self._tallies[each.label, name].inputs += 1
        verdicts = [self._add(reference, each, expected, actual, noise, probe) for each, actual in answers]
        return all(verdicts)

    @property
    def constant(self) -> set[str]:
        """The outputs that the workload's inputs did not change, though they might have."""
        had_a_chance = (self._inputs > 1 and not self._shares_data) or self._is_silent
        first = self._reference.outputs or {}
        tested = {name for (_, name), each in self._tallies.items() if each.worst and each.worst.passed is not None}
        return {name for name in (tested & first.keys()) - self.varying if had_a_chance or is_flat(first[name])}

    @property
    def is_beyond_any_tolerance(self) -> bool:
        errors = (each.worst.error for each in self._tallies.values() if each.worst)
        return math.inf in errors and not self._judge.metric

    def table(self) -> tuple[pd.DataFrame, Array]:
        """A row and a histogram for each other provider and output, from the input on which it does worst."""
        constant = self.constant
        found = [
            self._row(each, name, value, name in constant)
            for each in self._others
            for name, value in (each.outputs or {}).items()
            if name in self._graph.outputs
        ]
        table = table_of(ErrorRow, (row for row, _ in found))
        table["at_fault"] = pd.Series([row.at_fault for row, _ in found], dtype=object)
        columns = list(dict.fromkeys(["provider", "output", *table]))
        return self._judge.table(table[columns]), np.array([histogram for _, histogram in found], np.int64)

    @cached_property
    def _is_silent(self) -> bool:
        """Whether the user's data is one value throughout, as in silence or a blank picture."""
        first, state = self._experiment.workload.first, self._experiment.workload.state
        given = (row for row in first.rows if row.is_given and row.name not in state.filled and not is_mask(row.name))
        return any(
            row.type.startswith(("float", "uint8")) and np.size(v := first.feeds[row.name]) > 1 and is_flat(v)
            for row in given
        )

    @cached_property
    def _shares_data(self) -> bool:
        """Whether all sets have the same data of the user's. An output may depend on that alone."""
        first, *others = self._experiment.workload.sets
        data = (row.name for row in first.rows if row.is_given and np.ndim(first.feeds[row.name]) > 1)
        return bool(first.generated) and any(all(is_same(first.feeds[n], x.feeds.get(n)) for x in others) for n in data)

    def _add(
        self,
        reference: ProviderRun,
        run: ProviderRun,
        expected: Outputs,
        actual: Outputs | RuntimeFailure,
        noise: Noise,
        probe: Probe | None = None,
    ) -> bool:
        """Returns whether each output is within its tolerance."""
        names = [name for name in expected if not (probe and probe.only) or name in probe.only]
        if isinstance(actual, RuntimeFailure):
            self._scores[run.label].append(-math.inf)
            for name in names:
                found = replace(without_reference(expected[name]), error=math.inf, finding=str(actual))
                self._tallies[run.label, name].add(Judgement(found, 0), None, probe, has_failed=True)
            return False
        arbiter = arbiter_for(self._judge, noise, reference, expected, run, actual)
        noise, judgements = noise if run.graph is reference.graph else Noise(run.graph, noise.feeds), []
        for name in names:
            value = expected[name]
            judgement = self._judge.output(name, value, actual[name], None if name in self.random else noise)
            if probe and probe.only and not arbiter and _may_be_tie(judgement):
                continue
            tally, untested = self._tallies[run.label, name], Untested.RANDOM if name in self.random else None
            if untested := untested or (why_untested(judgement.found, noise.feeds) if judgement.passed else None):
                judgement = replace(judgement, found=replace(judgement.found, error=math.nan, finding=untested))
            elif not probe and (tops := top_answers(name, value, actual[name])):
                tally.tops.append(tops)
            tally.add(judgement, arbiter, probe)
            judgements.append(judgement)
        is_right = all(each.passed is not False for each in judgements)
        if (metric := self._judge.metric) and not (probe and is_right):
            # The user's own function is for the user's inputs, so on others the tolerance decides.
            workload, is_asked = self._experiment.workload, not (probe and metric.function)
            state = () if metric.name == SIMILARITY and workload.steps == 1 else workload.state.carry.values()
            own = {name: expected[name] for name in names}
            self._scores[run.label].append(metric.score(own, actual, state) if is_asked else -math.inf)
        return is_right

    def _row(self, run: ProviderRun, name: str, value: Any, is_constant: bool) -> tuple[ErrorRow, Array]:
        if (tally := self._tallies.get((run.label, name))) is None or tally.worst is None:
            untested = Untested.NO_REFERENCE if self._reference.outputs is None else Untested.FELL_BACK
            found = replace(without_reference(value), finding=untested)
            return ErrorRow(**found.measures, provider=run.label, output=name), found.histogram
        worst = tally.arbiter.confirm(name, tally.worst) if tally.arbiter else tally.worst
        row = ErrorRow(**worst.found.measures, provider=run.label, output=name, inputs=self._inputs + tally.inputs)
        row.noise_floor, row.noise_tolerance = self._floors.get(name, math.nan), worst.noise_tolerance
        row.repeat_error = self._repeat_errors.get((run.label, name), math.nan)
        row.constant, row.where = is_constant, tally.probe.where.strip() if tally.probe else ""
        if tally.tops:
            row.top1, row.top5 = np.mean(tally.tops, axis=0)
        if metric := self._judge.metric_for(name):
            row.score = metric.pooled(self._scores[run.label])
        is_untested = bool(name in self.unchanging and worst.passed)
        if tally.has_failed and run.graph is self._reference.graph:
            row.at_fault = run.engine.runs_on
        elif tally.arbiter and worst.passed is False and not (metric and metric.passed(row.score)):
            self._experiment.report("Getting a third opinion", 0)
            opinion = tally.arbiter.on(name)
            # Values far from the usual may overflow or tie, which says nothing about those that the model will meet.
            is_untested = bool(tally.probe and tally.probe.only and opinion.settled and not opinion.at_fault)
            row.at_fault, row.opinion = opinion.at_fault, "" if is_untested else opinion.text
        if is_untested:
            row.error, row.finding, row.where = math.nan, Untested.CONSTANT, ""
        return row, worst.found.histogram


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
