"""The findings on measured memory, for every result that has it."""

import math
from collections.abc import Iterator, Mapping, Sequence

from oxinb.execution.benchmark import LatencyRow
from oxinb.results.findings import Finding, Kind
from oxinb.results.provenance import Provenance
from oxinb.rows import shared_fields
from oxinb.runtime.providers import DIRECTML
from oxinb.runtime.usage import MB, Usage
from oxinb.wording import size

_NEAR_BUDGET = 0.8
KEEPS_BUFFERS = "A session keeps buffers for every input size that it has run, so pad the inputs to a few sizes."


def usage_in(row: object) -> Usage:
    """Read the memory columns of any kind of row."""
    return Usage(**shared_fields(row, Usage))


def peaks_in_words(usage: Usage) -> str:
    """Word the peaks, as in "80.0 MB of GPU memory and 12.0 MB of RAM". Empty if neither was measured."""
    known = {"GPU memory": usage.gpu_mb, "RAM": usage.host_mb}
    return " and ".join(f"{size(mb * MB)} of {memory}" for memory, mb in known.items() if mb > 0)


def of_providers(rows: Sequence[LatencyRow], provenance: Provenance) -> Iterator[Finding]:
    """Yield each provider's peak, and any warnings."""
    usages = {row.label: usage_in(row) for row in rows}
    peaks = [f"{label} takes {text}" for label, usage in usages.items() if (text := peaks_in_words(usage))]
    yield Finding(Kind.MEMORY, f"At its peak, {'; '.join(peaks)}." if peaks else "")
    yield from warnings(usages)
    yield gpu_not_measured([usage_in(row) for row in rows if row.ran_on == DIRECTML], provenance)


def warnings(usages: Mapping[str, Usage]) -> Iterator[Finding]:
    """Yield warnings of leaks, growth and a nearly spent budget. Each key is the subject of its sentences."""
    for name, usage in usages.items():
        for memory, leak, growth in (
            ("GPU memory", usage.gpu_leak_mb, usage.gpu_growth_mb),
            ("RAM", usage.host_leak_mb, usage.host_growth_mb),
        ):
            if leak > 0:
                text = f"{name} leaks {memory}: each call with the same inputs adds {size(leak * MB)}."
                yield Finding(Kind.MEMORY_GROWTH, text)
            elif growth > 0:
                text = (
                    f"{name} took {size(growth * MB)} more {memory} from one shape or step to the next, and it "
                    f"was still growing. {KEEPS_BUFFERS}"
                )
                yield Finding(Kind.MEMORY_GROWTH, text)
        if (share := usage.gpu_mb / usage.gpu_budget_mb) >= _NEAR_BUDGET:
            text = (
                f"{name} takes {share:.0%} of the {size(usage.gpu_budget_mb * MB)} that the adapter allows this "
                "process. Past that, calls become much slower or fail."
            )
            yield Finding(Kind.MEMORY_BUDGET, text)


def gpu_not_measured(on_directml: Sequence[Usage], provenance: Provenance) -> Finding:
    """Say how to get the GPU's figure, if sessions on DirectML have only that of RAM."""
    is_missing = any(usage.host_mb > 0 and math.isnan(usage.gpu_mb) for usage in on_directml)
    text = (
        "GPU memory was not measured, because this Wine set-up is from an older oxinb. "
        "Run 'oxinb setup wine' to update it, and pack it again if it is a packed one."
    )
    return Finding(Kind.NOTE, text if is_missing and any(runtime.wine for runtime in provenance.runtimes) else "")
