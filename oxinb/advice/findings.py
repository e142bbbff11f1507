"""The findings of advice. The answer, the change and how it was checked come first, since the rest may fold away."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from oxinb.advice.goal import Goal
from oxinb.advice.headline import actions, has_speed_gain, headline, is_undecided, speed_gain, why_stopped
from oxinb.advice.memory_findings import memory_comparison, smallest_not_allowed
from oxinb.advice.move import PIN
from oxinb.advice.moves import fixed_cache, outputs, reduce_outputs
from oxinb.advice.rows import CandidateRow, Status
from oxinb.advice.start_up import start_up_sentence
from oxinb.advice.trial import OnDevice
from oxinb.execution.judging.metric import SIMILARITY
from oxinb.execution.memory_findings import gpu_not_measured, peaks_in_words, usage_in, warnings
from oxinb.execution.statistics import NOISE_BAND
from oxinb.placement.hazards import untested_on_large_values
from oxinb.remedies import Remedy
from oxinb.results.findings import Finding, Kind, Severity, all_of, context
from oxinb.wording import count, duration, listing

if TYPE_CHECKING:
    from oxinb.advice.result import Advice


def findings(advice: "Advice") -> Iterator[Finding]:
    yield from _of_pipeline(advice) if advice.stages else _of_model(advice)
    for finding in context(advice.inputs):
        if finding.remedy is Remedy.SET_SHAPES and any(PIN in part._best.fixes for part in _parts(advice)):
            finding = replace(finding, kind=Kind.CAVEAT, text=f"{finding.text} The file takes no others.")
        yield finding


def _parts(advice: "Advice") -> list["Advice"]:
    return list(advice.stages.values()) or [advice]


def _of_model(advice: "Advice", *, is_stage: bool = False) -> Iterator[Finding]:
    """Yield the findings for one model, the headline first. A stage leaves the search's caveats to its pipeline."""
    best = advice._best
    is_fixed = bool(best.changes) and not (best.stays_on_cpu or best.is_faulty)
    yield Finding(Kind.INTERRUPTED if is_undecided(advice) else Kind.ADVICE, headline(advice))
    if best.changes:
        yield Finding(Kind.CHANGE, f"The fix '{' + '.join(best.fixes)}': {best.changes}")
    if advice._noise:
        yield Finding(Kind.CHANGE, f"To compare runs, the model's random noise was made an input. {advice._noise}")
    if not is_fixed:  # then this explains the headline; otherwise it is past
        yield from _fault_of_original(advice)
    yield from _doubts_about_reference(advice)
    yield Finding(Kind.AGREEMENT, _agreement(advice))
    yield Finding(Kind.CAVEAT, best.why if best.changes or best.directml is OnDevice.AGREES else "")
    yield Finding(Kind.CAVEAT, advice._condition)
    if advice.after and not (best.stays_on_cpu or best.is_faulty) and (text := untested_on_large_values(advice.after)):
        yield Finding(Kind.CAVEAT, f"{text} Advice does that only where your inputs need it, so give it your largest.")
    if not is_stage:
        yield from _search_caveats(advice)
    if is_fixed:
        yield from _fault_of_original(advice)
    better = list(_better_if_allowed(advice))
    yield from all_of(Kind.ADVICE, (_cost_of_new_shapes(best), *better[:1], advice._fixed, _cost_of_copies(best)))
    yield Finding(Kind.SPEED, advice._limit)
    yield from all_of(Kind.DETAIL, (advice._hint, *better[1:], *_other_candidates(advice)))
    yield Finding(Kind.DETAIL, start_up_sentence(best, advice._rows))
    yield from _memory(advice)


def _of_pipeline(advice: "Advice") -> Iterator[Finding]:
    """Yield each stage's headline, the largest gain first; then the check of the whole; then the stages' details."""
    whole = advice.whole
    if whole is None:
        yield Finding(Kind.INTERRUPTED, "The search was interrupted, so the fixed stages were not checked together.")
    elif whole.passed is False:
        text = f"Together the fixed stages give wrong outputs, so the original is kept. {whole._verdict.text}"
        yield Finding(Kind.WRONG_VALUES, text)
    details = list[Finding]()
    for name, stage in sorted(advice.stages.items(), key=lambda named: -_rank_of_gain(named[1]._best)):
        found = _of_model(stage, is_stage=True)
        answers = (finding for finding in found if finding.text and finding.severity <= Severity.ANSWER)
        first, *rest = (replace(finding, text=f"Stage '{name}': {finding.text}") for finding in answers)
        details += rest
        yield first
    if whole and whole.passed is not False:
        yield Finding(whole._verdict.reason.kind, f"The whole pipeline: {whole._verdict.text}")
    yield from _search_caveats(advice)
    yield Finding(Kind.CHANGE, advice._dropped)
    yield from details


def _rank_of_gain(best: CandidateRow) -> float:
    """Its speed-up; where that was not measured, its number of fixes."""
    return best.speedup if best.speedup > 0 else len(best.fixes)


def _fault_of_original(advice: "Advice") -> Iterator[Finding]:
    """Say how the original goes wrong, and which other runtimes run it rightly."""
    original = advice._rows[0]
    if not original.is_faulty:
        return
    yield Finding(Kind.FAILURE, f"The original does not work on {original.device}. {original.why}")
    elsewhere = (row for row in advice._rows if len(row.fixes) == 1 and row.runs_on != original.runs_on)
    if working := [row.device for row in elsewhere if row.outcome is OnDevice.AGREES and row is not advice._best]:
        yield Finding(Kind.ADVICE, f"A change of runtime cures it: the file as it is works on {listing(working)}.")


def _doubts_about_reference(advice: "Advice") -> Iterator[Finding]:
    """Say so where the original's outputs on the CPU are wrong, or may be."""
    if advice._cpu_fault:
        text = "The CPU gives wrong values for this model, so fixes are checked against DirectML's."
        yield Finding(Kind.WRONG_VALUES, f"{text} {advice._cpu_fault}")
    if advice._doubt:
        text = f"Fixes keep the values that the model gives on {advice._reference}, but those may be wrong."
        yield Finding(Kind.NOT_TESTED, f"{text} {advice._doubt} Check them against the framework that it came from.")
    if advice._mended:
        yield Finding(
            Kind.WRONG_VALUES,
            f"On these inputs the original meets a known fault of the CPU, which the fix '{advice._mended}' avoids. "
            "The model with that fix is the reference for all others, and is not itself checked.",
        )


def _agreement(advice: "Advice") -> str:
    """Say where, on how many inputs and how closely the best matches the reference. Empty if it was not compared."""
    best = advice._best
    is_reference = advice._mended and (best.stays_on_cpu or best.fixes == advice._rows[1].fixes)
    devices = ["the CPU"] if best.cpu_error >= 0 and not (advice._cpu_fault or is_reference) else []
    if best.outcome is OnDevice.AGREES or advice._cpu_fault:
        devices.append(best.device)
    if not (best.changes and devices):
        return ""
    inputs = "prompts of several lengths, up to a full cache" if advice._fixed else count(advice._examples, "input")
    largest = max(
        (error for error in (best.cpu_error, best.directml_error, best.plugin_error) if error >= 0), default=0
    )
    metric = advice._metric or ("" if math.isnan(best.score) else SIMILARITY)
    closeness = f"{metric} is {best.score:.5g}" if metric else f"the largest error is {largest:.2g}"
    if metric == SIMILARITY:
        closeness += " (1 is identical)"
    if best.top1 < 1:
        closeness += f", and {1 - best.top1:.2%} of the best classes differ"
    return (
        f"The fixed model's outputs on {' and on '.join(devices)} match the "
        f"{'reference' if advice._mended else 'original'}'s on {advice._reference}, over {inputs}: {closeness}."
    )


def _search_caveats(advice: "Advice") -> Iterator[Finding]:
    """Say so if speed was not measured, or if the search was stopped and the headline does not say that."""
    if advice._absence:
        yield Finding(Kind.CAVEAT, f"DirectML was not tested, and speed was not measured. {advice._absence}")
    elif not advice._timed:
        software = "DirectML runs on a software adapter here, not a GPU"
        why = software if advice.provenance.software_adapter else "nothing runs on DirectML"
        order = "the size of their files" if advice._goal == Goal.MEMORY else "where their nodes run"
        yield Finding(Kind.CAVEAT, f"Speed was not measured, because {why}. The fixes are ranked by {order}.")
    if any(part.untried and not is_undecided(part) for part in _parts(advice)):
        yield Finding(Kind.CAVEAT, f"{why_stopped(advice)}, so this is the best so far. Advise again to go on.")


def _better_if_allowed(advice: "Advice") -> Iterator[str]:
    """Describe the candidates that beat the best and lack only a permission, the largest gain first."""
    best = advice._best
    if advice._goal == Goal.MEMORY:
        if row := smallest_not_allowed(advice._rows, best, on_gpu=advice._timed):
            memory = memory_comparison(row, advice._rows[0], on_gpu=advice._timed)
            yield f"{actions(row)} would bring {memory}. {row.why}"
        return
    for row in _fastest_first(advice):
        if row.status is Status.NOT_ALLOWED and row.speedup_low > best.speedup_high and has_speed_gain(advice, row):
            changes_outputs = {outputs.SUGGESTED.name, reduce_outputs.SUGGESTED.name} & {*row.fixes}
            cost = row.changes if changes_outputs else _cost_of_new_shapes(row)
            gain = f"{actions(row)} would make the model {speed_gain(advice, row)}."
            yield " ".join(filter(None, (gain, cost, row.why)))


def _other_candidates(advice: "Advice") -> Iterator[str]:
    """Sum up the rest of the table."""
    best, rows = advice._best, advice._rows
    timed = [] if advice._goal == Goal.MEMORY else _fastest_first(advice)
    if best.stays_on_cpu and (fastest := next((row for row in timed if row.status is Status.VERIFIED), None)):
        yield f"On {fastest.device} it takes {duration(fastest.median_ms)} at best ('{fastest.candidate}')."
    for row in timed:
        if row.stays_on_cpu and row.speedup > best.speedup * NOISE_BAND:
            yield f"The CPU seems faster, at {duration(row.median_ms)}, but its times varied too much to be sure."
    if not advice._timed and (waiting := sum(row.status is Status.NOT_ALLOWED for row in rows)):
        yield f"With your permission, {count(waiting, 'more fix is', 'more fixes are')} possible; the table says how."
    works = (row for row in rows if row.outcome is OnDevice.AGREES and row.status is not Status.REJECTED)
    has_working_cache = any(fixed_cache.NAME in row.fixes for row in works)
    for row in (row for row in rows if fixed_cache.NAME in row.fixes[-1:] and not advice._fixed):
        if row.status is Status.NOT_ALLOWED and not advice._timed:
            yield f"A cache of fixed length would let DirectML compile the model once, not for each token. {row.why}"
        elif row.status is Status.REJECTED and not has_working_cache:
            yield f"A cache of fixed length does not work for this model. {row.why}"
    untested = [row for row in rows if row.status is Status.NOT_TESTED]
    if advice.untried:  # which names those that passed a quick check
        yield f"Not finished: {listing(advice.untried)}."
        untested = [row for row in untested if row.outcome is not OnDevice.AGREES]
    if untested:
        yield f"Not tested: {listing(row.candidate for row in untested)}; the table says why."
    if rejected := sum(row.status is Status.REJECTED for row in rows[1:]):
        yield f"{count(rejected, 'other fix was', 'other fixes were')} rejected; the table says why."


def _fastest_first(advice: "Advice") -> list[CandidateRow]:
    return sorted((row for row in advice._rows if row.speedup > 0), key=lambda row: -row.speedup)


def _memory(advice: "Advice") -> Iterator[Finding]:
    """Give the best's peak memory, and any warnings about that or the original's."""
    usage = usage_in(best := advice._best)
    yield Finding(Kind.DETAIL, f"At its peak the model takes {taken}." if (taken := peaks_in_words(usage)) else "")
    yield from warnings({f"'{row.candidate}'": usage_in(row) for row in (advice._rows[0], best)})
    yield gpu_not_measured([usage] if best.directml is OnDevice.AGREES else [], advice.provenance)


def _cost_of_new_shapes(row: CandidateRow) -> str:
    """Say after how many calls a candidate has made up for compiling again. Empty if it does not compile again."""
    saved_ms = row.baseline_ms - row.median_ms
    if not (row.reshape_ms > 0 and saved_ms > 0):
        return ""
    calls = count(math.ceil(row.reshape_ms / saved_ms), "call")
    return f"Each new input shape costs {duration(row.reshape_ms)}, so the fix pays off after {calls} with one shape."


def _cost_of_copies(row: CandidateRow) -> str:
    """Point to keeping values on the GPU, if copies take most of a call."""
    if not row.transfer_ms >= row.on_device_ms:
        return ""
    return (
        f"Copies to and from the GPU take most of a call. With its inputs and outputs kept there it takes "
        f"{duration(row.on_device_ms)}: its code_for('python', on_device=True) shows how."
    )
