"""A comparison's one verdict. `passed`, the summary, the charts' titles and the explorer's card all read it."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from oxinb.analyses.compare import step_findings
from oxinb.analyses.compare.agreement import ErrorRow
from oxinb.execution.judging.judge import Untested
from oxinb.model.inputs.request import InputRow
from oxinb.remedies import Remedy
from oxinb.results.findings import Finding, Kind, all_of
from oxinb.rows import grouped, rows_of
from oxinb.runtime.providers import CPU, title_of
from oxinb.wording import as_subject, count, listing, quoted, shorten

if TYPE_CHECKING:
    from oxinb.analyses.compare.result import Comparison

_UNTESTED: dict[str, tuple[str, Remedy | None]] = {
    Untested.EMPTY: (" on {}: it is empty on these inputs.", Remedy.GIVE_INPUTS),
    Untested.NOT_FINITE: (" on {}: it is all NaN or Inf, on both sides.", Remedy.GIVE_INPUTS),
    Untested.INFINITE_INPUT: (" on {}: an input is past float16's 65,504, and became Inf. Scale it down.", None),
    Untested.CONSTANT: (": {} is constant on every input tried, which could hide a fault.", Remedy.GIVE_INPUTS),
    Untested.RANDOM: (" on {}: the model is random by itself. Pass inputs that turn the noise off.", None),
}
_NOTHING_COMPARED = "There is no verdict on the outputs: no other provider ran beside the reference."
_OPENINGS = {True: "", False: "The outputs disagree. ", None: "There is no verdict on the outputs. "}


@dataclass(frozen=True)
class Verdict:
    """`findings` give the reasons, and the first of them decides `passed`."""

    findings: tuple[Finding, ...]

    @property
    def passed(self) -> bool | None:
        return {Kind.WRONG_VALUES: False, Kind.AGREEMENT: True}.get(self.reason.kind)

    @property
    def reason(self) -> Finding:
        return self.findings[0] if self.findings else Finding(Kind.NOT_TESTED, _NOTHING_COMPARED)

    @property
    def text(self) -> str:
        return self.reason.text

    @property
    def opening(self) -> str:
        """What a statement about something else, such as speed, must begin with. Empty where all is well."""
        return _OPENINGS[self.passed] if self.findings else ""


def verdict_on(run: "Comparison") -> Verdict:
    """A disagreement outranks a gap in the testing, and the outputs agree only where there is neither."""
    rows = tested(run)
    wrong = [run._known_wrong, _disagreement(run, [row for row in rows if not row.passed])]
    wrong += step_findings.failures(run)
    found = [*_with_stages(run, list(filter(None, wrong))), *_gaps(run)]
    if rows and not found:
        return Verdict((Finding(Kind.AGREEMENT, f"{_agreement(run, rows)} {step_findings.agreement(run)}".strip()),))
    if rows and all(row.passed for row in rows) and not run._known_wrong:
        text = f"In a single call, what was tested is within the tolerance: the largest error is {_largest(rows):.2g}."
        found.append(Finding(Kind.DETAIL, f"Of what was tested, {_agreement(run, rows)}" if run._metric else text))
    return Verdict(tuple(found))


def tested(run: "Comparison") -> list[ErrorRow]:
    return [row for row in run._errors if row.passed is not None]


def untested(run: "Comparison") -> str:
    return not_tested((row.asked_for, row.ran_on) for row in run._latencies)


def not_tested(rows: Iterable[tuple[str, str | None]]) -> str:
    """A sentence and a space for each provider that was asked for and never ran. `rows` are (asked for, ran on)."""
    asked, ran = zip(*rows, strict=True)
    return "".join(f"{title_of(each)} was not tested. " for each in dict.fromkeys(asked) if each not in (CPU, *ran))


def providers_of(rows: list[ErrorRow]) -> str:
    return listing(dict.fromkeys(as_subject(row.provider) for row in rows))


def outputs_of(rows: list[ErrorRow]) -> str:
    return quoted((shorten(name, 40) for name in dict.fromkeys(row.output for row in rows)), most=3)


def absences(run: "Comparison") -> Iterator[str]:
    """Why providers did not run as asked: each cause once, DirectML's first."""
    absent = sorted((row for row in run._latencies if row.cause), key=lambda row: row.asked_for == CPU)
    opening = untested(run)
    for cause, rows in grouped(absent, lambda row: row.cause).items():
        outcome = "fell back to the CPU" if any(row.ran_on for row in rows) else "could not run"
        yield f"{opening}{quoted(row.provider for row in rows)} {outcome}. {cause}"
        opening = ""


def _agreement(run: "Comparison", rows: list[ErrorRow]) -> str:
    reference, scored = run._latencies[0].provider, [row for row in rows if not math.isnan(row.score)]
    if run._metric and scored:
        lowest = min(row.score for row in scored)
        return f"{providers_of(rows)} {_verb('agree', rows)} with {reference}: {run._metric.words(lowest)}."
    given = [row.is_given for row in rows_of(InputRow, run.inputs)]
    inputs = count(max(1, *(row.inputs for row in rows)), "made-up input" if given and not any(given) else "input")
    worst = max(rows, key=lambda row: row.error)
    return (
        f"The outputs agree with {reference} on {inputs}: "
        f"the largest error is {worst.error:.2g}, and the tolerance {worst.tolerance:.2g}."
    )


def _disagreement(run: "Comparison", failed: list[ErrorRow]) -> str:
    if not failed:
        return ""
    worst, reference = max(failed, key=lambda row: (row.at_fault is not None, row.error)), run._latencies[0].provider
    where = f", {worst.where}" if worst.where else ""
    if run._metric and (scored := [row for row in failed if not math.isnan(row.score)]):
        lowest = min(scored, key=lambda row: (row.score, row.at_fault is None))
        score = run._metric.words(lowest.score)
        return f"{as_subject(lowest.provider)} disagrees with {reference}{where}: {score}. {lowest.opinion}".strip()
    size = f"the error is {worst.error:.2g}, and the tolerance {worst.tolerance:.2g}"
    blamed = [row for row in failed if row.at_fault and row.provider != worst.provider]
    outputs = f"'{shorten(worst.output, 40)}'"
    if others := len({row.output for row in failed}) - 1:
        outputs += f" and {count(others, 'more output')}"
    how = worst.finding.rstrip(".") if worst.mismatches or math.isinf(worst.error) else size
    own = (max(rows, key=lambda row: row.error) for rows in grouped(blamed, lambda row: row.provider).values())
    opinions = dict.fromkeys([worst.opinion, *(row.opinion for row in own if row.at_fault != worst.at_fault)])
    opening = f"{providers_of(failed)} {_verb('disagree', failed)} with {reference} on {outputs}{where}: {how or size}."
    return " ".join(filter(None, (opening, *opinions)))


def _with_stages(run: "Comparison", wrong: list[str]) -> list[Finding]:
    """What is `wrong` with the whole, and with its stages. Under a metric only the whole counts."""
    failed = {name: stage for name, stage in run.stages.items() if stage.passed is False and not run._metric}
    of_stages = [f"Stage '{name}': {stage._verdict.text}" for name, stage in failed.items()]
    if not (wrong and failed):
        return all_of(Kind.WRONG_VALUES, wrong or of_stages)
    first = f"{wrong[0]} It goes wrong in stage {quoted(failed)}."
    return [*all_of(Kind.WRONG_VALUES, [first, *wrong[1:]]), *all_of(Kind.CAUSE, of_stages)]


def _gaps(run: "Comparison") -> Iterator[Finding]:
    """What was not tested, and could hide a fault."""
    unjudged = [row for row in run._errors if row.passed is None]
    causes = (Untested.FELL_BACK, Untested.NO_REFERENCE)
    # Of two files, the first is only timed beside the reference, and its failure may be why there is a second.
    reference, *others = run._latencies
    judged = [reference, *(row for row in others if row.provider not in run._originals.values())]
    if any(row.finding in causes for row in unjudged) or not all(row.ran_on for row in judged):
        yield from all_of(Kind.NOT_TESTED, absences(run))
    if not reference.ran_on:
        yield Finding(Kind.NOT_TESTED, "Without the reference there is no verdict on the outputs.")
    for why, rows in grouped(unjudged, lambda row: row.finding).items():
        if why not in causes or not any(row.cause for row in run._latencies):
            text, remedy = _UNTESTED.get(why, (" on {}: it could not be measured.", None))
            yield Finding(Kind.NOT_TESTED, f"There is no verdict{text.format(outputs_of(rows))}", remedy=remedy)
    gaps = [*run._gaps, *(f"Stage '{name}': {gap}" for name, stage in run.stages.items() for gap in stage._gaps)]
    for name, stage in run.stages.items():
        if constant := [row for row in stage._errors if row.finding == Untested.CONSTANT]:
            gaps.append(f"Stage '{name}': {outputs_of(constant)} is constant on every input tried.")
    yield from all_of(Kind.NOT_TESTED, (f"There is no verdict. {each}" for each in gaps))


def _largest(rows: list[ErrorRow]) -> float:
    return max(row.error for row in rows)


def _verb(verb: str, rows: list[ErrorRow]) -> str:
    return f"{verb}s" if len({row.provider for row in rows}) == 1 else verb
