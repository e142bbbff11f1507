"""Checks a candidate: where its nodes run, and whether its outputs are the original's."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property

import numpy as np
from onnx import NodeProto

from oxinb.advice.candidate import Candidate
from oxinb.advice.fix import FLOAT16, OUTPUTS, RUNTIME
from oxinb.advice.open_runs import OpenRuns, as_run
from oxinb.advice.reference import Reference, running, steerable
from oxinb.backends.protocol import Effect
from oxinb.errors import OxinbError
from oxinb.execution.coverage import branch_label
from oxinb.execution.example import Example
from oxinb.execution.experiment import Experiment
from oxinb.execution.judging.judge import CONVERTED, Judge, Judgement, precision_of
from oxinb.execution.judging.opinion import Arbiter, Opinion, Side
from oxinb.execution.judging.scores import top_answers
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import Inputs, shapes_of
from oxinb.model.model import graph_of
from oxinb.model.pipeline import Pipeline
from oxinb.model.spill import Spilled
from oxinb.placement.place import place, placement_for
from oxinb.placement.result import Placement
from oxinb.rewrites.branches import Branch
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, Stage, WorkerLost, is_over_ceiling, retried
from oxinb.runtime.providers import CPU
from oxinb.wording import listing, quoted, shorten


class OnDevice(StrEnum):
    """What came of running a candidate on DirectML."""

    AGREES = "agrees"
    DIFFERS = "differs"
    FAILS = "fails"
    UNUSED = "takes no node"
    UNTESTED = "not tested"


@dataclass(frozen=True)
class Outcome:
    """`objection` is empty where the outputs are within their tolerance. It is no verdict unless they were `tested`."""

    error: float = math.nan
    top1: float = math.nan
    objection: str = ""
    tested: bool = True
    opinion: Opinion | None = None
    score: float = math.nan
    caveat: str = ""
    differs_on: Example | None = None


@dataclass(frozen=True, eq=False)
class Checked:
    """`cpu` says whether the rewrite is right, and `directml` whether its provider then gets it right too."""

    candidate: Candidate
    placement: Placement | None = None
    cpu: Outcome = Outcome()
    directml: Outcome = Outcome()
    on_directml: OnDevice = OnDevice.UNTESTED
    caveat: str = ""

    @property
    def objection(self) -> str:
        return self.cpu.objection or self.directml.objection


@dataclass(frozen=True)
class Verifier:
    """`experiment` has the original model, and the one DirectML engine."""

    experiment: Experiment
    reference: Reference
    judge: Judge

    @property
    def fed(self) -> Inputs:
        return self.experiment.workload.first

    @cached_property
    def runs(self) -> OpenRuns:
        return OpenRuns(self.experiment)

    @cached_property
    def _right(self) -> dict[str, Outcome]:
        """By digest. A session option or a split leaves the graph as it was."""
        return {}

    def check(self, candidate: Candidate) -> Checked:
        self.runs.close(but=(self.runs.baseline,))
        cpu, digest = Outcome(), graph_of(candidate).digest
        try:
            if candidate.fixes:
                cpu = self._right.get(digest) or retried(lambda: self.is_right(candidate))
        except WorkerLost as lost:
            cpu = Outcome(objection=str(lost), tested=False)
        if cpu.objection:
            return Checked(candidate, cpu=cpu)
        self._right.update({digest: cpu} if candidate.fixes else {})
        engine = self.runs.engine_for(candidate.provider)
        if engine.fell_back and RUNTIME in candidate._costs:
            return Checked(candidate, cpu=cpu, directml=Outcome(objection=engine.fell_back, tested=False))
        if engine.adapter:
            candidate._device_id = engine.adapter.device_id
        caveat = " ".join(filter(None, (self._only_shapes(candidate), self._unreached(candidate))))
        checked = Checked(candidate, self._placement(candidate, engine), cpu, caveat=caveat)
        if engine.fell_back:
            return checked
        try:
            outcome = retried(lambda: self._on_directml(engine, candidate, checked.placement))
        except OxinbError as failure:
            if isinstance(failure, RuntimeFailure) and failure.stage is Stage.PLACEMENT:
                pointless = str(failure) if RUNTIME in candidate._costs else ""
                return replace(checked, directml=Outcome(objection=pointless), on_directml=OnDevice.UNUSED)
            outcome = Outcome(objection=str(failure), tested=not is_over_ceiling(failure))
            return replace(
                checked, directml=outcome, on_directml=OnDevice.FAILS if outcome.tested else OnDevice.UNTESTED
            )
        passed = OnDevice.AGREES if self.reference.is_telling else OnDevice.UNTESTED
        return replace(checked, directml=outcome, on_directml=OnDevice.DIFFERS if outcome.objection else passed)

    def _placement(self, candidate: Candidate, engine: Engine) -> Placement | None:
        if not isinstance(pipeline := candidate._delivered, Pipeline):
            return placement_for([engine], candidate, self.fed)
        with suppress(OxinbError):
            return place(pipeline, shapes=self.fed.shapes, provider=pipeline.provider)
        return None

    def is_right(self, candidate: Candidate) -> Outcome:
        """On the reference's own engine, so that only the rewrite is tested."""
        reference, graph = self.reference, graph_of(candidate)
        original = graph_of(self.experiment.model)
        kept = graph.outputs if OUTPUTS in candidate._costs else original.outputs
        if _signature(graph, graph.outputs) != _signature(original, kept):
            return Outcome(objection="It changes the names or types of the inputs or outputs.")
        if reference.random:
            return Outcome(
                objection=f"It cannot be verified, because {quoted(reference.random, most=3)} is random. "
                "Pass inputs that turn the noise off. For a node of one model's main graph, allow=('noise',) does too."
            )
        if not reference.is_telling:
            why = "The original's outputs are empty or not finite on these inputs. Pass inputs that give real ones."
            return Outcome(objection=why, tested=False)
        for each in (each for each in reference.examples if not takes(graph, each.feeds)):
            if each.step:
                return Outcome(objection=f"It cannot take the inputs of step {each.step}, whose sizes have changed.")
            if each.where:
                return Outcome(objection="It is tied to sizes at which the outputs have no values.", tested=False)
        examples = reference.examples + [each for each in reference.resized if takes(graph, each.feeds)]
        try:
            checking = replace(reference.engine, purpose=f"check '{candidate._label}'")
            with running(checking, graph, or_evaluator=reference.evaluated) as (run, _):
                answers = [(each, Spilled(run(each.feeds))) for each in examples]
            answers += self._switched(reference.engine, candidate)
        except RuntimeFailure as failure:
            return Outcome(objection=str(failure))
        outcome = self._judge(candidate, answers, reference.engine)
        return self.is_right(candidate) if reference.drop_if_unsteady(outcome.differs_on) else outcome

    def _on_directml(self, engine: Engine, candidate: Candidate, placement: Placement | None) -> Outcome:
        with self.runs.of(candidate) as (run,):
            answers = [(each, Spilled(run.run(each.feeds))) for each in self.reference.examples]
        try:
            answers += self._switched(engine, candidate)
        except RuntimeFailure as failure:
            # A branch that is forced may be fed what it was never meant for, so only a foreseen refusal counts.
            if placement and Effect.REFUSED in set(placement.warnings["kind"]):
                raise
            caveat = f"On a branch that no input took, and that was forced: {failure}"
            return replace(self._judge(candidate, answers, engine), caveat=caveat)
        return self._judge(candidate, answers, engine)

    def _switched(self, engine: Engine, candidate: Candidate) -> Iterator[tuple[Example, Spilled]]:
        """On the branches that the workload misses. Pinning may have folded some If nodes away."""
        if self.reference.switched:
            graph, ifs = steerable(graph_of(candidate), self._ifs)
            if examples := [each for each in self.reference.switched if each.switches <= ifs.keys()]:
                staged, model = as_run(candidate, engine, graph)
                or_evaluator = self.reference.evaluated and engine.runs_on == CPU
                with running(staged, graph_of(model), or_evaluator=or_evaluator) as (run, _):
                    yield from ((each, Spilled(run(each.feeds))) for each in examples)

    @cached_property
    def _ifs(self) -> dict[str, NodeProto]:
        return steerable(graph_of(self.experiment.model))[1]

    def _only_shapes(self, candidate: Candidate) -> str:
        names = [name for name in self.reference.empty if name in graph_of(candidate).outputs]
        if not (names and candidate.fixes):
            return ""
        return f"Only the shape of {quoted(names, most=3)} was compared: no input that was tried gives it an element."

    def _unreached(self, candidate: Candidate) -> str:
        """Names the branches that it changes, and that could not be run."""
        if not (candidate.fixes and self.reference.unreachable):
            return ""
        graph, ifs = steerable(graph_of(candidate))
        changed = (
            branch_label(graph, each)
            for each in self.reference.unreachable
            if each.holder in ifs and _operators(ifs[each.holder], each) != _operators(self._ifs[each.holder], each)
        )
        names = list(changed)
        return (
            f"Not tested, because the original fails there: {listing(names, most=3)}, which it changes."
            if names
            else ""
        )

    def _judge(self, candidate: Candidate, answers: Sequence[tuple[Example, Spilled]], engine: Engine) -> Outcome:
        halved, metric, judge = FLOAT16 in candidate._costs, self.judge.metric, replace(self.judge, metric=None)
        if candidate._costs:
            judge = replace(judge, precision=precision_of(graph_of(candidate)), least=CONVERTED * halved)
        errors, tops, scores, wrong = [], [], [], list[tuple[Judgement, str, Example, Arbiter]]()
        is_original = not (candidate.fixes or self.reference.evaluated)
        for example, answer in answers:
            if wrong and not metric:  # judging another would measure its noise too, which is slow
                break
            expected, actual, noise = example.outputs, answer.load(), example.noise
            if metric and OUTPUTS in candidate._costs:  # the user's function may read what is dropped
                actual = expected | actual
            arbiter = Arbiter(judge, noise, Side(self.reference.engine, expected), Side(engine, actual))
            if metric and not example.where:
                scores.append(metric.score(expected, actual, self.experiment.workload.state.carry.values()))
            for name in (each for each in expected if each in actual and each not in self.reference.random):
                judged = judge.output(name, expected[name], actual[name], noise)
                if is_original and example is answers[0][0]:
                    judged = arbiter.confirm(name, judged)
                errors.append(judged.error)
                # A metric is for the workload. On other sizes and branches, a rewrite must still be what it claims.
                counts = not metric or (example.where and (not halved or judged.error == math.inf))
                wrong += [(judged, name, example, arbiter)] if counts and judged.passed is False else []
                if halved and not example.where and (top := top_answers(name, expected[name], actual[name])):
                    tops.append(top[0])
        outcome = Outcome(max(errors, default=math.nan), float(np.mean(tops)) if tops else math.nan)
        where = "the CPU" if engine.runs_on == CPU else engine.title
        if metric:
            outcome = replace(outcome, score=metric.pooled(scores))
            if not metric.passed(outcome.score):
                return replace(outcome, objection=f"On {where}, it has {metric.words(outcome.score)}.")
        if not wrong:
            return outcome
        worst, name, example, arbiter = max(reversed(wrong), key=lambda each: (not each[2].where, each[0].error))
        at = f" in step {example.step}" if example.step else example.where
        objection = f"On {where}, '{shorten(name, 40)}' differs from the original's{at}: {worst.description}."
        if not is_original:
            return replace(outcome, objection=objection, differs_on=example)
        opinion = arbiter.on(name)
        return replace(outcome, objection=f"{objection} {opinion.text}", opinion=opinion)


def _signature(graph: ModelGraph, outputs: Collection[str]) -> list[object]:
    kept = {name: each for name, each in graph.outputs.items() if name in outputs}
    return [graph.defaults, *([(name, each.name) for name, each in side.items()] for side in (graph.inputs, kept))]


def takes(graph: ModelGraph, feeds: Feeds) -> bool:
    sizes = (
        (dim, size)
        for name, shape in shapes_of(feeds).items()
        for dim, size in zip(graph.inputs[name].dims or (), shape, strict=False)
    )
    return all(dim == size for dim, size in sizes if isinstance(dim, int))


def _operators(holder: NodeProto, branch: Branch) -> list[str]:
    bodies = (body for attribute, body in walk.bodies(holder) if attribute != branch.other.attribute)
    return [node.op_type for body in bodies for _, node in walk.nodes(body) if node.op_type != "Constant"]
