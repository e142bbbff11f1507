"""A comparison's findings."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

from oxinb.analyses.compare import step_findings, texts
from oxinb.analyses.compare.verdict import absences, outputs_of, providers_of, tested
from oxinb.execution import memory_findings, statistics
from oxinb.execution.benchmark import LatencyRow
from oxinb.placement.findings import headline
from oxinb.placement.hazards import untested_on_large_values
from oxinb.remedies import Remedy
from oxinb.results.findings import Finding, Kind, all_of, context, software_caveat
from oxinb.rows import grouped
from oxinb.wording import as_subject, duration, listing, ratio

if TYPE_CHECKING:
    from oxinb.analyses.compare.result import Comparison

_DRIFT, _SPREAD, _FAR_APART = 0.1, 0.2, 1.5


def findings(run: "Comparison") -> Iterator[Finding]:
    verdict = run._verdict.findings
    yield from (each for each in verdict if each.kind is not Kind.AGREEMENT)
    said = {each.text for each in verdict}
    absent = [each for each in absences(run) if each not in said]
    agreement = [each for each in verdict if each.kind is Kind.AGREEMENT]
    answers = [_speeds(run), [*agreement, *all_of(Kind.CAVEAT, absent)]]
    # The outputs come first where the speed answers little: on a software adapter, or with a provider missing.
    yield from chain(*(answers[::-1] if run.provenance.software_adapter or absent else answers))
    yield from texts.findings(run._texts)
    yield from step_findings.findings(run)
    yield from _stages(run)
    yield from memory_findings.of_providers(measured(run), run.provenance)
    yield from _weak_tests(run)
    if run.placement:
        yield Finding(Kind.FALLBACK if len(run.placement.causes) else Kind.DETAIL, headline(run.placement))
    yield from context(run.inputs, run._model_notes)
    yield from _timing_remarks(run)
    yield from _output_remarks(run)


def _speeds(run: "Comparison") -> Iterator[Finding]:
    """The providers' speed, and what it cannot be read without."""
    yield software_caveat(run.provenance)
    one_call = f"{speed(run)} {_the_rest(run)}".strip()
    if rates := step_findings.rates(run):
        yield Finding(Kind.SPEED, rates)
        yield Finding(Kind.TIMING_DETAIL, f"For a single call: {one_call}")
    else:
        yield Finding(Kind.SPEED, one_call)
    yield Finding(Kind.CAVEAT, _unlike(run))
    yield from (Finding(Kind.CAVEAT, f"{row.provider}: {row.routing}") for row in run._latencies if row.routing)
    if run._one_at_a_time:
        text = "The sessions did not fit in memory together, so each was timed alone: drift between them is not seen."
        yield Finding(Kind.CAVEAT, text)


def measured(run: "Comparison") -> list[LatencyRow]:
    """The providers that ran as asked. If none did, the CPU's stand-in."""
    ran = [row for row in run._latencies if row.ran_on and not row.rewritten]
    return [row for row in ran if not row.fell_back] or ran[:1]


def is_within_drift(run: "Comparison") -> bool:
    """Whether providers that were timed apart are so close that the machine alone may have made the difference."""
    medians = sorted(row.median_ms for row in measured(run))
    return run._one_at_a_time and len(medians) > 1 and medians[1] < _FAR_APART * medians[0]


def speed(run: "Comparison") -> str:
    best, *others = sorted(measured(run), key=lambda row: row.median_ms)
    if not others:
        return f"{as_subject(best.label)} takes {duration(best.median_ms)} a call."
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
    times = f"{duration(best.median_ms)} a call against {duration(second.median_ms)}"
    faster, slower = as_subject(best.provider), as_subject(second.provider)
    factor, low, high = statistics.speedup(rounds, second.provider, best.provider)
    if statistics.clear_winner(rounds[[best.provider, second.provider]]) == best.provider and not is_within_drift(run):
        interval = f"the ratio's 95% interval is {ratio(low)} to {ratio(high)}"
        return f"{faster} is {ratio(factor)} times as fast as {slower}: {times} ({interval})."
    if factor > _FAR_APART:
        doubt = "but the rounds are too few or too uneven to be sure"
        return f"{faster} seems faster than {slower}, {times}, {doubt}."
    return f"No clear winner: {faster} takes {times} for {slower}."


def _stages(run: "Comparison") -> Iterator[Finding]:
    for name, stage in run.stages.items():
        yield Finding(Kind.DETAIL if run._texts else Kind.SPEED, f"Stage '{name}': {speed(stage)}")
        if stage.passed is False and run._metric:
            yield Finding(Kind.DETAIL, f"Stage '{name}', by the usual tolerance: {stage._verdict.text}")


def _weak_tests(run: "Comparison") -> Iterator[Finding]:
    if rows := [row for row in tested(run) if row.passed and row.nan and row.error < math.inf]:
        text = f"{outputs_of(rows)} holds NaN in the same places on both sides, and those were not tested."
        yield Finding(Kind.WEAK_TEST, text)
    if rows := [row for row in tested(run) if row.passed and row.tolerance == row.noise_tolerance]:
        most = max(row.error for row in rows)
        text = f"The error of {outputs_of(rows)}, up to {most:.2g}, passes: the model's own rounding explains it."
        yield Finding(Kind.WEAK_TEST, text)
    if run.placement and run.passed and (text := untested_on_large_values(run.placement)):
        yield Finding(Kind.WEAK_TEST, text)
    if run._unreached and tested(run):
        text = f"No input reached {listing(run._unreached, most=3)}, so that was not tested."
        yield Finding(Kind.WEAK_TEST, text, remedy=Remedy.GIVE_INPUTS)


def _output_remarks(run: "Comparison") -> Iterator[Finding]:
    rows = tested(run)
    if floors := [row.noise_floor for row in rows if row.noise_floor >= 0]:
        change = "change" if (floor := max(floors)) else "stay the same"
        size = f" by up to {floor:.2g}" if 0 < floor < math.inf else ""
        yield Finding(
            Kind.OUTPUT_DETAIL, f"For scale, the CPU's own outputs {change}{size} with its optimisations off."
        )
    if scores := [row for row in rows if not math.isnan(row.top1)]:
        yield Finding(
            Kind.OUTPUT_DETAIL,
            f"If {outputs_of(scores)} holds class scores, {min(row.top1 for row in scores):.0%} of the best classes "
            f"are the same, and {min(row.top5 for row in scores):.0%} of the best five.",
        )
    if unstable := [row for row in rows if row.repeat_error > row.tolerance]:
        text = f"{providers_of(unstable)} gives other values for {outputs_of(unstable)} on a second run."
        yield Finding(Kind.HAZARD, text)


def _timing_remarks(run: "Comparison") -> Iterator[Finding]:
    if run.pace_ms:
        yield Finding(Kind.DETAIL, f"Calls were paced, one every {duration(run.pace_ms)}.")
    for row in measured(run):
        if not math.isnan(row.on_device_ms):
            cost = f"about {duration(row.transfer_ms)}" if row.transfer_ms > 0 else "too little to measure"
            kept = f"With inputs and outputs kept on the device, {row.label} takes {duration(row.on_device_ms)}"
            yield Finding(Kind.TIMING_DETAIL, f"{kept}: copying them costs {cost}.")
    noise = [(row.label, sign) for row in measured(run) for sign in _signs_of_noise(row)]
    if noise:
        text = f"The timing of {listing(dict(noise), most=3)} is noisy, as when other programs are busy."
        yield Finding(Kind.NOISY_TIMING, text, remedy=Remedy.MORE_SECONDS)
    yield from (Finding(Kind.TIMING_DETAIL, f"{label} {sign}.") for label, sign in noise)


def _signs_of_noise(row: LatencyRow) -> Iterator[str]:
    if not row.settled:
        yield "was still getting faster when its warm-up ended"
    if abs(row.drift) > _DRIFT:
        yield f"was {abs(row.drift):.0%} {'slower' if row.drift > 0 else 'faster'} at the end than at the start"
    elif row.spread > _SPREAD:
        yield f"varied by {row.spread:.0%} from one round of calls to another"
