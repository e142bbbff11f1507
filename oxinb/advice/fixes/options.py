"""Options of DirectML that cure some faults. The file stays as it is."""

from oxinb.advice.fix import Case, Fix
from oxinb.backends.directml.faults import FAULTS, When
from oxinb.rewrites.rule import Change


def _without_fusion(case: Case) -> Change | None:
    return Change("Turn DirectML's graph fusion off.", options={"fusion": False}) if case.provider.fusion else None


def _if_warned(case: Case) -> Change | None:
    only_fused = (each.name for each in FAULTS if each.when is not When.ALWAYS)
    return _without_fusion(case) if case.warned_of(*only_fused) else None


def _without_metacommands(case: Case) -> Change | None:
    if "disable_metacommands" in case.provider.options:
        return None
    options = {**case.provider.options, "disable_metacommands": True}
    return Change("Use DirectML's own kernels rather than the GPU vendor's.", options={"options": options})


NO_FUSION, NO_FUSION_IF_WARNED = Fix("no-fusion", _without_fusion), Fix("no-fusion", _if_warned)
NO_METACOMMANDS = Fix("no-metacommands", _without_metacommands)
