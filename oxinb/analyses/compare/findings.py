"""A comparison's findings."""

import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from oxinb.analyses.compare import step_findings
from oxinb.analyses.compare.agreement import ErrorRow
from oxinb.execution import statistics
from oxinb.execution.benchmark import LatencyRow
from oxinb.execution.judging.judge import MEASURE, OLD_MEASURE, Untested
from oxinb.results.findings import Finding, Kind, Remedy, all_of, context, software_caveat
from oxinb.rows import grouped
from oxinb.runtime.providers import CPU, title_of
from oxinb.wording import count, duration, listing, quoted, ratio, shorten

if TYPE_CHECKING:
    from oxinb.analyses.compare.result import Comparison

_DRIFT, _SPREAD, _FAR_APART = 0.1, 0.2, 1.5
_UNTESTED = {
    Untested.EMPTY: ("it is empty on these inputs.", Remedy.GIVE_INPUTS),
    Untested.NOT_FINITE: ("it is all NaN or Inf, on both sides.", Remedy.GIVE_INPUTS),
    Untested.INFINITE_INPUT: ("an input is beyond float16's range of 65,504, and became Inf. Scale it down.", None),
}


def findings(run: "Comparison") -> Iterator[Finding]:
    yield from all_of(Kind.NOT_TESTED, _absences(run))
    yield Finding(Kind.SPEED, speed(run))
    yield Finding(Kind.SPEED, _the_rest(run))
    yield Finding(Kind.CAVEAT, _unlike(run))
    yield from (Finding(Kind.CAVEAT, f"{row.provider}: {row.routing}") for row in run._latencies if row.routing)
    yield software_caveat(run.provenance)
    if run._one_at_a_time:
        text = "The sessions did not fit in memory together, so each was timed alone: drift between them is not seen."
        yield Finding(Kind.CAVEAT, text)
    if rows := tested(run):
        is_right = all(row.passed for row in rows)
        steps = step_findings.verdict(run) if is_right and run._steps and run.first_bad_step is None else ""
        text = (
            agreement(run)
            if run.passed is not False or not is_right
            else f"One plain call agrees with {run._latencies[0].provider}."
        )
        yield Finding(Kind.AGREEMENT if is_right else Kind.WRONG_VALUES, f"{text} {steps}".strip())
    yield from step_findings.findings(run)
    yield from _stages(run)
    yield from _gaps(run)
    yield from _output_remarks(run)
    yield from _timing_remarks(run)
    if run.placement:
        yield Finding(Kind.DETAIL, run.placement._sentences()[0])
    yield Finding(Kind.CAVEAT, OLD_MEASURE if run._measure < MEASURE and tested(run) else "")
    yield from context(run.inputs, run._model_notes)


def measured(run: "Comparison") -> list[LatencyRow]:
    """The providers that ran as asked. If none did, the CPU's stand-in."""
    ran = [row for row in run._latencies if row.ran_on]
    return [row for row in ran if not row.fell_back] or ran[:1]


def tested(run: "Comparison") -> list[ErrorRow]:
    return [row for row in run._errors if row.passed is not None]


def untested(run: "Comparison") -> str:
    return not_tested((row.asked_for, row.ran_on) for row in run._latencies)


def not_tested(rows: Iterable[tuple[str, str | None]]) -> str:
    """A sentence and a space for each provider that was asked for and never ran. `rows` are (asked for, ran on)."""
    asked, ran = zip(*rows, strict=True)
    return "".join(f"{title_of(each)} was not tested. " for each in dict.fromkeys(asked) if each not in (CPU, *ran))


def is_within_drift(run: "Comparison") -> bool:
    """Whether providers that were timed apart are so close that the machine alone may have made the difference."""
    medians = sorted(row.median_ms for row in measured(run))
    return run._one_at_a_time and len(medians) > 1 and medians[1] < _FAR_APART * medians[0]


def speed(run: "Comparison") -> str:
    best, *others = sorted(measured(run), key=lambda row: row.median_ms)
    if not others:
        return f"{best.label} takes {duration(best.median_ms)} a call."
    by_label = {row.provider: row for row in (best, *others)}
    pairs = [(by_label[a], by_label[b]) for a, b in run._originals.items() if {a, b} <= by_label.keys()]
    return " ".join(_faster(run, *sorted(pair, key=lambda row: row.median_ms)) for pair in pairs or [(best, others[0])])


def _the_rest(run: "Comparison") -> str:
    rest = [] if run._originals else sorted(measured(run), key=lambda row: row.median_ms)[2:]
    return f"Then {listing(f'{row.label} at {duration(row.median_ms)}' for row in rest)}." if rest else ""


def _unlike(run: "Comparison") -> str:
    """Where the runtimes were not on an equal footing."""
    runtimes = run.provenance.runtimes
    if len({each.processor for each in runtimes}) > 1:
        return "The providers ran on different machines, so their times compare those too."
    through_wine = {label for each in runtimes if each.wine for label in each.providers}
    sides = grouped((row.provider for row in measured(run)), through_wine.__contains__)
    if len(sides) > 1:
        wine, native = (listing(sides[each], most=3) for each in (True, False))
        return f"{wine} went through Wine, but {native} did not. Expect other ratios on Windows."
    return ""


def _faster(run: "Comparison", best: LatencyRow, second: LatencyRow) -> str:
    rounds = statistics.round_medians(run.samples)
    times = f"{duration(best.median_ms)} against {duration(second.median_ms)}"
    factor, low, high = statistics.speedup(rounds, second.provider, best.provider)
    if statistics.clear_winner(rounds[[best.provider, second.provider]]) == best.provider and not is_within_drift(run):
        interval = f"{ratio(low)} to {ratio(high)}"
        return f"{best.provider} is {ratio(factor)} times as fast as {second.provider} ({interval}): {times}."
    if factor > _FAR_APART:
        doubt = "but the rounds are too few or too uneven to be sure"
        return f"{best.provider} seems faster than {second.provider}, {times}, {doubt}."
    return f"No clear winner: {best.provider} takes {times} for {second.provider}."


def agreement(run: "Comparison") -> str:
    if not (rows := tested(run)):
        return f"{untested(run)}There is no verdict on the outputs."
    reference = run._latencies[0].provider
    if metric := run._metric:
        lowest = min(rows, key=lambda row: (row.score, row.at_fault is None))
        verb = _verb("agree", rows) if lowest.passed else "disagrees"
        who = _providers(rows) if lowest.passed else lowest.provider
        return f"{who} {verb} with {reference}: {metric.words(lowest.score)}. {lowest.opinion}".strip()
    if not (failed := [row for row in rows if not row.passed]):
        others = (
            "The other outputs"
            if any(row.passed is None and row.provider == rows[0].provider for row in run._errors)
            else "The outputs"
        )
        over = f" over {inputs} inputs" if (inputs := max(row.inputs for row in rows)) > 1 else ""
        return f"{others} agree with {reference}: the largest error{over} is {max(row.error for row in rows):.2g}."
    worst = max(failed, key=lambda row: (row.at_fault is not None, row.error))
    size = f"error {worst.error:.2g}, tolerance {worst.tolerance:.2g}"
    blamed = [row for row in failed if row.at_fault and row.provider != worst.provider]
    outputs = count(len({row.output for row in failed}), "output")
    how = worst.finding if worst.mismatches or math.isinf(worst.error) else size
    own = (max(rows, key=lambda row: row.error) for rows in grouped(blamed, lambda row: row.provider).values())
    opinions = dict.fromkeys([worst.opinion, *(row.opinion for row in own if row.at_fault != worst.at_fault)])
    return (
        f"{_providers(failed)} {_verb('disagree', failed)} with {reference} on {outputs}. "
        f"{''.join(each + ' ' for each in opinions if each)}The worst is '{shorten(worst.output, 40)}': {how or size}."
    )


def _stages(run: "Comparison") -> Iterator[Finding]:
    for name, stage in run.stages.items():
        yield Finding(Kind.SPEED, f"Stage '{name}': {speed(stage)}")
        if stage.passed is False:
            why = step_findings.verdict(stage) if all(row.passed for row in tested(stage)) else agreement(stage)
            yield Finding(Kind.DETAIL if run._metric else Kind.WRONG_VALUES, f"Stage '{name}': {why}")


def _gaps(run: "Comparison") -> Iterator[Finding]:
    """What the inputs left untested."""
    for why, (text, remedy) in _UNTESTED.items():
        if rows := [row for row in run._errors if row.finding == why]:
            yield Finding(Kind.NOT_TESTED, f"There is no verdict on {_outputs(rows)}: {text}", remedy=remedy)
    if rows := [row for row in tested(run) if row.passed and row.nan and row.error < math.inf]:
        text = f"{_outputs(rows)} holds NaN in the same places on both sides, and those were not tested."
        yield Finding(Kind.WEAK_TEST, text)
    if rows := [row for row in tested(run) if row.passed and row.tolerance == row.noise_tolerance]:
        most = max(row.error for row in rows)
        text = f"The error of {_outputs(rows)}, up to {most:.2g}, passes because the model's own rounding explains it."
        yield Finding(Kind.WEAK_TEST, text)
    if run._unreached and tested(run):
        text = f"No input reached {listing(run._unreached, most=3)}, so that was not tested."
        yield Finding(Kind.WEAK_TEST, text, remedy=Remedy.GIVE_INPUTS)


def _providers(rows: list[ErrorRow]) -> str:
    return listing(dict.fromkeys(row.provider for row in rows))


def _verb(verb: str, rows: list[ErrorRow]) -> str:
    return verb + "s" * (len({row.provider for row in rows}) == 1)


def _outputs(rows: list[ErrorRow]) -> str:
    return quoted((shorten(name, 40) for name in dict.fromkeys(row.output for row in rows)), most=3)


def _output_remarks(run: "Comparison") -> Iterator[Finding]:
    rows = tested(run)
    if random := [row for row in run._errors if row.finding == Untested.RANDOM]:
        yield Finding(
            Kind.WEAK_TEST,
            f"The model is random by itself: two runs of the reference differ in {_outputs(random)}, so there is no "
            "verdict on that. Pass inputs that turn the noise off.",
        )
    if floors := [row.noise_floor for row in rows if row.noise_floor >= 0]:
        size = f"by up to {floor:.2g}" if 0 < (floor := max(floors)) < math.inf else "too" if floor else "not at all"
        yield Finding(Kind.DETAIL, f"With and without its optimisations, the CPU differs from itself {size}.")
    if scores := [row for row in rows if not math.isnan(row.top1)]:
        yield Finding(
            Kind.DETAIL,
            f"Read as scores, {_outputs(scores)} agrees on {min(row.top1 for row in scores):.0%} of the top-1 answers "
            f"and {min(row.top5 for row in scores):.0%} of the top 5.",
        )
    if unstable := [row for row in rows if row.repeat_error > row.tolerance]:
        text = f"{_providers(unstable)} gives other values for {_outputs(unstable)} on a second run."
        yield Finding(Kind.HAZARD, text)
    if constant := [row for row in rows if row.constant]:
        verb = "are" if len({row.output for row in constant}) > 1 else "is"
        text = f"{_outputs(constant)} {verb} constant on these inputs, so agreement says little. Pass real ones."
        yield Finding(Kind.WEAK_TEST, text)


def _timing_remarks(run: "Comparison") -> Iterator[Finding]:
    if run.pace_ms:
        yield Finding(Kind.DETAIL, f"Calls were paced, one every {duration(run.pace_ms)}.")
    for row in measured(run):
        if not math.isnan(row.on_device_ms):
            cost = f"about {duration(row.transfer_ms)}" if row.transfer_ms > 0 else "too little to measure"
            kept = f"With inputs and outputs kept on the device, {row.label} takes {duration(row.on_device_ms)}"
            yield Finding(Kind.DETAIL, f"{kept}: copying them costs {cost}.")
        if not row.settled:
            text = f"{row.label} was still getting faster when its warm-up ended."
            yield Finding(Kind.NOISY_TIMING, text, remedy=Remedy.MORE_SECONDS)
        if abs(row.drift) > _DRIFT:
            change = f"{abs(row.drift):.0%} {'slower' if row.drift > 0 else 'faster'}"
            text = f"{row.label} drifted: it was {change} at the end of the run than at its start."
            yield Finding(Kind.NOISY_TIMING, text)
        elif row.spread > _SPREAD:
            text = f"{row.label} is unstable: its rounds vary by {row.spread:.0%}. Close other programs."
            yield Finding(Kind.NOISY_TIMING, text)


def _absences(run: "Comparison") -> Iterator[str]:
    """Each cause once, DirectML's first."""
    absent, opening = (
        sorted((row for row in run._latencies if row.cause), key=lambda row: row.asked_for == CPU),
        untested(run),
    )
    for cause, rows in grouped(absent, lambda row: row.cause).items():
        outcome = "fell back to the CPU" if any(row.ran_on for row in rows) else "could not run"
        yield f"{opening}{quoted(row.provider for row in rows)} {outcome}. {cause}"
        opening = ""
    if not run._latencies[0].ran_on:
        yield "Without the reference there is no verdict on the outputs."
