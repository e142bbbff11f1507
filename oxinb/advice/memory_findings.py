"""Compares candidates by their GPU memory and the size of their files."""

import math
from collections.abc import Sequence

from oxinb.advice.rows import CandidateRow, Status
from oxinb.execution.statistics import NOISE_BAND
from oxinb.wording import size


def memory_comparison(row: CandidateRow, original: CandidateRow, *, on_gpu: bool) -> str:
    """Set a row's sizes against the original's, to follow "brings". GPU memory counts only `on_gpu`, a real one."""
    file = f"the file {_from_to(original.file_mb, row.file_mb)}"
    return f"GPU memory {_from_to(original.gpu_mb, row.gpu_mb)} and {file}" if on_gpu and row.gpu_mb > 0 else file


def smallest_not_allowed(rows: Sequence[CandidateRow], best: CandidateRow, *, on_gpu: bool) -> CandidateRow | None:
    """Find the smallest candidate that lacks only a permission, if it is clearly smaller than the best."""

    def mb(row: CandidateRow) -> float:
        return row.gpu_mb if on_gpu and best.gpu_mb > 0 else row.file_mb

    smaller = (row for row in rows if row.status is Status.NOT_ALLOWED and mb(row) * NOISE_BAND < mb(best))
    return min(smaller, key=mb, default=None)


def _from_to(original_mb: float, mb: float) -> str:
    if math.isnan(original_mb):
        return f"to {size(mb * 1e6)}"
    return f"from {size(original_mb * 1e6)} to {size(mb * 1e6)} ({mb / original_mb:.0%})"
