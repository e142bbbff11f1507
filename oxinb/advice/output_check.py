"""Runs one candidate on examples, and compares its outputs with the reference's."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from oxinb.advice.candidate import Candidate
from oxinb.advice.move import FLOAT16
from oxinb.advice.reference import Reference, Run
from oxinb.advice.trial import Outcome
from oxinb.execution.example import Example
from oxinb.execution.judging.judge import Judge, Judgement
from oxinb.execution.judging.metric import SIMILARITY, Metric
from oxinb.execution.judging.opinion import Arbiter, Side
from oxinb.execution.judging.scores import top_agreement, top_answers
from oxinb.execution.workload import Workload
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.given import Feeds
from oxinb.rewrites.reductions import Classes
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, WorkerLost
from oxinb.runtime.providers import CPU
from oxinb.runtime.session import Outputs, carrier_of
from oxinb.wording import shorten

_LOOSE_CHECK = (
    "On these inputs, mere rounding changes '{}' greatly even on the CPU, so its values could be checked only loosely. "
    "For a firmer check, pass a metric for your task, such as 'cosine', or 'spectrum' for sound."
)


@dataclass
class OutputCheck:
    """One pass of a candidate, on one engine, over some examples.

    A `metric` judges the workload as a whole. Examples that oxinb made, at other sizes or on forced branches, have a
    `where`, and are judged one by one.
    """

    candidate: Candidate
    engine: Engine
    original: ModelGraph
    workload: Workload
    reference: Reference
    judge: Judge
    metric: Metric | None
    _scores: list[float] = field(default_factory=list)
    _top1_shares: list[float] = field(default_factory=list)
    _own_state: dict[int, Feeds] = field(default_factory=dict)  # for the next step, by its number

    def over(self, examples: Iterable[Example], run: Run, so_far: Outcome) -> Outcome:
        """Check the examples up to the first that goes wrong, and return `so_far` with what that adds."""
        outcome = so_far
        for example in () if outcome.objection else examples:
            try:
                actual = self._run(run, example)
            except (RuntimeFailure, WorkerLost) as failure:
                if self.reference.drop_if_ill_defined(example):
                    continue
                if isinstance(failure, WorkerLost):
                    raise
                opening = f"It fails{_place_of(example)}. " if _place_of(example) else ""
                return replace(outcome, objection=f"{opening}{failure}", example=example, has_failed=True)
            checked = self._check_example(example, actual, outcome)
            if checked.objection and not self.reference.drop_if_ill_defined(example):
                return checked
            outcome = replace(outcome, caveat=checked.caveat) if checked.objection else checked
        return self._with_scores(outcome)

    def _run(self, run: Run, example: Example) -> Outputs:
        """Run an example. Over the steps a rounded candidate carries its own state, since its errors add up in use."""
        is_step = example.step or example is self.reference.examples[0]
        if not (is_step and self.candidate._is_rounded and self.workload.state.carry):
            return run(example.feeds)
        outputs = run(feeds := example.feeds | self._own_state.get(example.step, {}))
        self._own_state = {example.step + 1: carrier_of(self.workload.state).carried(feeds, outputs)}
        return outputs

    def _check_example(self, example: Example, actual: Outputs, outcome: Outcome) -> Outcome:
        """Judge one example's outputs by the metric, and then each by its tolerance."""
        expected, actual = self._restore_reduced(example.outputs, actual)
        metric, carried = self.metric, self.workload.state.carry.values()
        if metric and not example.where:  # the user's function may read an output that is dropped
            left_out = () if self._uses(SIMILARITY) and self.workload.steps == 1 else carried
            self._scores.append(metric.score(expected, expected | actual, left_out))
        elif metric and self._uses(SIMILARITY):
            score = metric.score(expected, actual, carried)
            if metric.passed(score) is False:
                text = f"On {self._device}, {example.where.strip()}, it has {metric.words(score)}."
                return replace(outcome, objection=text, example=example, score=score)
        return self._check_outputs(example, expected, actual, outcome)

    def _check_outputs(self, example: Example, expected: Outputs, actual: Outputs, outcome: Outcome) -> Outcome:
        """Add the outputs' largest error to `outcome`, and object to the worst that is wrong."""
        errors, wrong = [outcome.error], dict[str, Judgement]()
        for name in (name for name in expected if name in actual and name not in self.reference.random_outputs):
            judgement = self._judge_output(name, example, expected, actual)
            errors.append(judgement.error)
            if judgement.passes_by_large_noise and self.candidate.fixes:
                outcome = replace(outcome, caveat=_LOOSE_CHECK.format(shorten(name, 40)))
            if judgement.passed is False and self._is_binding(name, example, judgement):
                wrong[name] = judgement
            if (self._is_float16 or self.candidate._is_quantised) and not example.where:
                self._top1_shares += self._top1_share(name, expected[name], actual[name])
        outcome = replace(outcome, error=float(np.fmax.reduce(errors)))
        if not wrong:
            return outcome
        worst = max(wrong, key=lambda name: wrong[name].error)
        is_against_cpu = self.reference.engine.runs_on == CPU and not self.reference.uses_evaluator
        whose = "CPU" if is_against_cpu and not self.candidate.fixes else "original"
        text = f"'{shorten(worst, 40)}' differs from the {whose}'s{_place_of(example)}: {wrong[worst].description}."
        return replace(outcome, objection=f"On {self._device}, {text}", example=example, output=worst)

    def _judge_output(self, name: str, example: Example, expected: Outputs, actual: Outputs) -> Judgement:
        """Hold one output against its tolerance. The unchanged model's first pass is confirmed by a third opinion."""
        candidate = self.candidate
        # Float32's noise explains nothing of float16's, and takes long to measure.
        is_coarse = candidate._is_quantised or (self._is_float16 and "float" in self.original.outputs[name].name)
        noise = None if is_coarse or (self.metric and not example.where) else example.noise
        judgement = self.judge.output(name, expected[name], actual[name], noise)
        if noise and judgement.passed and not candidate.fixes and example is self.reference.examples[0]:
            sides = Side(self.reference.engine, expected), Side(self.engine, actual)
            return Arbiter(self.judge, noise, *sides).confirm(name, judgement)
        return judgement

    def _is_binding(self, name: str, example: Example, judgement: Judgement) -> bool:
        """True if a missed tolerance rejects the candidate, and is not left to the metric."""
        if not self.metric:
            return True
        is_broken = judgement.error == math.inf
        if self.candidate._is_quantised:
            return name in self.metric.exempt or (is_broken and judgement.found.nan + judgement.found.inf > 0)
        # On other sizes and branches, a rewrite must still be what it claims.
        return bool(example.where) and (is_broken or not self._is_float16)

    def _with_scores(self, outcome: Outcome) -> Outcome:
        """Add the scores over the whole workload, and object if the metric misses its threshold."""
        if self._top1_shares:
            outcome = replace(outcome, top1=float(np.mean(self._top1_shares)))
        if not (self.metric and self._scores):
            return outcome
        outcome = replace(outcome, score=self.metric.pooled(self._scores))
        if self.metric.passed(outcome.score):
            return outcome
        text = f"On {self._device}, it has {self.metric.words(outcome.score)}."
        return replace(outcome, objection=text, example=self.reference.examples[0])

    def _restore_reduced(self, expected: Outputs, actual: Outputs) -> tuple[Outputs, Outputs]:
        """Give each reduced output the form of the original's. For top-1, that is a row of scores for each choice."""
        for name, reduction in self.candidate._reduced.items():
            whole, is_by_tolerance = expected[name], not self.metric or name in self.metric.exempt
            if isinstance(reduction, Classes) and self.candidate._is_quantised and is_by_tolerance:
                whole = reduction.without_offset(whole)  # float16's error grows with it, but that of weights does not
            pair = [whole, reduction.restored(whole, actual[name])]
            if self._uses("top1") and isinstance(reduction, Classes) and pair[0].shape == pair[1].shape:
                pair = list(map(reduction.rows, pair))
            expected, actual = expected | {name: pair[0]}, actual | {name: pair[1]}
        return expected, actual

    def _top1_share(self, name: str, expected: Any, actual: Any) -> list[float]:
        """The share of choices with the same best class, in a list that is empty unless the output is scores."""
        reduction = self.candidate._reduced.get(name)
        if isinstance(reduction, Classes) and expected.shape == actual.shape and expected.size:
            wanted, got = (scores if self._uses("top1") else reduction.rows(scores) for scores in (expected, actual))
            return [top_agreement(wanted, got, 1)]
        return list((top_answers(name, expected, actual) or ())[:1])

    def _uses(self, metric_name: str) -> bool:
        return bool(self.metric and self.metric.name == metric_name)

    @property
    def _is_float16(self) -> bool:
        return FLOAT16 in self.candidate._permissions

    @property
    def _device(self) -> str:
        return "the CPU" if self.engine.runs_on == CPU else self.engine.title


def _place_of(example: Example) -> str:
    """Say which step, size or branch it is, as the end of a sentence. Empty for a first call of the workload."""
    return f" in step {example.step}" if example.step else example.where
