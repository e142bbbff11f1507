"""The user's four questions, each with its answer in a few words."""

from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Any

from oxinb.advice.result import Advice
from oxinb.advice.trial import OnDevice
from oxinb.analyses.compare import findings, step_findings
from oxinb.analyses.compare.result import Comparison
from oxinb.backends.protocol import Effect
from oxinb.placement.result import Placement
from oxinb.remedies import Audience
from oxinb.widgets.analyses import ADVICE, PLACEMENT, RUN
from oxinb.wording import count, duration, ratio, size

GOOD, DOUBT, BAD = "good", "doubt", "bad"
_VERDICTS = {True: ("Yes, it agrees", GOOD), False: ("No, it differs", BAD), None: ("No verdict", DOUBT)}


@dataclass(frozen=True)
class Answer:
    short: str
    detail: str
    tone: str = ""


@dataclass(frozen=True)
class Question:
    """`analyses` are on its tab, and the first answers it."""

    text: str
    analyses: tuple[str, ...]
    answer: Callable[[Any], Answer]


def _where(placement: Placement) -> Answer:
    on_device, on_cpu = placement.counts.values()
    fallbacks, warnings = (
        int(placement.causes["nodes"].sum()),
        int((placement.warnings["kind"] != Effect.UNFUSED).sum()),
    )
    short = f"{count(fallbacks, 'node falls', 'nodes fall')} to the CPU" if fallbacks else f"On {placement._taker}"
    parts = (
        warnings and count(warnings, "warning"),
        f"{on_device:,} of {count(on_device + on_cpu, 'node')} on {placement._taker} ({placement.source})",
        on_cpu > fallbacks and f"{on_cpu - fallbacks:,} on shapes, harmless",
    )
    return Answer(short, "; ".join(str(each) for each in parts if each), DOUBT if fallbacks or warnings else GOOD)


def _right(run: Comparison) -> Answer:
    short, tone = _VERDICTS[run.passed]
    if run.passed is None and any(row.cause for row in run._latencies):
        short, tone = "It did not run", BAD
    if run.first_bad_step:
        short = f"No, from step {run.first_bad_step}"
    return Answer(short, run._verdict.reason.words(Audience.WIDGET), tone)


def _fast(run: Comparison) -> Answer:
    rows = findings.measured(run)
    times = ", ".join(f"{row.label} {duration(row.median_ms)}" for row in rows[-2:])
    if rows[-1].gpu_mb > 0:
        times += f"; {size(rows[-1].gpu_mb * 1e6)} of GPU memory"
    if run.provenance.software_adapter and len(rows) > 1:
        return Answer("No GPU here", f"On a software adapter: {step_findings.rates(run) or times}", DOUBT)
    if tokens := step_findings.token_times(run).get(rows[-1].provider):
        tone = "" if len(rows) < 2 or not run.winner else GOOD if run.winner == rows[-1].provider else DOUBT
        return Answer(f"{ratio(1e3 / median(tokens))} tokens a second", step_findings.rates(run), tone)
    if original := next((row for row in rows if row.provider == run._originals.get(rows[-1].provider)), None):
        return Answer(duration(rows[-1].median_ms), f"Against {duration(original.median_ms)} for the {original.label}.")
    if len(rows) != 2 or not run.winner:
        return Answer(duration(rows[-1].median_ms), findings.speed(run))
    is_faster = run.winner == rows[1].provider
    factor = ratio(rows[1].speedup if is_faster else 1 / rows[1].speedup)
    return Answer(f"{factor} times {'faster' if is_faster else 'slower'}", times, GOOD if is_faster else DOUBT)


def _change(advice: Advice) -> Answer:
    best, detail = advice._best, advice._sentences(Audience.WIDGET)[0]
    if advice.stages or (best.fixes and not best.stays_on_cpu):
        return Answer(advice._headlines()["best"], detail, GOOD)
    if advice.untried and (advice._seconds_needed or not best.stays_on_cpu):
        return Answer("Nothing so far", detail)
    return Answer("Stay on the CPU" if best.stays_on_cpu else "Nothing", detail)


def leaves_as_it_is(advice: Advice) -> bool:
    """True if all was tried, and the model works and is best unchanged."""
    return all(
        each._best is each._rows[0]
        and not each.untried
        and each._best.outcome not in (OnDevice.FAILS, OnDevice.DIFFERS)
        for each in advice.stages.values() or [advice]
    )


QUESTIONS = {
    "where": Question("Where does it run?", (PLACEMENT,), _where),
    "right": Question("Is it right?", (RUN, "layer_errors", "isolation"), _right),
    "fast": Question("How fast is it?", (RUN, "profile", "sweep"), _fast),
    "change": Question("What should I change?", (ADVICE,), _change),
}
