"""Checks a candidate: where its nodes run, and whether its outputs are the original's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from oxinb.advice.candidate import Candidate
from oxinb.advice.fix import FLOAT16
from oxinb.advice.reference import Example, Reference, Run, on_cpu
from oxinb.errors import OxinbError
from oxinb.execution.experiment import Experiment
from oxinb.execution.judge import Judge, Judgement, precision_of
from oxinb.execution.scores import top_answers
from oxinb.model.inputs.request import Inputs
from oxinb.model.model import Model, graph_of
from oxinb.placement.place import placement_for
from oxinb.placement.result import Placement
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, Stage
from oxinb.runtime.providers import CPU, Provider
from oxinb.wording import quoted, shorten

_CONVERTED = 5e-2  # float16 against float32 also rounds every weight


class OnDevice(StrEnum):
    """What came of running a candidate on DirectML."""

    AGREES = "agrees"
    DIFFERS = "differs"
    FAILS = "fails"
    UNUSED = "takes no node"
    UNTESTED = "not tested"


@dataclass(frozen=True)
class Outcome:
    """`objection` is empty where the outputs are within their tolerance."""

    error: float = math.nan
    top1: float = math.nan
    objection: str = ""


@dataclass(frozen=True, eq=False)
class Checked:
    """`cpu` says whether the rewrite is right, and `directml` whether DirectML then gets it right too."""

    candidate: Candidate
    placement: Placement | None = None
    cpu: Outcome = Outcome()
    directml: Outcome = Outcome()
    on_directml: OnDevice = OnDevice.UNTESTED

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

    def engine_for(self, provider: Provider) -> Engine:
        (engine,) = self.experiment.engines
        return Engine(engine.host, provider) if provider._kind == CPU else replace(engine, provider=provider)

    def check(self, candidate: Candidate) -> Checked:
        cpu = self._on_cpu(candidate) if candidate.fixes else Outcome()
        if cpu.objection:
            return Checked(candidate, cpu=cpu)
        engine = self.engine_for(candidate.provider)
        checked = Checked(candidate, placement_for([engine], candidate, self.fed), cpu)
        if engine.fell_back:
            return checked
        try:
            with replace(self.experiment) as alone:
                outcome = self._judge(
                    candidate, alone.start(engine, candidate).run, self.reference.examples, "DirectML"
                )
        except OxinbError as failure:
            if isinstance(failure, RuntimeFailure) and failure.stage is Stage.PLACEMENT:
                return replace(checked, on_directml=OnDevice.UNUSED)
            return replace(checked, directml=Outcome(objection=str(failure)), on_directml=OnDevice.FAILS)
        return replace(
            checked, directml=outcome, on_directml=OnDevice.DIFFERS if outcome.objection else OnDevice.AGREES
        )

    def _on_cpu(self, candidate: Candidate) -> Outcome:
        if _signature(candidate) != _signature(self.experiment.model):
            return Outcome(objection="It changes the names or types of the inputs or outputs.")
        if self.reference.random:
            return Outcome(
                objection=f"It cannot be verified, because {quoted(self.reference.random, most=3)} is random. "
                "Pass inputs that turn the noise off."
            )
        reference = self.reference
        examples = reference.examples + (reference.resized if _dims(candidate) == _dims(self.experiment.model) else [])
        try:
            with on_cpu(self.engine_for(Provider(CPU)), candidate, or_evaluator=not reference.from_cpu) as (run, _):
                return self._judge(candidate, run, examples, "the CPU")
        except OxinbError as failure:
            return Outcome(objection=str(failure))

    def _judge(self, candidate: Candidate, run: Run, examples: Sequence[Example], where: str) -> Outcome:
        halved, judge = FLOAT16 in candidate._costs, self.judge
        if candidate._costs:
            judge = replace(judge, precision=precision_of(graph_of(candidate)), least=_CONVERTED * halved)
        judged, tops = list[tuple[str, Judgement]](), list[float]()
        for feeds, outputs in examples:
            expected, actual = (
                {name: each for name, each in outputs.items() if name not in self.reference.random},
                run(feeds),
            )
            judged += judge.outputs(expected, actual).items()
            tops += (top[0] for name in expected if halved and (top := top_answers(name, expected[name], actual[name])))
        objection = ""
        if wrong := [(name, each) for name, each in judged if each.passed is False]:
            name, worst = max(reversed(wrong), key=lambda each: each[1].error)
            size = (
                worst.finding if math.isinf(worst.error) else f"error {worst.error:.2g}, tolerance {worst.tolerance:g}"
            )
            objection = f"On {where}, '{shorten(name, 40)}' differs from the original's: {size}."
        error = max((each.error for _, each in judged), default=math.nan)
        return Outcome(error, float(np.mean(tops)) if tops else math.nan, objection)


def _signature(model: Model) -> list[list[tuple[str, str]]]:
    return [
        [(name, each.name) for name, each in side.items()] for side in (graph_of(model).inputs, graph_of(model).outputs)
    ]


def _dims(model: Model) -> list[object]:
    return [each.dims for each in graph_of(model).inputs.values()]
