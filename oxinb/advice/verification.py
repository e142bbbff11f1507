"""Checks a candidate: where its nodes run, and whether its outputs are the original's."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from oxinb.advice.candidate import Candidate
from oxinb.advice.fix import FLOAT16
from oxinb.advice.reference import Example, Reference, Run, on_cpu
from oxinb.analyses.compare.compare import placement_for
from oxinb.errors import OxinbError
from oxinb.execution.difference import difference
from oxinb.execution.judge import default_tolerance, precision_of
from oxinb.execution.runner import Runner
from oxinb.execution.scores import as_scores, top_agreement
from oxinb.model.inputs.request import Inputs
from oxinb.model.model import Model
from oxinb.placement.result import Placement
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.providers import CPU, Provider
from oxinb.wording import quoted, shorten

AGREES, DIFFERS, FAILS, UNUSED, UNTESTED = "agrees", "differs", "fails", "takes no node", "not tested"
_CONVERTED = 5e-2  # float16 against float32 also rounds every weight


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
    on_directml: str = UNTESTED

    @property
    def objection(self) -> str:
        return self.cpu.objection or self.directml.objection


@dataclass(frozen=True)
class Verifier:
    original: Model
    engine: Engine
    fed: Inputs
    reference: Reference
    tolerance: float | None

    def engine_for(self, provider: Provider) -> Engine:
        return Engine(self.engine.host, provider) if provider._kind == CPU else replace(self.engine, provider=provider)

    def check(self, candidate: Candidate) -> Checked:
        cpu = self._on_cpu(candidate) if candidate.fixes else Outcome()
        if cpu.objection:
            return Checked(candidate, cpu=cpu)
        engine = self.engine_for(candidate.provider)
        checked = Checked(candidate, placement_for([engine], candidate, self.fed), cpu)
        if engine.fell_back:
            return checked
        try:
            with Runner(engine, candidate, self.fed.shapes, fallback=False) as runner:
                outcome = self._judge(
                    candidate, lambda feeds: runner.run(feeds)[0], self.reference.examples, "DirectML"
                )
        except OxinbError as failure:
            if isinstance(failure, RuntimeFailure) and failure.stage == "placement":
                return replace(checked, on_directml=UNUSED)
            return replace(checked, directml=Outcome(objection=str(failure)), on_directml=FAILS)
        return replace(checked, directml=outcome, on_directml=DIFFERS if outcome.objection else AGREES)

    def _on_cpu(self, candidate: Candidate) -> Outcome:
        if _signature(candidate) != _signature(self.original):
            return Outcome(objection="It changes the names or types of the inputs or outputs.")
        if self.reference.random:
            return Outcome(
                objection=f"It cannot be verified, because {quoted(self.reference.random, most=3)} is random. "
                "Pass inputs that turn the noise off."
            )
        reference = self.reference
        examples = reference.examples + (reference.resized if _dims(candidate) == _dims(self.original) else [])
        try:
            with on_cpu(self.engine_for(Provider(CPU)), candidate, or_evaluator=not reference.from_cpu) as (run, _):
                return self._judge(candidate, run, examples, "the CPU")
        except OxinbError as failure:
            return Outcome(objection=str(failure))

    def _judge(self, candidate: Candidate, run: Run, examples: Sequence[Example], where: str) -> Outcome:
        precision = precision_of(candidate._copy if candidate._costs else self.original._copy)
        errors, tops, objection = [], [], ""
        for feeds, expected in examples:
            outputs = run(feeds)
            for name in (each for each in expected if each not in self.reference.random):
                found = difference(expected[name], outputs[name])
                errors.append(found.error)
                limit = default_tolerance(found.type, precision)
                limit = limit and max(limit, _CONVERTED * (FLOAT16 in candidate._costs))
                limit = limit if self.tolerance is None or not limit else self.tolerance
                if found.error > limit and found.error >= max(errors):
                    size = found.finding if math.isinf(found.error) else f"error {found.error:.2g}, tolerance {limit:g}"
                    objection = f"On {where}, '{shorten(name, 40)}' differs from the original's: {size}."
                wanted, got = as_scores(name, expected[name]), as_scores(name, outputs[name])
                if FLOAT16 in candidate._costs and wanted is not None and got is not None and wanted.shape == got.shape:
                    tops.append(top_agreement(wanted, got, 1))
        return Outcome(max(errors, default=math.nan), float(np.mean(tops)) if tops else math.nan, objection)


def _signature(model: Model) -> list[list[tuple[str, str]]]:
    return [[(name, each.name) for name, each in side.items()] for side in (model._copy.inputs, model._copy.outputs)]


def _dims(model: Model) -> list[object]:
    return [each.dims for each in model._copy.inputs.values()]
