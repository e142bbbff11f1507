"""What a comparison has to say of its steps."""

import math
from collections.abc import Iterator
from statistics import median
from typing import TYPE_CHECKING

from oxinb.analyses.compare.steps import StepRow
from oxinb.backends.directml.faults import FAULTS
from oxinb.placement.hazards import hazards_of
from oxinb.results.findings import Finding, Kind, all_of
from oxinb.rows import grouped
from oxinb.wording import as_subject, count, duration, listing, ratio, shorten

if TYPE_CHECKING:
    from oxinb.analyses.compare.result import Comparison

_CLEARLY = 1.2
_HIDDEN = {each.name for each in FAULTS if each.on_some_inputs or each.by_chance}  # one call need not show these


def findings(run: "Comparison") -> Iterator[Finding]:
    yield from all_of(Kind.CAVEAT, run._step_notes)
    by_provider = grouped(run._steps, lambda row: row.provider)
    yield from all_of(Kind.DETAIL if run._texts else Kind.SPEED, map(_speed, by_provider.values()))
    if first_bad(run) and run.placement:
        known = {each.warning.hazard: each.words for each in hazards_of(run.placement)}
        yield from all_of(Kind.CAUSE, (words for name, words in known.items() if name in _HIDDEN))
    reference, *others = by_provider.values() or [[]]
    if not run._texts and (text := "".join(row.text for row in reference)):
        yield Finding(Kind.DETAIL, f"{as_subject(reference[0].provider)} goes on with '{shorten(text, 200)}'.")
    for rows in others:
        if pair := first_other_token(reference, rows):
            picks = (f"'{shorten(row.text, 30)}'" if row.text.strip() else f"{row.token:.0f}" for row in pair)
            one, other = (as_subject(row.provider) for row in pair)
            text = f"The tokens first differ at step {pair[0].step}: {one} picks"
            kind = Kind.CAUSE if first_bad(run) else Kind.HAZARD
            yield Finding(kind, f"{text} {next(picks)}, and {other} {next(picks)}.")
            if _is_right_on_device(run, *pair):
                text = (
                    f"The text of {other} is right at step {pair[0].step} because it was written with the "
                    "cache left on the device. The fault shows when the cache is copied between calls."
                )
                yield Finding(Kind.CAVEAT, text)
        elif rows[0].token >= 0 and not run._texts:
            same = count(sum(row.token >= 0 for row in rows), "token")
            yield Finding(Kind.DETAIL, f"{as_subject(rows[0].provider)} picks the same {same} as the reference.")


def _is_right_on_device(run: "Comparison", wanted: StepRow, row: StepRow) -> bool:
    """Whether the provider's own text has the token that it missed in this step."""
    return any(each.provider == row.provider and each.tokens[row.step :][:1] == (wanted.token,) for each in run._texts)


def token_times(run: "Comparison") -> dict[str, list[float]]:
    """Each provider's milliseconds for the tokens after the prompt, as `Session` runs them. The fastest is first."""
    timed = grouped((row for row in run._steps if run._texts and row.step and row.ms > 0), lambda row: row.provider)
    times = {label: [r.on_device_ms if r.on_device_ms > 0 else r.ms for r in rows] for label, rows in timed.items()}
    return dict(sorted(times.items(), key=lambda each: median(each[1])))


def winner(run: "Comparison") -> str | None:
    """The provider that is clearly faster than the next at every step, if all of them took the steps."""
    if len(times := token_times(run)) < max(len(run._latencies), 2):
        return None
    (label, best), (_, second), *_ = times.items()
    return label if all(other > _CLEARLY * own for own, other in zip(best, second, strict=False)) else None


def rates(run: "Comparison") -> str:
    """A language model's headline. Empty for any other."""
    if not (speeds := [(label, 1e3 / median(ms)) for label, ms in token_times(run).items()]):
        return ""
    (best, fastest), *others = speeds
    text = f"{as_subject(best)} writes {ratio(fastest)} tokens per second"
    if not others:
        return f"{text}."
    text += f", against {listing(f'{ratio(rate)} for {as_subject(label)}' for label, rate in others)}"
    return f"{text}: {ratio(fastest / others[0][1])} times as many." if winner(run) else f"{text}: no clear winner."


def first_bad(run: "Comparison") -> StepRow | None:
    return next(iter(_bad_steps(run)), None)


def _bad_steps(run: "Comparison") -> list[StepRow]:
    """The steps that fail on any provider, the earliest first."""
    return sorted((row for row in run._steps if row.passed is False), key=lambda row: row.step)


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


def failures(run: "Comparison") -> list[str]:
    """Describe the first step that fails on each provider, the earliest first."""
    return [_failure(run, rows[0]) for rows in grouped(_bad_steps(run), lambda row: row.provider).values()]


def _failure(run: "Comparison", row: StepRow) -> str:
    cache = f", with {count(row.cache, 'position')} in its cache" if row.cache else ""
    if not row.output:
        return f"{as_subject(row.provider)} fails at step {row.step}{cache}. {row.finding}"
    size = f"the error is {row.error:.2g}, and the tolerance {row.tolerance:.2g}"
    how = f"in '{shorten(row.output, 40)}', {row.finding if math.isinf(row.error) else size}"
    if run._metric and not math.isnan(row.score):
        how = run._metric.words(row.score)
    opening = f"{as_subject(row.provider)} disagrees with {run._latencies[0].provider} from step {row.step}{cache}"
    return f"{opening}: {how}. {row.opinion}".strip()


def _speed(rows: list[StepRow]) -> str:
    first, *later = rows
    if not (later := [row for row in later if row.ms > 0]):
        return ""
    kept = [row.on_device_ms for row in later if 0 < row.on_device_ms != row.ms]
    if first.token >= 0:
        rates = " and ".join(f"{ratio(1e3 / row.ms)} after {row.cache:,} tokens" for row in later[:1] + later[1:][-1:])
        prompt = f"the prompt of {count(later[0].cache, 'token')} in {duration(first.ms)}"
        text = f"{as_subject(first.provider)} reads {prompt}. Its tokens per second are then {rates}"
        on_device = " and ".join(ratio(1e3 / ms) for ms in kept[:1] + kept[1:][-1:])
        text += f"; with the cache left on the device, {on_device}" if kept else ""
    else:
        text = f"A step takes {duration(median(row.ms for row in later))} on {as_subject(first.provider)}"
        text += f", and {duration(median(kept))} with its state left on the device" if kept else ""
    return f"{text}. A step that goes wrong may skip work." if any(row.at_fault for row in rows) else f"{text}."
