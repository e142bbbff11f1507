"""The result of `advise`."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from oxinb.advice.candidate import ORIGINAL, STAY_ON_CPU, Candidate
from oxinb.advice.fix import OUTPUTS, RUNTIME
from oxinb.advice.verification import OnDevice
from oxinb.analyses.compare.result import Comparison
from oxinb.errors import OxinbError
from oxinb.execution.statistics import NOISE_BAND
from oxinb.model.pipeline import Pipeline
from oxinb.placement.result import Placement
from oxinb.results.findings import Finding, Kind, Severity, all_of, context
from oxinb.results.result import Result
from oxinb.rows import rows_of
from oxinb.runtime.providers import CPU, DIRECTML, in_runtime, title_of
from oxinb.wording import count, duration, listing, ratio

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Status(StrEnum):
    BEST = "best"
    VERIFIED = "verified"
    NOT_ALLOWED = "not allowed"
    REJECTED = "rejected"
    NOT_TESTED = "not tested"


@dataclass(frozen=True)
class CandidateRow:
    candidate: str
    status: Status
    why: str
    costs: str
    cpu_nodes: float
    fallbacks: float
    warnings: float
    cpu_error: float
    directml: OnDevice
    directml_error: float
    top1: float
    median_ms: float
    low_ms: float
    high_ms: float
    speedup: float
    speedup_low: float
    speedup_high: float
    changes: str
    baseline_ms: float = math.nan
    score: float = math.nan
    reshape_ms: float = math.nan
    on_device_ms: float = math.nan
    transfer_ms: float = math.nan
    runs_on: str = DIRECTML
    plugin: OnDevice = OnDevice.UNTESTED
    plugin_error: float = math.nan

    @property
    def outcome(self) -> OnDevice:
        return self.directml if self.plugin is OnDevice.UNTESTED else self.plugin

    @property
    def device(self) -> str:
        """What to call what it runs on, unless that is the CPU."""
        kind, _, runtime = self.runs_on.partition("@")
        return in_runtime(title_of(DIRECTML if kind == CPU else kind), runtime)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Advice(Result, kind="advice"):
    """What was tried, and what is best.

    table: a row for each candidate, the original first. One that `runs_on` a plug-in has its outcome in `plugin`.
    before, after: the placements of the original and the best.
    stages: for a pipeline, each stage's own advice.  whole: its best against the original on the CPU, a Comparison.
    untried: what the budget, or an interrupt, left unfinished.
    """

    _TABLES = ("table", "inputs")
    _CHARTS = ("candidates",)

    table: pd.DataFrame
    inputs: pd.DataFrame
    before: Placement | None
    after: Placement | None
    _reference: str
    _examples: int
    _absence: str
    _cpu_fault: str = ""
    _mended: str = ""
    _metric: str = ""
    _noise: str = ""
    _limit: str = ""
    _hint: str = ""
    _interrupted: bool = False
    untried: tuple[str, ...] = ()
    stages: "dict[str, Advice]" = field(default_factory=dict)
    whole: Comparison | None = None
    _pipeline: Pipeline | None = field(default=None, metadata={"saved": False})
    _candidates: Mapping[str, Candidate] = field(default_factory=dict, metadata={"saved": False})

    @property
    def candidates(self) -> dict[str, Any]:
        """Every Candidate that passed its checks, allowed or not, by its name in `table`. A split one is a Pipeline."""
        if self._pipeline:
            raise OxinbError("A pipeline's candidates are those of each of its .stages.")
        if not self._candidates:
            raise OxinbError("Saved advice holds no models. Call oxinb.advise again, and save advice.best.")
        return {name: each._delivered for name, each in self._candidates.items()}

    @property
    def best(self) -> Any:
        """The best verified Candidate that is allowed; the original when nothing helps. Or a Pipeline, likewise."""
        return self._pipeline or self.candidates[self._best.candidate]

    def plot_candidates(self, ax: "Axes | None" = None) -> "Axes":
        """Each candidate's latency, or its CPU nodes where speed was not measured."""
        return self._plot("advice.plot_candidates", ax)

    @cached_property
    def _rows(self) -> list[CandidateRow]:
        return rows_of(CandidateRow, self.table)

    @property
    def _best(self) -> CandidateRow:
        return next(row for row in self._rows if row.status is Status.BEST)

    @property
    def _timed(self) -> bool:
        return bool(self.table["median_ms"].notna().any())

    def _headlines(self) -> dict[str, Any]:
        stages = ", ".join(f"{name}: {each._best.candidate}" for name, each in self.stages.items())
        return {"best": stages or self._best.candidate, "speed_measured": self._timed}

    def _findings(self) -> Iterator[Finding]:
        if self.stages:
            yield from self._of_stages(self.whole)
            return
        best, original = self._best, self._rows[0]
        yield from all_of(Kind.ADVICE, (self._verdict(), best.changes, _payoff(best), _on_device(best)))
        if self._noise:
            yield Finding(Kind.CHANGE, f"Every candidate, the original too, has this change. {self._noise}")
        if self.untried:
            why = "It was interrupted" if self._interrupted else "The budget ran out"
            yield Finding(Kind.CAVEAT, f"{why}, so this is the best so far. Not finished: {listing(self.untried)}.")
        if best.candidate in (ORIGINAL, STAY_ON_CPU):
            yield Finding(Kind.SPEED, self._limit)
        if _is_faulty(original):
            yield Finding(Kind.FAILURE, f"The original does not work on {original.device}. {original.why}")
            cures = [row for row in self._rows if row.costs == RUNTIME and row.outcome is OnDevice.AGREES]
            if cures := [row for row in cures if " + " not in row.candidate and row is not best]:
                where = listing(row.device for row in cures)
                yield Finding(Kind.ADVICE, f"A change of runtime cures it: the file as it is works on {where}.")
        yield Finding(Kind.DETAIL, self._hint)
        yield from self._against_the_reference(best)
        if best.changes or best.directml is OnDevice.AGREES:
            yield Finding(Kind.CAVEAT, best.why)
        if self._absence:
            yield Finding(Kind.CAVEAT, f"DirectML was not tested, and speed was not measured. {self._absence}")
        elif not self._timed:
            why = "the adapter is software" if self.provenance.software_adapter else "nothing runs on DirectML"
            yield Finding(
                Kind.CAVEAT, f"Speed was not measured, because {why}. The candidates are ranked by placement."
            )
        yield from all_of(Kind.DETAIL, self._alternatives())
        yield from context(self.inputs)

    def _against_the_reference(self, best: CandidateRow) -> Iterator[Finding]:
        if self._cpu_fault:
            text = f"The CPU gives wrong values for this model, so DirectML's are the reference. {self._cpu_fault}"
            yield Finding(Kind.WRONG_VALUES, text)
        if self._mended:
            text = f"On these inputs the original meets a fault of the CPU, so the reference is {self._mended}."
            yield Finding(Kind.WRONG_VALUES, f"{text} Nothing else checks that change on this model.")
        is_reference = self._mended and best.candidate in (self._mended, STAY_ON_CPU)
        on_cpu = not (self._cpu_fault or is_reference)
        devices = ["the CPU"] * on_cpu + [best.device] * bool(best.outcome is OnDevice.AGREES or self._cpu_fault)
        if best.changes and devices:
            errors = (best.cpu_error, best.directml_error, best.plugin_error)
            error = max((each for each in errors if each >= 0), default=0)
            size = f"{self._metric} {best.score:.5g}" if self._metric else f"the largest error is {error:.2g}"
            yield Finding(
                Kind.AGREEMENT,
                f"Its outputs on {' and on '.join(devices)} match the {'reference' if self._mended else 'original'}'s "
                f"on {self._reference}, over {count(self._examples, 'input')}: {size}.",
            )

    def _of_stages(self, whole: Comparison | None) -> Iterator[Finding]:
        if whole is None:
            yield Finding(Kind.INTERRUPTED, "It was interrupted, so the stages' best were not checked together.")
        elif whole.passed is False:
            text = f"Together the stages' best are wrong, so .best is the original. {whole._verdict.text}"
            yield Finding(Kind.WRONG_VALUES, text)
        for name, stage in self.stages.items():
            own = (each for each in stage._findings() if each.text and each.severity <= Severity.ANSWER)
            yield from (replace(each, text=f"Stage '{name}': {each.text}") for each in own)
        if whole and whole.passed is not False:
            yield Finding(whole._verdict.reason.kind, f"The whole pipeline: {whole._verdict.text}")
        yield from context(self.inputs)

    def _verdict(self) -> str:
        best, original = self._best, self._rows[0]
        if best.candidate == ORIGINAL:
            if self.untried and all(row.candidate in (ORIGINAL, STAY_ON_CPU) for row in self._rows):
                return "No fix was tried."
            noise = ", with its noise as an input" * bool(self._noise)
            return f"Nothing that was tried and is allowed helps: keep the original{noise}."
        opening = "Stay on the CPU" if best.candidate == STAY_ON_CPU else f"Best: {best.candidate}"
        if _is_faulty(original) and best.candidate != STAY_ON_CPU:
            return f"{opening}: it works on {best.device}."
        if _is_faulty(original):
            cured = (self.table["directml"] == OnDevice.AGREES).any()
            why = "no fix has cured DirectML so far" if self.untried else "no fix cures DirectML"
            why = "a fix cures DirectML, but it is slower or not allowed" if cured else why
            if waiting := [row for row in self._rows if row.status is Status.NOT_ALLOWED and not self._timed]:
                return (
                    f"{opening}, or take {waiting[0].candidate}, which works on {waiting[0].device}. {waiting[0].why}"
                )
            return f"{opening}: {why}."
        if best.speedup > 0:
            return f"{opening}: {_gain(best, original)}."
        if not (self.before and self.after):
            return f"{opening}."
        sources = " and ".join(dict.fromkeys((self.after.source, self.before.source)))
        return (
            f"{opening}: {count(self.after.counts['cpu'], 'CPU node')} and "
            f"{count(len(self.after.warnings), 'warning')}, "
            f"from {self.before.counts['cpu']:,} and {len(self.before.warnings):,} ({sources})."
        )

    def _alternatives(self) -> Iterator[str]:
        best, timed = self._best, sorted((row for row in self._rows if row.speedup > 0), key=lambda row: -row.speedup)
        for row in [row for row in timed if row.status is Status.VERIFIED and best.candidate == STAY_ON_CPU][:1]:
            yield f"The best on {row.device} is {row.candidate}, at {duration(row.median_ms)}."
        for row in (row for row in timed if row.candidate == STAY_ON_CPU and row.speedup > best.speedup * NOISE_BAND):
            yield f"The CPU seems faster, at {duration(row.median_ms)}, but its rounds were too uneven to be sure."
        for row in (row for row in timed if row.status is Status.NOT_ALLOWED and row.speedup_low > best.speedup_high):
            change = row.changes if OUTPUTS in row.costs else _payoff(row)
            yield " ".join(
                filter(None, (f"{row.candidate} would do better: {_gain(row, self._rows[0])}.", change, row.why))
            )
        if not self._timed and (waiting := [row.candidate for row in self._rows if row.status is Status.NOT_ALLOWED]):
            yield f"Also verified, but not allowed: {listing(waiting)}. .table says what each needs."
        if untested := [row.candidate for row in self._rows if row.status is Status.NOT_TESTED]:
            yield f"Not tested: {listing(untested)}; .table says why."
        if rejected := sum(row.status is Status.REJECTED for row in self._rows[1:]):
            yield f"{count(rejected, 'candidate was', 'candidates were')} rejected; .table says why."

    def _placed(self) -> Placement | None:
        return self.after or self.before


def _is_faulty(original: CandidateRow) -> bool:
    """On DirectML. It has a `cpu_error` only where the CPU alone was seen to get it wrong."""
    return bool(original.why) and original.directml is not OnDevice.AGREES and math.isnan(original.cpu_error)


def _payoff(row: CandidateRow) -> str:
    saved = row.baseline_ms - row.median_ms
    if not (row.reshape_ms > 0 and saved > 0):
        return ""
    calls = count(math.ceil(row.reshape_ms / saved), "call")
    return f"Each change of shape costs {duration(row.reshape_ms)}, so it pays from {calls} per shape."


def _on_device(row: CandidateRow) -> str:
    if not row.transfer_ms >= row.on_device_ms:
        return ""
    return (
        f"Copies take most of that call. With its inputs and outputs kept on the device it takes "
        f"{duration(row.on_device_ms)}: its code_for('python', on_device=True) shows how."
    )


def _gain(row: CandidateRow, original: CandidateRow) -> str:
    """The ratio is that of the two times in the sentence. Version 1 did not keep the time from the same rounds."""
    paired = row.baseline_ms > 0
    before = row.baseline_ms if paired else original.median_ms
    if not before > 0:
        return f"{duration(row.median_ms)} a call"
    interval = f" ({ratio(row.speedup_low)} to {ratio(row.speedup_high)})" * paired
    whose = "the original on DirectML" if original.median_ms > 0 else "the baseline"
    times = f"{ratio(before / row.median_ms)} times{interval}"
    return f"{duration(row.median_ms)} a call, {times} as fast as {whose}, which takes {duration(before)}"
