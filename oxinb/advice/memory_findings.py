"""What advice says of a candidate's memory and file."""

import math
from collections.abc import Iterator, Sequence

from oxinb.advice.rows import CandidateRow, Status
from oxinb.execution.statistics import NOISE_BAND
from oxinb.wording import listing, size


def saving(best: CandidateRow, original: CandidateRow, *, on_gpu: bool) -> str:
    """Compare the best's sizes with the original's. GPU memory is left out unless it is that of a real GPU."""
    said = [f"the file takes {_against(best.file_mb, original.file_mb)}"]
    if on_gpu and best.gpu_mb > 0:
        said.insert(0, f"it needs {_against(best.gpu_mb, original.gpu_mb, ' of GPU memory')}")
    return listing(said)


def smaller_ones(rows: Sequence[CandidateRow], best: CandidateRow, *, on_gpu: bool) -> Iterator[str]:
    """Name the smallest candidate that only lacks a permission, if it beats the best."""

    def mb(row: CandidateRow) -> float:
        return row.gpu_mb if on_gpu and best.gpu_mb > 0 else row.file_mb

    if waiting := [row for row in rows if row.status is Status.NOT_ALLOWED and mb(row) * NOISE_BAND < mb(best)]:
        row = min(waiting, key=mb)
        yield f"{row.candidate} would do better: {saving(row, rows[0], on_gpu=on_gpu)}. {row.why}"


def _against(mb: float, original_mb: float, of: str = "") -> str:
    share = "" if math.isnan(original_mb) else f" ({mb / original_mb:.0%} of the original's {size(original_mb * 1e6)})"
    return f"{size(mb * 1e6)}{of}{share}"
