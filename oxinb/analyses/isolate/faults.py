"""Tries a model on a provider, and tells what went wrong."""

import re
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from oxinb.execution.judging.judge import Judge, Judgement, random_outputs
from oxinb.execution.judging.noise import Noise
from oxinb.execution.judging.opinion import Arbiter, Opinion, Side
from oxinb.graph.graph import ModelGraph
from oxinb.graph.tracing import may_be_random
from oxinb.model.inputs.given import Feeds
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import Ending, RuntimeFailure, Stage, WorkerLost, is_over_ceiling
from oxinb.runtime.host import time_limit
from oxinb.runtime.providers import CPU
from oxinb.runtime.session import Outputs, WorkerSession

_WINDOWS_CODE = re.compile(r"(?<![\w(])(?:0x)?(8[08][0-9A-F]{6})\b")
_STATUS = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+")
_PARTICULARS = re.compile(r"'[^']*'|\{[^}]*\}|[^A-Za-z]")  # names, shapes and numbers
_REPEATS = 4


class Symptom(StrEnum):
    CREATION = "creation"
    RUN = "run"
    CRASH = "crash"
    HANG = "hang"
    VALUES = "values"


@dataclass(frozen=True)
class FedModel:
    """A model with its inputs."""

    graph: ModelGraph
    feeds: Feeds


@dataclass(frozen=True)
class Fault:
    """What went wrong in a trial.

    stage: how far the trial came.
    raw: the runtime's message, or how a lost worker ended.
    wrong, expected, actual: for wrong values, the failing outputs and both sides' values.
    """

    kind: Symptom
    stage: Stage = Stage.RUN
    raw: str = ""
    wrong: dict[str, Judgement] = field(default_factory=dict)
    expected: Outputs = field(default_factory=dict)
    actual: Outputs = field(default_factory=dict)

    @property
    def code(self) -> str:
        """Windows' error code, or else the runtime's status."""
        if found := _WINDOWS_CODE.search(self.raw):
            return found[1]
        return found[0] if (found := _STATUS.search(self.raw)) else ""

    @property
    def signature(self) -> tuple[str, str, str]:
        """A key that is equal for faults of one kind.

        A status such as FAIL says too little, so then the words count.
        """
        innermost = self.raw.rpartition("while running ")[2]  # a body's message follows that of its holder
        return self.kind, self.stage, self.code if self.code.isalnum() else _PARTICULARS.sub("", innermost)


class Examiner:
    """Tries models on one engine against the CPU. Every part of a model is held to the tolerance of the whole."""

    def __init__(self, engine: Engine, judge: Judge) -> None:
        self.engine, self.judge = engine, judge
        # The CPU itself is compared with its unoptimised self.
        self.reference = Engine.cpu(engine.host, "none" if engine.runs_on == CPU else "all")
        self.trials = 0
        self.random_outputs: set[str] = set()

    def examine(self, fed: FedModel, *, values: bool = True) -> Fault | None:
        """Run the model, and return its fault, if it has one. Without `values`, only failures count."""
        self.trials += 1
        actual = _attempt(self.engine, fed, as_is=True)
        if isinstance(actual, Fault):
            return actual
        if not values or (expected := self.on_cpu(fed)) is None:
            return None
        noise = Noise(fed.graph, fed.feeds)
        arbiter = Arbiter(self.judge, noise, Side(self.reference, expected), Side(self.engine, actual[0]))
        unconfirmed = self.judge.outputs(expected, actual[0], noise)
        judged = {name: arbiter.confirm(name, judgement) for name, judgement in unconfirmed.items()}
        wrong = {name: judgement for name, judgement in judged.items() if judgement.passed is False}
        if (
            wrong
            and may_be_random(fed.graph)
            and not isinstance(again := _attempt(self.reference, fed, _REPEATS), Fault)
        ):
            random = {
                name for outputs in again for name in random_outputs(fed.graph, expected, outputs) if name in wrong
            }
            self.random_outputs |= random
            wrong = {name: judgement for name, judgement in wrong.items() if name not in random}
        return Fault(Symptom.VALUES, wrong=wrong, expected=expected, actual=actual[0]) if wrong else None

    def opinion(self, fed: FedModel, fault: Fault) -> Opinion | None:
        """Get a third opinion on who is to blame for wrong values. None for any other fault."""
        if not fault.wrong:
            return None
        sides = Side(self.reference, fault.expected), Side(self.engine, fault.actual)
        return Arbiter(self.judge, Noise(fed.graph, fed.feeds), *sides).on(next(iter(fault.wrong)))

    def on_cpu(self, fed: FedModel) -> Outputs | None:
        """Return the reference's outputs; None where the CPU cannot run the model."""
        outputs = _attempt(self.reference, fed)
        return None if isinstance(outputs, Fault) else outputs[0]


def _attempt(engine: Engine, fed: FedModel, runs: int = 1, *, as_is: bool = False) -> list[Outputs] | Fault:
    """Return the outputs of each of `runs` calls in one session, or the fault that stopped them."""
    engine.host.upload(fed.graph)  # a worker that cannot be started or reached is not the model's fault
    try:
        with WorkerSession(engine, fed.graph, as_is=as_is) as session:
            return [session.run(fed.feeds)[0] for _ in range(runs)]
    except RuntimeFailure as failure:
        folders = (engine.host.facts["folder"], fed.graph.weights_folder, Path.home())
        raw = _without_paths(failure.raw, [str(folder) for folder in folders if folder])
        return Fault(Symptom(failure.stage), failure.stage, raw)
    except WorkerLost as lost:
        if is_over_ceiling(lost):
            raise
        stage = lost.stage or Stage.RUN
        if lost.ending is Ending.TIMED_OUT:
            return Fault(Symptom.HANG, stage, f"no answer for {time_limit():g} s")
        ending = "no exit code" if lost.exit_code is None else f"exit code {lost.exit_code}"
        return Fault(Symptom.CRASH, stage, ending)


def _without_paths(message: str, folders: list[str]) -> str:
    for folder in folders:
        if len(parts := re.split(r"[\\/]+", folder.rstrip("\\/"))) > 1:
            message = re.sub(r"[\\/]+".join(map(re.escape, parts)), "...", message)
    return message
