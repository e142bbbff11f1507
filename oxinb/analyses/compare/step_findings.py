"""What a comparison has to say of its steps."""

import math
from collections.abc import Iterator
from statistics import median
from typing import TYPE_CHECKING

from oxinb.analyses.compare.steps import StepRow
from oxinb.results.findings import Finding, Kind, all_of
from oxinb.rows import grouped
from oxinb.wording import count, duration, ratio, shorten

if TYPE_CHECKING:
    from oxinb.analyses.compare.result import Comparison


def findings(run: "Comparison") -> Iterator[Finding]:
    yield from all_of(Kind.CAVEAT, run._step_notes)
    by_provider = grouped(run._steps, lambda row: row.provider)
    yield from all_of(Kind.SPEED, map(_speed, by_provider.values()))
    reference, *others = by_provider.values() or [[]]
    if text := "".join(row.text for row in reference):
        yield Finding(Kind.DETAIL, f"{reference[0].provider} goes on with '{shorten(text, 200)}'.")
    for rows in others:
        if pair := first_other_token(reference, rows):
            picks = (f"'{shorten(row.text, 30)}'" if row.text.strip() else f"{row.token:.0f}" for row in pair)
            text = f"The first token that differs is that of step {pair[0].step}: {pair[0].provider} picks"
            yield Finding(Kind.HAZARD, f"{text} {next(picks)}, and {pair[1].provider} {next(picks)}.")
        elif rows[0].token >= 0:
            same = count(sum(row.token >= 0 for row in rows), "token")
            yield Finding(Kind.DETAIL, f"{rows[0].provider} picks the same {same} as {reference[0].provider}.")


def first_bad(run: "Comparison") -> StepRow | None:
    return min((row for row in run._steps if row.passed is False), key=lambda row: row.step, default=None)


def first_other_token(reference: list[StepRow], rows: list[StepRow]) -> tuple[StepRow, StepRow] | None:
    return next(((a, b) for a, b in zip(reference, rows, strict=False) if b.token >= 0 and a.token != b.token), None)


def agreement(run: "Comparison") -> str:
    """Say how near the steps are, when none fails. Empty if none after the first was tested."""
    tested = [row for row in run._steps if row.passed is not None]
    if not any(each.step for each in tested):
        return ""
    steps = count(len({each.step for each in tested}), "step")
    if run._metric and (scores := [each.score for each in tested if not math.isnan(each.score)]):
        return f"They agree over {steps} too: {run._metric.words(min(scores))}."
    return f"They agree over {steps} too: the largest error is {max(each.error for each in tested):.2g}."


def failure(run: "Comparison") -> str:
    """Describe the first step that fails. Empty if none does."""
    if not (row := first_bad(run)):
        return ""
    cache = f", with {count(row.cache, 'position')} in its cache" * bool(row.cache)
    if not row.output:
        return f"{row.provider} fails at step {row.step}{cache}. {row.finding}"
    size = row.finding if math.isinf(row.error) else f"error {row.error:.2g}, tolerance {row.tolerance:.2g}"
    how = f"The worst is '{shorten(row.output, 40)}': {size}"
    if run._metric and not math.isnan(row.score):
        how = f"It has {run._metric.words(row.score)}"
    opening = f"{row.provider} disagrees with {run._latencies[0].provider} from step {row.step}{cache}."
    return " ".join(filter(None, (opening, row.opinion, f"{how}.")))


def _speed(rows: list[StepRow]) -> str:
    first, *later = rows
    if not (later := [row for row in later if row.ms > 0]):
        return ""
    kept = [row.on_device_ms for row in later if row.on_device_ms > 0]
    if first.token >= 0:
        rates = " and ".join(f"{ratio(1e3 / row.ms)} at {row.cache:,}" for row in later[:1] + later[1:][-1:])
        prompt = f"{first.provider} reads the prompt of {count(later[0].cache, 'token')} in {duration(first.ms)}"
        text = f"{prompt}. Its tokens per second, by the cache's length, are {rates}"
        on_device = " and ".join(ratio(1e3 / ms) for ms in kept[:1] + kept[1:][-1:])
        text += f"; with the cache left on the device, {on_device}" * bool(kept)
    else:
        text = f"A step takes {duration(median(row.ms for row in later))} on {first.provider}"
        text += f", and {duration(median(kept))} with its state left on the device" if kept else ""
    return f"{text}." + " A step that goes wrong may skip work." * any(row.at_fault for row in rows)
