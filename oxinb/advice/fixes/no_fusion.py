"""Turns DirectML's graph fusion off, which cures faults that only the fused graph has. The file stays as it is."""

from oxinb.advice.fix import Case, Change, Fix
from oxinb.backends.directml.faults import SPLIT_HAZARDS


def without_fusion(case: Case) -> Change | None:
    """Whatever the warnings say: worth trying whenever DirectML fails or gives wrong values."""
    return Change("Turn DirectML's graph fusion off.", options={"fusion": False}) if case.provider.fusion else None


def _propose(case: Case) -> Change | None:
    return without_fusion(case) if case.warned_of(*SPLIT_HAZARDS) else None


FIX = Fix("no-fusion", _propose)
