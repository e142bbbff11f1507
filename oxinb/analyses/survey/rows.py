"""One case, placed, run on both paths, judged and timed."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum

from oxinb.analyses.survey.models import SurveyCase, Undefined, build
from oxinb.analyses.survey.recipes import RECIPES
from oxinb.backends.protocol import Reason
from oxinb.errors import OxinbError
from oxinb.execution.benchmark import time_runs
from oxinb.execution.experiment import Experiment, ProviderRun
from oxinb.execution.judging.judge import Judge
from oxinb.execution.timing import without_spinning
from oxinb.execution.workload import Workload
from oxinb.model.model import Model, load_model
from oxinb.placement.place import place_on
from oxinb.placement.rows import REMOVED, NodeRow
from oxinb.rows import rows_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, WorkerLost, describe_error, is_over_ceiling
from oxinb.runtime.providers import CPU, DIRECTML

_CALLS_IN_A_BUDGET, _LONGEST_BUDGET = 3, 5.0


class Verdict(StrEnum):
    AGREES = "agrees"
    DIFFERS = "differs"
    UNCHECKED = "unchecked"
    FAILS = "fails"
    CRASHES = "crashes"
    ON_CPU = "on the CPU"
    SPLIT = "partly on the CPU"
    NOT_RUN = "not run"
    NO_KERNEL = "no kernel"
    SKIPPED = "skipped"


FAULTY = (Verdict.DIFFERS, Verdict.FAILS, Verdict.CRASHES)


@dataclass
class SurveyRow:
    op: str
    type: str
    opset: int
    size: int
    shape: str = ""
    device: str = ""
    reason: str = ""
    verdict: Verdict = Verdict.NOT_RUN
    error: float = math.nan
    tolerance: float = math.nan
    cpu_ms: float = math.nan
    cpu_low_ms: float = math.nan
    cpu_high_ms: float = math.nan
    directml_ms: float = math.nan
    directml_low_ms: float = math.nan
    directml_high_ms: float = math.nan
    speedup: float = math.nan
    speedup_low: float = math.nan
    speedup_high: float = math.nan
    faster: str = ""
    detail: str = ""

    @property
    def case(self) -> SurveyCase:
        return SurveyCase(self.op, self.type, self.opset, self.size)


class Surveyor:
    def __init__(self, cpu: Engine, directml: Engine, seconds: float) -> None:
        self._cpu, self._directml, self._seconds = cpu, directml, seconds
        self._placements: dict[tuple[str, str, int], tuple[str, str, str]] = {}  # sizes do not change a placement

    def row(self, case: SurveyCase) -> SurveyRow:
        """Whatever goes wrong with the case is in its row."""
        row = SurveyRow(*case)
        try:
            proto, feeds = build(case)
            row.shape, model = "x".join(map(str, feeds["x0"].shape)), load_model(proto)
            if case[:3] not in self._placements:
                self._placements[case[:3]] = self._place(model)
            row.device, row.reason, row.detail = self._placements[case[:3]]
            if row.device == REMOVED:
                raise Undefined("The runtime optimises the operator away.")
            with Experiment(
                model, Workload.of(model, feeds), [self._cpu, self._directml], fallback=False, explains=False
            ) as experiment:
                self._run(row, experiment)
        except Undefined as why:
            row.verdict, row.detail = Verdict.SKIPPED, str(why)
        except (OxinbError, MemoryError) as error:
            row.verdict = Verdict.CRASHES if isinstance(error, WorkerLost) else Verdict.FAILS
            row.detail = describe_error(error)
            if is_over_ceiling(error):
                row.verdict = Verdict.SKIPPED
        return row

    def _place(self, model: Model) -> tuple[str, str, str]:
        """The device, and for the CPU the reason and its detail."""
        try:
            nodes = [each for each in rows_of(NodeRow, place_on(self._directml, model).nodes) if each.device != REMOVED]
        except RuntimeFailure as failure:
            if not failure.lacks_kernel:
                raise
            return CPU, Reason.NO_KERNEL, ""
        if not (on_cpu := [each for each in nodes if each.device == CPU]):
            return DIRECTML if nodes else REMOVED, "", ""
        return CPU if on_cpu == nodes else "both", on_cpu[0].reason, on_cpu[0].detail

    def _run(self, row: SurveyRow, experiment: Experiment) -> None:
        def start(engine: Engine) -> ProviderRun:
            try:
                return experiment.start(without_spinning(engine))
            except WorkerLost as lost:
                raise WorkerLost(f"{engine.title} did not survive it. {lost}", lost.ending) from lost

        runs = [cpu := start(self._cpu)]
        if row.device != DIRECTML and (cpu.plain or not cpu.session):
            row.verdict, row.detail = Verdict.NO_KERNEL, str(cpu.plain.failure) if cpu.plain else cpu.cause
        elif row.device != DIRECTML:
            row.verdict = Verdict.ON_CPU if row.device == CPU else Verdict.SPLIT
        elif not self._directml.fell_back:
            runs.append(directml := start(self._directml))
            if directml.session and CPU in (directml.session.devices_used or ()):
                raise RuntimeFailure("At this size the runtime gave some of the work to the CPU.")
            _judge(row, replace(Judge.of(experiment.model), steps=RECIPES[row.op].steps), cpu, directml)
        if runs := [each for each in runs if each.session and not each.plain]:
            self._time(row, runs)

    def _time(self, row: SurveyRow, runs: list[ProviderRun]) -> None:
        # A slow operator needs longer, or it has too few rounds for a winner.
        one_call = sum(float(each.session.time(0).min()) for each in runs if each.session) / 1e3
        result = time_runs(runs, max(self._seconds, min(_CALLS_IN_A_BUDGET * one_call, _LONGEST_BUDGET)))
        row.faster = result.winner or ""
        for each in result.rows:
            if each.ran_on == CPU:
                row.cpu_ms, row.cpu_low_ms, row.cpu_high_ms = each.median_ms, each.low_ms, each.high_ms
            else:
                row.directml_ms, row.directml_low_ms, row.directml_high_ms = each.median_ms, each.low_ms, each.high_ms
        for each in result.rows[1:]:
            row.speedup, row.speedup_low, row.speedup_high = each.speedup, each.speedup_low, each.speedup_high


def _judge(row: SurveyRow, judge: Judge, cpu: ProviderRun, directml: ProviderRun) -> None:
    """The row gets the figures of the worst output."""
    if cpu.outputs is None or directml.outputs is None:
        row.verdict, row.detail = Verdict.UNCHECKED, cpu.cause
        return
    worst = max(judge.outputs(cpu.outputs, directml.outputs).values(), key=lambda each: (not each.passed, each.error))
    row.verdict, row.error, row.tolerance = (
        Verdict.AGREES if worst.passed else Verdict.DIFFERS,
        worst.error,
        worst.tolerance,
    )
    row.detail = worst.found.finding or (
        "" if worst.passed else f"error {worst.error:.3g}, against a tolerance of {worst.tolerance:g}"
    )
    if cpu.plain:
        row.detail = f"{row.detail}. {cpu.plain.note}" if row.detail else cpu.plain.note
