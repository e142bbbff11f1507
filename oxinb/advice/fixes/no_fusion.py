"""Turns DirectML's graph fusion off, which cures faults that only the fused graph has. The file stays as it is."""

from oxinb.advice.fix import Case, Fix
from oxinb.backends.directml.faults import FAULTS, When
from oxinb.rewrites.rule import Change


def without_fusion(case: Case) -> Change | None:
    """Whatever the warnings say: worth trying whenever DirectML fails or gives wrong values."""
    return Change("Turn DirectML's graph fusion off.", options={"fusion": False}) if case.provider.fusion else None


def _propose(case: Case) -> Change | None:
    return (
        without_fusion(case)
        if case.warned_of(*(each.name for each in FAULTS if each.when is not When.ALWAYS))
        else None
    )


FIX = Fix("no-fusion", _propose)
