"""The legend's entries for errors, whose scale runs up to the tolerance, and for fused nodes."""

import math

from oxinb.results.columns import Error, FusedInto
from oxinb.views.palette import HARMLESS, RISING_COLOURS

_WITHIN = (
    (0, "exact", HARMLESS),
    (1e-2, "under 1% of the tolerance", "#56B4E9"),
    (1e-1, "under 10% of it", "#6FC7A8"),
    (1, "within the tolerance", "#F0E442"),
)


def entry_for(value: Error | FusedInto) -> tuple[float, str, str]:
    """Its weight, label and colour."""
    if isinstance(value, FusedInto):
        return -3, "fused into another node", HARMLESS
    for weight, (share, label, colour) in enumerate(_WITHIN):
        if value <= share * value.tolerance:
            return weight, label, colour
    if value.passed:
        return 4, "beyond it by rounding only", RISING_COLOURS[1]
    return (
        (5, "beyond the tolerance", RISING_COLOURS[-1]) if math.isfinite(value) else (6, "NaN or infinite", "#8E44E0")
    )
