"""The first line of advice: what to do, and what that gains."""

import math
from typing import TYPE_CHECKING

from oxinb.advice.goal import Goal
from oxinb.advice.memory_findings import memory_comparison
from oxinb.advice.moves import known_faults, quantise
from oxinb.advice.rows import CandidateRow, Status
from oxinb.advice.start_up import baseline_of
from oxinb.advice.trial import OnDevice
from oxinb.placement.hazards import hazards_of
from oxinb.wording import count, duration, listing, ratio

if TYPE_CHECKING:
    from oxinb.advice.result import Advice

# What a fix does, by its name.
_ACTIONS = {
    name: action
    for action, names in {
        "changing the opset": "lower-opset other-opset",
        "rearranging the matrix products": "merged-products partial-sums more-partial-sums",
        "fusing attention": "fused-attention",
        "correcting the declared shapes": "stale-shapes",
        "using fixed input shapes": "pin",
        "fusing the graph at run time": "runtime-fusion",
        "turning graph fusion off": "no-fusion",
        "turning the GPU vendor's kernels off": "no-metacommands",
        "using only basic optimisations": "basic-optimisation",
        "using a cache of fixed length": "fixed-cache",
        "replaying each step": "replay",
        "converting to float16": "float16",
        "converting some nodes to float16": "partly-float16",
        "computing some nodes in 32-bit types": "narrow",
        "computing some nodes in float32": "keep-float32 norms-in-float32 cast-to-float32",
        "computing some nodes in a wider type": "wider-type",
        "storing the weights in 8 bits": "int8",
        "storing the weights in 4 bits": "int4",
        "storing some weights in 8 bits": "partly-int8",
        "storing some weights in 4 bits": "partly-int4",
        "unpacking the quantised weights": "unpacked-weights",
        "keeping some nodes on the CPU": "keep-on-cpu phase-on-cpu ending-on-cpu split",
        "dropping outputs": "drop-outputs",
        "shrinking the outputs": "reduce-outputs",
    }.items()
    for name in names.split()
}
_REWRITES = {rule.name: rule.operators for rule in known_faults.CURES if rule.operators.isalnum()}
_REWRITES |= dict.fromkeys(("gelu", "unfused-gelu"), "Gelu")


def headline(advice: "Advice") -> str:
    """Say in a sentence what to do and what it gains, or that the search stopped before it could tell."""
    best, original = advice._best, advice._rows[0]
    if is_undecided(advice):
        return _undecided(advice)
    if best.is_faulty:
        return f"The model does not work on {best.device}, and no allowed fix cures it."
    if best is original:
        noise = ", with its noise as an input" if advice._noise else " as it is"
        return f"No allowed fix that was tried helps: keep the model{noise}."
    if best.stays_on_cpu:
        return _stay_on_cpu(advice)
    return _cure(advice) if original.is_faulty else f"{actions(best)} {_gain(advice)}."


def is_undecided(advice: "Advice") -> bool:
    """True if the search was stopped with nothing gained, while work that could still gain was left."""
    best = advice._best
    is_unchanged = best is advice._rows[0] or best.stays_on_cpu or best.is_faulty
    return is_unchanged and (advice._seconds_needed > 0 or (advice._interrupted and bool(advice.untried)))


def why_stopped(advice: "Advice") -> str:
    return "The search was interrupted" if advice._interrupted else "The time budget ran out"


def actions(row: CandidateRow) -> str:
    """Name a candidate's fixes as the subject of a sentence, such as "Changing the opset and dropping outputs"."""
    runtimes = dict.fromkeys(row.runs_on.split("@"), f"moving to {row.device}")
    rewritten = {fix: _REWRITES[fix] for fix in row.fixes if fix in _REWRITES and fix not in _ACTIONS}
    rewrites = dict.fromkeys(rewritten, f"rewriting {listing(dict.fromkeys(rewritten.values()))}" if rewritten else "")
    text = listing(
        dict.fromkeys((rewrites | _ACTIONS | runtimes).get(fix, f"applying the fix '{fix}'") for fix in row.fixes)
    )
    return text[0].upper() + text[1:]


def speed_gain(advice: "Advice", row: CandidateRow) -> str:
    """Compare a row's time with the baseline's, to follow "makes the model" or "is"."""
    baseline = baseline_of(advice._rows) or row
    if baseline.stays_on_cpu:
        against = " as on the CPU"
    else:
        against = f" as on {baseline.device}" if row.stays_on_cpu else f" on {row.device}"
    factor = ratio(baseline.median_ms / row.median_ms)
    return f"{factor} times as fast{against}: {_time_of(row, f' instead of {duration(baseline.median_ms)}')}"


def has_speed_gain(advice: "Advice", row: CandidateRow) -> bool:
    """True if the row was timed, and there is another to compare it with."""
    return row.median_ms > 0 and (baseline_of(advice._rows) or row) is not row


def _undecided(advice: "Advice") -> str:
    best = advice._best
    sought = "a cure for DirectML" if advice._rows[0].is_faulty else "a fix that helps"
    needed = f", which needs about {_rounded_duration(advice._seconds_needed)}" if advice._seconds_needed else ""
    meanwhile = "run the model on the CPU" if best.stays_on_cpu else "the model is unchanged"
    return f"{why_stopped(advice)} before {sought} was found. Advise again to go on{needed}; until then, {meanwhile}."


def _rounded_duration(seconds: float) -> str:
    return count(round(seconds / 60), "minute") if seconds > 90 else f"{math.ceil(seconds / 5) * 5} seconds"


def _stay_on_cpu(advice: "Advice") -> str:
    """Say why the CPU is best: it is faster, or DirectML goes wrong and has no cure that is allowed and as fast."""
    best, rows = advice._best, advice._rows
    if not rows[0].is_faulty:
        if has_speed_gain(advice, best):
            return f"Stay on the CPU, where the model is {speed_gain(advice, best)}."
        return f"Stay on the CPU: {_time_of(best)}." if best.median_ms > 0 else "Stay on the CPU."
    if not advice._timed and (cure := next((row for row in rows if row.status is Status.NOT_ALLOWED), None)):
        return f"Stay on the CPU, or allow the fix '{cure.candidate}', which works on {cure.device}. {cure.why}"
    opening = "Stay on the CPU: the model does not work on DirectML"
    if any(row.directml is OnDevice.AGREES and row.status is not Status.REJECTED for row in rows):
        return f"{opening}, and the fixes that cure it are slower or not allowed."
    return f"{opening}, and no fix {'has cured it so far' if advice.untried else 'cures it'}."


def _cure(advice: "Advice") -> str:
    """Name the fewest of the best's fixes that were seen to work, and then say what all of them gain."""
    best = advice._best
    working = (row for row in advice._rows if row.outcome is OnDevice.AGREES and row.runs_on == best.runs_on)
    steps = (row for row in working if row.fixes and row.fixes == best.fixes[: len(row.fixes)])
    cure = min(steps, key=lambda row: len(row.fixes), default=best)
    sentence, is_all = f"{actions(cure)} makes the model work on {best.device}", cure.fixes == best.fixes
    if _is_about_memory(advice):
        return f"{sentence}{', and' if is_all else '; the whole fix'} {_gain(advice)}."
    if not best.median_ms > 0:
        return f"{sentence}."
    speed = f"it is {speed_gain(advice, best)}" if has_speed_gain(advice, best) else _time_of(best)
    return f"{sentence}{', where' if is_all else '. With the whole fix'} {speed}."


def _gain(advice: "Advice") -> str:
    """Say what the best's fixes gain: in memory, in speed, or else in placement."""
    best = advice._best
    if _is_about_memory(advice):
        speed = f". A call takes {duration(best.median_ms)}" if best.median_ms > 0 else ""
        return f"brings {memory_comparison(best, advice._rows[0], on_gpu=advice._timed)}{speed}"
    if has_speed_gain(advice, best):
        return f"makes the model {speed_gain(advice, best)}"
    return f"gives a model for which {_time_of(best)}" if best.median_ms > 0 else _placement_gain(advice)


def _is_about_memory(advice: "Advice") -> bool:
    """True if memory is the goal, or if smaller weights are the only gain that could be measured."""
    best = advice._best
    return advice._goal == Goal.MEMORY or not (best.median_ms > 0 or quantise.NAMES.isdisjoint(best.fixes))


def _time_of(row: CandidateRow, against: str = "") -> str:
    if row.prompt_ms > 0:
        return f"a token takes {duration(row.step_ms)}{against}, after {duration(row.prompt_ms)} for the prompt"
    return f"a {'step' if row.step_ms > 0 else 'call'} takes {duration(row.median_ms)}{against}"


def _placement_gain(advice: "Advice") -> str:
    """Say what the fixes bring where nothing was timed, from the placements before and after."""
    before, after = advice.before, advice.after
    if not (before and after):
        return "lets the runtime load the model" if after else "keeps the outputs the same"
    if advice._fixed:
        return "gives every step the same shapes, so DirectML compiles the model once and not for each token"
    moved, faults = before.counts["cpu"] - after.counts["cpu"], len(hazards_of(before)) - len(hazards_of(after))
    gains = []
    if moved > 0:
        share = "all " if moved > 1 and not after.counts["cpu"] else ""
        has_fewer_nodes = sum(after.counts.values()) < sum(before.counts.values())  # some are gone, and not moved
        gains.append(
            f"takes {count(moved, 'node')} off the CPU"
            if has_fewer_nodes
            else f"moves {share}{count(moved, 'CPU node')} to {advice._best.device}"
        )
    if faults > 0:
        gains.append(f"avoids {count(faults, 'known fault')}")
    if len(before.warnings) - len(after.warnings) > faults:  # the other warnings are of a lack of fusion
        gains.append(f"lets {advice._best.device} fuse its nodes")
    if not gains:
        return "keeps the outputs right, but no gain could be measured here"
    return f"{listing(gains)} ({' and '.join(dict.fromkeys((after.source, before.source)))})"
