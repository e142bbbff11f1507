"""What advice has to say."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from oxinb.advice.goal import Goal
from oxinb.advice.memory_findings import saving, smaller_ones
from oxinb.advice.moves import fixed_cache, outputs, quantise, reduce_outputs
from oxinb.advice.rows import CandidateRow, Status
from oxinb.advice.start_up import baseline_of, start_up
from oxinb.advice.trial import OnDevice
from oxinb.execution.judging.metric import SIMILARITY
from oxinb.execution.memory_findings import amounts, uncounted, usage_in, warnings
from oxinb.execution.statistics import NOISE_BAND
from oxinb.results.findings import Finding, Kind, Severity, all_of, context
from oxinb.wording import count, duration, listing, ratio

if TYPE_CHECKING:
    from oxinb.advice.result import Advice


def findings(advice: "Advice") -> Iterator[Finding]:
    if advice.stages:
        yield from _of_stages(advice)
        return
    best, original = advice._best, advice._rows[0]
    yield from all_of(Kind.ADVICE, (headline(advice), best.changes, advice._fixed, _payoff(best), _on_device(best)))
    yield Finding(Kind.SPEED, start_up(best, advice._rows))
    yield from _memory(advice)
    if advice._noise:
        yield Finding(Kind.CHANGE, f"Every candidate, the original too, has this change. {advice._noise}")
    if advice.untried:
        opening = "" if _is_undecided(advice) else f"{_stop(advice)}, so this is the best so far. "
        yield Finding(Kind.CAVEAT, f"{opening}Not finished: {listing(advice.untried)}.")
    yield Finding(Kind.SPEED, advice._limit)
    if _is_faulty(original):
        yield Finding(Kind.FAILURE, f"The original does not work on {original.device}. {original.why}")
        moved = (row for row in advice._rows if len(row.fixes) == 1 and row.runs_on != original.runs_on)
        if cures := [row.device for row in moved if row.outcome is OnDevice.AGREES and row is not best]:
            yield Finding(Kind.ADVICE, f"A change of runtime cures it: the file as it is works on {listing(cures)}.")
    yield Finding(Kind.DETAIL, advice._hint)
    yield from _against_the_reference(advice, best)
    if best.changes or best.directml is OnDevice.AGREES:
        yield Finding(Kind.CAVEAT, best.why)
    if advice._absence:
        yield Finding(Kind.CAVEAT, f"DirectML was not tested, and speed was not measured. {advice._absence}")
    elif not advice._timed:
        why = "the adapter is software" if advice.provenance.software_adapter else "nothing runs on DirectML"
        order = "the size of their files" if advice._goal == Goal.MEMORY else "placement"
        yield Finding(Kind.CAVEAT, f"Speed was not measured, because {why}. The candidates are ranked by {order}.")
    yield from all_of(Kind.DETAIL, _alternatives(advice))
    yield from context(advice.inputs)


def headline(advice: "Advice") -> str:
    """Say what to do, and what that brings."""
    best, original = advice._best, advice._rows[0]
    if _is_undecided(advice):
        needed = f" The rest needs about {_about(advice._seconds_needed)}." if advice._seconds_needed else ""
        found = "a cure for DirectML" if _is_faulty(original) else "a fix that helps"
        meanwhile = "runs on the CPU" if best.stays_on_cpu else "is the original"
        return f"{_stop(advice)} before {found} was found.{needed} Advise again to go on; the best so far {meanwhile}."
    if _is_faulty(best):
        return f"No fix that is allowed cures the model on {best.device}."
    if best is original:
        noise = ", with its noise as an input" if advice._noise else ""
        return f"Nothing that was tried and is allowed helps: keep the original{noise}."
    if best.stays_on_cpu:
        return _staying(advice, best, original)
    opening = f"With {listing(best.fixes)},"
    is_quantised = not quantise.NAMES.isdisjoint(best.fixes)
    if advice._goal == Goal.MEMORY or (is_quantised and not best.median_ms > 0):
        works = f"the model works on {best.device}, and " if _is_faulty(original) else ""
        speed = f" A call takes {duration(best.median_ms)}." if best.median_ms > 0 else ""
        return f"{opening} {works}{saving(best, original, on_gpu=advice._timed)}.{speed}"
    if _is_faulty(original):
        speed = f", where {_gain(advice, best)}" if best.median_ms > 0 else ""
        return f"{opening} the model works on {best.device}{speed}."
    if best.median_ms > 0:
        return f"{opening} {_gain(advice, best)}."
    return f"{opening} {_placement_gain(advice)}."


def _is_undecided(advice: "Advice") -> bool:
    """Whether the best is only what was left when the search was stopped."""
    best = advice._best
    is_unchanged = best is advice._rows[0] or best.stays_on_cpu or _is_faulty(best)
    return is_unchanged and (advice._seconds_needed > 0 or (advice._interrupted and bool(advice.untried)))


def _stop(advice: "Advice") -> str:
    return "It was interrupted" if advice._interrupted else "The budget ran out"


def _about(seconds: float) -> str:
    return count(round(seconds / 60), "minute") if seconds > 90 else f"{math.ceil(seconds / 5) * 5} seconds"


def _staying(advice: "Advice", best: CandidateRow, original: CandidateRow) -> str:
    if not _is_faulty(original):
        return f"Stay on the CPU: {_gain(advice, best)}." if best.median_ms > 0 else "Stay on the CPU."
    if (waiting := [row for row in advice._rows if row.status is Status.NOT_ALLOWED]) and not advice._timed:
        return f"Stay on the CPU, or take {waiting[0].candidate}, which works on {waiting[0].device}. {waiting[0].why}"
    if any(row.directml is OnDevice.AGREES and row.status is not Status.REJECTED for row in advice._rows):
        return "Stay on the CPU: a fix cures DirectML, but it is slower or not allowed."
    return f"Stay on the CPU: no fix {'has cured DirectML so far' if advice.untried else 'cures DirectML'}."


def _gain(advice: "Advice", row: CandidateRow) -> str:
    """Both times are those of the table, and the ratio is theirs."""
    own, baseline = _time_of(row), baseline_of(advice._rows) or row
    if baseline is row:
        return own
    whose, factor = (
        "the CPU" if baseline.stays_on_cpu else "the original on DirectML",
        baseline.median_ms / row.median_ms,
    )
    return f"{own}, which is {ratio(factor)} times as fast as {whose}, at {duration(baseline.median_ms)}"


def _time_of(row: CandidateRow) -> str:
    if row.prompt_ms > 0:
        return f"a token takes {duration(row.step_ms)} (after {duration(row.prompt_ms)} for the prompt)"
    return f"a {'step' if row.step_ms > 0 else 'call'} takes {duration(row.median_ms)}"


def _placement_gain(advice: "Advice") -> str:
    before, after = advice.before, advice.after
    if not (before and after):
        return "the runtime can load the model" if after else "the outputs are the same"
    if advice._fixed:
        return "every step has the same shapes, so DirectML compiles it once"
    moved, cleared = before.counts["cpu"] - after.counts["cpu"], len(before.warnings) - len(after.warnings)
    said = []
    if moved > 0:
        share = "all " if moved > 1 and not after.counts["cpu"] else ""
        said.append(f"{share}{count(moved, 'node leaves', 'nodes leave')} the CPU")
    if cleared > 0:
        said.append(f"{count(cleared, 'warning goes', 'warnings go')} away")
    unchanged = "the outputs stay right, and the placement is no better"
    return f"{listing(said) if said else unchanged} ({' and '.join(dict.fromkeys((after.source, before.source)))})"


def _against_the_reference(advice: "Advice", best: CandidateRow) -> Iterator[Finding]:
    if advice._cpu_fault:
        text = f"The CPU gives wrong values for this model, so DirectML's are the reference. {advice._cpu_fault}"
        yield Finding(Kind.WRONG_VALUES, text)
    if advice._doubt:
        text = f"The values on {advice._reference} are kept, but are not known to be right. {advice._doubt}"
        yield Finding(Kind.NOT_TESTED, f"{text} Check them against the framework that the model came from.")
    if advice._mended:
        text = f"On these inputs the original meets a fault of the CPU, so the reference is {advice._mended}."
        yield Finding(Kind.WRONG_VALUES, f"{text} Nothing else checks that change on this model.")
    is_reference = advice._mended and (best.stays_on_cpu or best.fixes == advice._rows[1].fixes)
    on_cpu = best.cpu_error >= 0 and not (advice._cpu_fault or is_reference)
    devices = ["the CPU"] * on_cpu + [best.device] * bool(best.outcome is OnDevice.AGREES or advice._cpu_fault)
    if best.changes and devices:
        over = "prompts of several lengths, up to a full cache" if advice._fixed else count(advice._examples, "input")
        errors = (best.cpu_error, best.directml_error, best.plugin_error)
        error = max((each for each in errors if each >= 0), default=0)
        metric = advice._metric or ("" if math.isnan(best.score) else SIMILARITY)
        size = f"{metric} {best.score:.5g}" if metric else f"the largest error is {error:.2g}"
        size += f", and {1 - best.top1:.2%} of the best classes differ" if best.top1 < 1 else ""
        yield Finding(
            Kind.AGREEMENT,
            f"Its outputs on {' and on '.join(devices)} match the {'reference' if advice._mended else 'original'}'s "
            f"on {advice._reference}, over {over}: {size}.",
        )


def _of_stages(advice: "Advice") -> Iterator[Finding]:
    whole = advice.whole
    if whole is None:
        yield Finding(Kind.INTERRUPTED, "It was interrupted, so the stages' best were not checked together.")
    elif whole.passed is False:
        text = f"Together the stages' best are wrong, so .best is the original. {whole._verdict.text}"
        yield Finding(Kind.WRONG_VALUES, text)
    for name, stage in advice.stages.items():
        own = (each for each in stage._findings() if each.text and each.severity <= Severity.ANSWER)
        yield from (replace(each, text=f"Stage '{name}': {each.text}") for each in own)
    if whole and whole.passed is not False:
        yield Finding(whole._verdict.reason.kind, f"The whole pipeline: {whole._verdict.text}")
    yield from context(advice.inputs)


def _alternatives(advice: "Advice") -> Iterator[str]:
    best, timed = advice._best, sorted((row for row in advice._rows if row.speedup > 0), key=lambda row: -row.speedup)
    if advice._goal == Goal.MEMORY:
        yield from smaller_ones(advice._rows, best, on_gpu=advice._timed)
        timed = []
    for row in [row for row in timed if row.status is Status.VERIFIED and best.stays_on_cpu][:1]:
        yield f"The best on {row.device} is {row.candidate}, at {duration(row.median_ms)}."
    for row in (row for row in timed if row.stays_on_cpu and row.speedup > best.speedup * NOISE_BAND):
        yield f"The CPU seems faster, at {duration(row.median_ms)}, but its rounds were too uneven to be sure."
    for row in (row for row in timed if row.status is Status.NOT_ALLOWED and row.speedup_low > best.speedup_high):
        change = row.changes if {outputs.UNASKED.name, reduce_outputs.UNASKED.name} & {*row.fixes} else _payoff(row)
        yield " ".join(filter(None, (f"{row.candidate} would do better: {_gain(advice, row)}.", change, row.why)))
    if not advice._timed and (waiting := [row.candidate for row in advice._rows if row.status is Status.NOT_ALLOWED]):
        yield f"Also tried, but not allowed: {listing(waiting)}. .table says what each needs."
    for row in (row for row in advice._rows if fixed_cache.NAME in row.fixes[-1:] and not advice._fixed):
        if row.status is Status.NOT_ALLOWED and not advice._timed:
            yield f"With a cache of fixed length, DirectML fuses each step; one that grows prevents that. {row.why}"
        elif row.status is Status.REJECTED:
            yield f"A cache of fixed length does not work here. {row.why}"
    if untested := [row.candidate for row in advice._rows if row.status is Status.NOT_TESTED]:
        yield f"Not tested: {listing(untested)}; .table says why."
    if rejected := sum(row.status is Status.REJECTED for row in advice._rows[1:]):
        yield f"{count(rejected, 'candidate was', 'candidates were')} rejected; .table says why."


def _is_faulty(row: CandidateRow) -> bool:
    return row.outcome in (OnDevice.FAILS, OnDevice.DIFFERS)


def _memory(advice: "Advice") -> Iterator[Finding]:
    usage = usage_in(best := advice._best)
    yield Finding(Kind.DETAIL, f"At its peak it takes {taken}." if (taken := amounts(usage)) else "")
    yield from warnings({f"'{row.candidate}'": usage_in(row) for row in (advice._rows[0], best)})
    yield uncounted([usage] if best.directml is OnDevice.AGREES else [], advice.provenance)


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
