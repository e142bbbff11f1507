"""Takes the providers through a workload's steps, judges each step, and then times them."""

import itertools
import math
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from oxinb.analyses.compare.agreement import arbiter_for
from oxinb.analyses.compare.generators import Generators
from oxinb.analyses.compare.step_timing import StepTimer
from oxinb.analyses.compare.texts import Text, first_difference
from oxinb.errors import OxinbError
from oxinb.execution.experiment import Experiment, ProviderRun
from oxinb.execution.fixed_session import FixedSession, max_length_of, pins
from oxinb.execution.judging.judge import Judge, Judgement, why_untested
from oxinb.execution.judging.noise import Noise
from oxinb.execution.steps import AccumulatedNoise, Step, StepFailure, has_room_for_a_step, reference_steps
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import shapes_of
from oxinb.model.io.companions import decode
from oxinb.runtime.failures import Ending, RuntimeFailure, WorkerLost
from oxinb.runtime.session import Change, DoesNotFit, Outputs, carrier_of, change_between
from oxinb.runtime.usage import Usage, usage_of
from oxinb.wording import count, quoted

_ADDS_UP = "On the reference's own state this step is right, so the error has added up over the steps before it."


@dataclass
class StepRow:
    """A row of `Comparison.steps`. The error is that of the worst `output`; the reference's rows have none."""

    provider: str
    step: int
    ms: float = math.nan
    error: float = math.nan
    passed: bool | None = None
    on_device_ms: float = math.nan
    cache: int = 0
    token: float = math.nan
    text: str = ""
    output: str = ""
    type: str = ""
    tolerance: float = math.nan
    noise_tolerance: float = math.nan
    score: float = math.nan
    finding: str = ""
    at_fault: str | None = None
    opinion: str = ""


class Stepping:
    """The first of the runs is the reference. Those that are not `judged` are only timed."""

    def __init__(
        self,
        experiment: Experiment,
        judge: Judge,
        runs: list[ProviderRun],
        random: Collection[str],
        is_stage: bool = False,
    ) -> None:
        self._experiment, self._judge, self._random, self._is_stage = experiment, judge, random, is_stage
        self._workload, self._state = experiment.workload, experiment.workload.state
        self._reference, self._runs = runs[0], [each for each in runs if each.session and not each.cause]
        self._carrier = carrier_of(self._state)
        self._generators = Generators(experiment)
        self.texts: list[Text] = []
        self.usages: dict[str, Usage] = {}  # of the fixed caches, which are all that their providers need
        self._script: list[Change] = []
        self._last: Step | None = None
        self._wrong: set[str] = set()
        self.notes: list[str] = []
        self.gaps: list[str] = []  # why steps that could hide a fault were not run
        self.reached = [each.feeds for each in self._workload.sets]  # for the branches: all sets, and one later step

    def measure(self, seconds: float, judged: Collection[str]) -> list[StepRow]:
        if self._workload.steps == 1 or self._reference.cause:
            unmatched = [*self._state.carry, *self._state.unmatched]
            if unmatched:
                self.notes.append(f"The model seems to keep state ({quoted(unmatched, most=2)}), but was run once.")
            return []
        with self._generators:
            self._runs = [run for run in self._runs if self._takes_steps(run, run.label in judged)]
            if self._state.tokens and not self._is_stage:
                self._write()
            rows = self._judge_and_time(seconds, judged)
            self.usages = {label: found for label, each in self._generators.fixed.items() if (found := usage_of(each))}
        return rows

    def _takes_steps(self, run: ProviderRun, is_judged: bool) -> bool:
        if self._is_stage:
            is_fixed = self._state.tokens and (pins(run.engine) or max_length_of(run.engine))
            return run is self._reference or not is_fixed
        try:
            self.notes += filter(None, [self._generators.prepare(run)])
        except RuntimeFailure as failure:
            if run is self._reference:
                raise
            (self.gaps if is_judged else self.notes).append(f"'{run.label}' could not fix its cache. {failure}")
            return False
        return True

    def _write(self) -> None:
        """Let each provider write by itself. By default the steps then go as far as any difference or failure."""
        found = self._generators.texts(self._runs)
        self.texts = list(filter(None, found.values()))
        if self.texts and not self._workload.asked:
            reference = self.texts[0]
            last = (first_difference(reference, each) if each else len(reference.tokens) - 1 for each in found.values())
            steps = max(self._workload.steps, *((each or 0) + 1 for each in last))
            self._workload = replace(self._workload, steps=steps)

    def _judge_and_time(self, seconds: float, judged: Collection[str]) -> list[StepRow]:
        first, *others = _shared(self._led(), len(self._runs))
        passes: list[Iterator[StepRow]] = [(self._row(self._reference, step, step.outputs) for step in first)]
        passes += (
            self._followed(run, steps, run.label in judged) for run, steps in zip(self._runs[1:], others, strict=True)
        )
        if self._experiment.one_at_a_time:  # the reference's steps are then all held
            columns = [self._alone(run, each) for run, each in zip(self._runs, passes, strict=True)]
        else:
            columns = [list(filter(None, each)) for each in zip(*itertools.zip_longest(*passes), strict=True)]
        if len(self._script) < 2:
            return []
        given = sum(
            any(row.is_given for row in each.rows if row.name == self._state.tokens) for each in self._workload.sets
        )
        if given > 1:
            self.notes.append(f"The steps go on from the first of the {given:,} prompts only.")
        self._time(columns, seconds)
        rows = [row for each in columns for row in each]
        self._add_text(rows)
        return rows

    def _alone(self, run: ProviderRun, rows: Iterator[StepRow]) -> list[StepRow]:
        found = list(rows)
        self._generators.rest(run)
        return found

    def _led(self) -> Iterator[Step]:
        assert self._reference.session
        try:
            for step in reference_steps(self._reference.graph, self._reference.session, self._workload):
                self._experiment.report(f"Step {step.number + 1:,}", step.number / self._workload.steps)
                before = (self._last.feeds, self._last.outputs) if self._last else ({}, {})
                self._script.append(change_between(*before, step.feeds))
                self._last = step
                self.reached += [step.feeds] * (step.number == 1)
                yield step
        except StepFailure as failure:
            if self._workload.asked:
                raise
            ran = count(len(self._script), "time") if self._script[1:] else "once"
            # With no room for a further position, there is no next step that could go wrong.
            is_gap = len(self._script) < 2 and has_room_for_a_step(self._reference.graph, self._workload)
            (self.gaps if is_gap else self.notes).append(f"The model seems to keep state, but was run {ran}. {failure}")

    def _followed(self, run: ProviderRun, steps: Iterator[Step], is_judged: bool) -> Iterator[StepRow]:
        assert run.session
        own, accumulated = Feeds(), AccumulatedNoise(run.graph, self._state)
        fixed, later = self._generators.fixed.get(run.label), list[int]()
        for step in steps:
            if pins(run.engine) and not fixed and shapes_of(step.feeds) != self._workload.first.shapes:
                why = f" {self._generators.unfixed.get(run.label, '')}".rstrip()
                if self._workload.asked:
                    raise OxinbError(f"'{run.label}' cannot take step {step.number}: pinned shapes cannot grow.{why}")
                (self.gaps if is_judged else self.notes).append(
                    f"'{run.label}' did not run step {step.number} or any later one: pinned shapes cannot grow with "
                    f"the model's state.{why} Unpin it to test the steps, or set them to 1."
                )
                break
            try:
                feeds = step.feeds | own
                later += feeds[self._state.tokens].ravel().tolist() if fixed and step.number else []
                outputs = self._fixed_step(fixed, step, later) if fixed else run.session.step(feeds)[0]
            except DoesNotFit as error:
                text = f"'{run.label}' cannot take step {step.number}. {error}"
                if self._workload.asked:
                    raise OxinbError(text) from None
                (self.gaps if is_judged and step.number < 2 else self.notes).append(text)
                break
            except (RuntimeFailure, WorkerLost) as failure:
                if isinstance(failure, WorkerLost) and failure.ending is not Ending.CRASHED:
                    raise
                blame = run.engine.runs_on if run.graph is self._reference.graph else None
                row = StepRow(run.label, step.number, error=math.inf, score=-math.inf, cache=step.cached)
                yield replace(row, finding=str(failure), at_fault=blame)
                break
            own, row = {} if fixed else self._carrier.carried(feeds, outputs), self._row(run, step, outputs)
            noise = None if run.label in self._wrong else accumulated.noise(step)
            if is_judged and not self._judge_step(row, run, step, outputs, noise):
                self._wrong.add(run.label)
            yield row
        for _ in steps:  # or the steps that it missed would be held for it
            pass

    def _fixed_step(self, fixed: FixedSession, step: Step, later: list[int]) -> Outputs:
        """It scores only the last position, so the reference's logits stand in for those before."""
        logits = np.array(step.outputs[self._state.logits])
        last = self._carrier.last_scores({self._state.logits: logits})  # a view
        last[:] = fixed.scores_after(self._state, self._workload.first.feeds, later)
        return {self._state.logits: logits}

    def _row(self, run: ProviderRun, step: Step, outputs: Outputs) -> StepRow:
        row = StepRow(run.label, step.number, cache=step.cached if self._state.tokens or self._state.masks else 0)
        if self._state.tokens and np.size(outputs[self._state.logits]):
            row.token = float(self._carrier.last_scores(outputs)[0].argmax())
        return row

    def _judge_step(self, row: StepRow, run: ProviderRun, step: Step, outputs: Outputs, noise: Noise | None) -> bool:
        """Whether it is right. Without a `noise` it has gone wrong before."""
        expected = {name: each for name, each in step.outputs.items() if name not in self._random}
        if run.label in self._generators.fixed:
            expected = {name: each for name, each in expected.items() if name in outputs}
        judged = self._judge.outputs(expected, outputs, noise)
        tested = {
            name: each for name, each in judged.items() if not (each.passed and why_untested(each.found, step.feeds))
        }
        if not tested:
            return True
        # An output that is left to the tolerance stands for the step only if it fails, or no other is tested.
        scored = {name for name in tested if self._judge.metric_for(name)}
        failed = {name for name in tested if not tested[name].passed}
        row.output = max(sorted(failed - scored or scored or tested), key=lambda n: (n in failed, tested[n].error))
        worst = tested[row.output]
        if metric := self._judge.metric_for(row.output):
            row.score = metric.score(expected, outputs, self._state.carry.values())
        if (
            noise
            and step.number
            and run.label not in self._generators.fixed
            and not (metric and metric.passed(row.score))
        ):
            worst = self._with_opinion(row, run, step, outputs, worst)
        row.error, row.noise_tolerance = worst.error, worst.noise_tolerance
        row.type, row.finding = worst.found.type, worst.found.finding
        return (metric.passed(row.score) if metric else worst.passed) is not False

    def _with_opinion(
        self, row: StepRow, run: ProviderRun, step: Step, outputs: Outputs, worst: Judgement
    ) -> Judgement:
        """On the reference's inputs, so that a node is blamed only for what it does in this step."""
        noise = Noise(run.graph, step.feeds)
        if (arbiter := arbiter_for(self._judge, noise, self._reference, step.outputs, run, outputs)) is None:
            return worst
        worst = arbiter.confirm(row.output, worst)
        if worst.passed is False and not isinstance(again := run.attempt(step.feeds), RuntimeFailure):
            arbiter = arbiter_for(self._judge, noise, self._reference, step.outputs, run, again) or arbiter
            alone = replace(self._judge, metric=None).output(
                row.output, step.outputs[row.output], again[row.output], noise
            )
            if arbiter.confirm(row.output, alone).passed:
                row.opinion = _ADDS_UP
            else:
                self._experiment.report("Getting a third opinion", 0)
                opinion = arbiter.on(row.output)
                row.at_fault, row.opinion = opinion.at_fault, opinion.text
        return worst

    def _time(self, columns: list[list[StepRow]], seconds: float) -> None:
        ran = [[row for row in rows if row.finding == "" or row.output] for rows in columns]
        forced = [int(row.token) for row in columns[0] if row.token >= 0]
        timer = StepTimer(self._experiment, self._generators, self._script, forced, self._random, self._wrong)
        times = timer.measure([(run, len(rows)) for run, rows in zip(self._runs, ran, strict=True) if rows], seconds)
        for row in (row for rows in ran for row in rows):
            vars(row).update((column, float(ms[row.step])) for column, ms in times[row.provider].items())
        self.notes += timer.notes

    def _add_text(self, rows: list[StepRow]) -> None:
        with suppress(OxinbError):
            tokens = {row.token for row in rows if row.token >= 0}
            words = {token: decode(self._reference.graph, [int(token)], special=True) for token in tokens}
            for row in rows:
                row.text = words.get(row.token) or ""


def _shared(steps: Iterator[Step], readers: int) -> list[Iterator[Step]]:
    """Like itertools.tee, which would keep 57 steps, each with its cache, after all have read them."""
    queues = [deque[Step]() for _ in range(readers)]

    def read(own: deque[Step]) -> Iterator[Step]:
        while True:
            for step in itertools.islice(steps, 0 if own else 1):
                for queue in queues:
                    queue.append(step)
            if not own:
                return
            yield own.popleft()

    return list(map(read, queues))
