"""Weighs the time that a candidate takes to start against what its later calls save."""

import math
from collections.abc import Sequence
from dataclasses import replace

from oxinb.advice.rows import CandidateRow
from oxinb.execution.statistics import NOISE_BAND
from oxinb.wording import count, duration


def baseline_of(rows: Sequence[CandidateRow]) -> CandidateRow | None:
    """Return the row that speed-ups are measured against: the original, or the CPU if that goes wrong."""
    return next((row for row in rows if row.median_ms > 0 and (row is rows[0] or row.stays_on_cpu)), None)


def with_break_even(rows: Sequence[CandidateRow]) -> list[CandidateRow]:
    """Return the rows with `pays_from` filled in."""
    baseline = baseline_of(rows)
    return [replace(row, pays_from=_pays_from(row, baseline)) if baseline else row for row in rows]


def _pays_from(row: CandidateRow, baseline: CandidateRow) -> float:
    """Count the calls after which its total time is no more than the baseline's. NaN unless clearly faster."""
    extra_start_ms = row.start_ms - baseline.start_ms
    if math.isnan(extra_start_ms) or not row.median_ms * NOISE_BAND < baseline.median_ms:
        return math.nan
    return 1 + math.ceil(max(extra_start_ms, 0) / (baseline.median_ms - row.median_ms))


def start_up_sentence(row: CandidateRow, rows: Sequence[CandidateRow]) -> str:
    """Say how long a candidate takes to start, and after how many calls it pays off."""
    if math.isnan(row.start_ms):
        return ""
    sentence = f"Creating the session and making the first call take {duration(row.start_ms)}"
    if (baseline := baseline_of(rows)) and baseline is not row and baseline.start_ms > 0:
        sentence += (
            f", against {duration(baseline.start_ms)} for {'the CPU' if baseline.stays_on_cpu else 'the original'}"
        )
    if row.pays_from > 0:
        sentence += f", so the fix pays off after {count(int(row.pays_from), 'call')}"
    return f"{sentence}."
