"""Turns DirectML's graph fusion off, which cures faults that only the fused graph has. The file stays as it is."""

from oxinb.fixes.fix import Case, Change, Fix
from oxinb.placement.hazards import SPLIT_HAZARDS

# Also worth trying without a warning, whenever DirectML fails or gives wrong values.
CHANGE = Change("Turn DirectML's graph fusion off.", options={"fusion": False})


def _propose(case: Case) -> Change | None:
    return CHANGE if case.provider.fusion and case.warned_of(*SPLIT_HAZARDS) else None


FIX = Fix("no-fusion", _propose)
