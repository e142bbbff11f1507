"""Tries a model on a provider, and tells what went wrong."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from oxinb.execution.difference import Difference, difference
from oxinb.execution.judge import judged
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.given import Feeds
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, WorkerLost
from oxinb.runtime.host import time_limit
from oxinb.runtime.providers import CPU, Provider
from oxinb.runtime.session import Outputs, WorkerSession

CREATION, RUN, CRASH, HANG, VALUES = "creation", "run", "crash", "hang", "values"
_WINDOWS_CODE = re.compile(r"(?<![\w(])(?:0x)?(8[08][0-9A-F]{6})\b")
_STATUS = re.compile(r"\[ONNXRuntimeError\] : \d+ : \w+")
_PARTICULARS = re.compile(r"'[^']*'|\{[^}]*\}|[^A-Za-z]")
_REPEATS = 4


@dataclass(frozen=True)
class Case:
    """A model with what it is fed."""

    copy: ModelGraph
    feeds: Feeds


@dataclass(frozen=True)
class Wrong:
    """An output that is further from the CPU's than its tolerance."""

    found: Difference
    tolerance: float


@dataclass(frozen=True)
class Fault:
    """`raw` is the runtime's message, or how a lost worker ended. `stage` is how far the trial came."""

    kind: str
    stage: str = RUN
    raw: str = ""
    wrong: dict[str, Wrong] = field(default_factory=dict)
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
        """Equal for faults of one kind. A status such as FAIL says too little, so then the words count."""
        innermost = self.raw.rpartition("while running ")[2]  # a body's message follows that of its holder
        return self.kind, self.stage, self.code if self.code.isalnum() else _PARTICULARS.sub("", innermost)


class Examiner:
    """Holds every part of a model to the tolerance of the whole."""

    def __init__(self, engine: Engine, precision: str, tolerance: float | None) -> None:
        self.engine = engine
        # The CPU itself is compared with its unoptimised self.
        self.reference = Engine(engine.host, Provider(CPU, optimization="none" if engine.runs_on == CPU else "all"))
        self.trials = 0
        self.random_outputs: set[str] = set()
        self._precision, self._tolerance = precision, tolerance
        self._limit("float32")  # refuses a bad tolerance before any work

    def examine(self, case: Case, *, values: bool = True) -> Fault | None:
        self.trials += 1
        actual = _attempt(self.engine, case)
        if isinstance(actual, Fault):
            return actual
        if not values or (expected := self.on_cpu(case)) is None:
            return None
        wrong = self.wrong(expected, actual[0])
        if wrong and not isinstance(again := _attempt(self.reference, case, _REPEATS), Fault):
            random = {name for name in wrong for each in again if self._varies(expected[name], each[name])}
            self.random_outputs |= random
            wrong = {name: each for name, each in wrong.items() if name not in random}
        return Fault(VALUES, wrong=wrong, expected=expected, actual=actual[0]) if wrong else None

    def on_cpu(self, case: Case) -> Outputs | None:
        """None where the CPU cannot run it."""
        outputs = _attempt(self.reference, case)
        return None if isinstance(outputs, Fault) else outputs[0]

    def wrong(self, expected: Outputs, actual: Outputs) -> dict[str, Wrong]:
        found = {name: difference(expected[name], value) for name, value in actual.items()}
        every = {name: Wrong(each, self._limit(each.type)) for name, each in found.items()}
        return {name: each for name, each in every.items() if each.found.error > each.tolerance}

    def _varies(self, first: object, second: object) -> bool:
        found = difference(first, second)
        return found.error > self._limit(found.type) / 10

    def _limit(self, output_type: str) -> float:
        row = pd.DataFrame({"type": [output_type], "error": [0.0]})
        return float(judged(row, self._precision, self._tolerance)["tolerance"].iloc[0])


def _attempt(engine: Engine, case: Case, runs: int = 1) -> list[Outputs] | Fault:
    with engine.host.reserved():
        engine.host.upload(case.copy)  # a worker that cannot be started or reached is not the model's fault
        stage = CREATION
        try:
            with WorkerSession(engine, case.copy) as session:
                stage = RUN
                return [session.run(case.feeds)[0] for _ in range(runs)]
        except RuntimeFailure as failure:
            folders = (engine.host.facts["folder"], case.copy.weights_folder, Path.home())
            return Fault(stage, stage, _without_paths(failure.raw, [str(each) for each in folders if each]))
        except WorkerLost as lost:
            if lost.timed_out:
                return Fault(HANG, stage, f"no answer for {time_limit():g} s")
            ending = re.search(r"exit code -?\d+", str(lost))
            return Fault(CRASH, stage, ending[0] if ending else "no exit code")


def _without_paths(message: str, folders: list[str]) -> str:
    for folder in folders:
        if len(parts := re.split(r"[\\/]+", folder.rstrip("\\/"))) > 1:
            message = re.sub(r"[\\/]+".join(map(re.escape, parts)), "...", message)
    return message
