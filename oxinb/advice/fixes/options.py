"""Options of DirectML that cure some faults. The file stays as it is."""

from oxinb.advice.fix import Case, Fix
from oxinb.backends.directml.faults import FAULTS
from oxinb.backends.directml.faults.entry import When
from oxinb.rewrites.rule import Change
from oxinb.runtime.providers import Provider


def untried(provider: Provider) -> dict[str, Change]:
    """By name, the cheapest first."""
    found = {}
    if provider.fusion:
        found["no-fusion"] = Change("Turn DirectML's graph fusion off.", options={"fusion": False})
    if "disable_metacommands" not in provider.options:
        options = {"options": {**provider.options, "disable_metacommands": True}}
        found["no-metacommands"] = Change("Use DirectML's own kernels rather than the GPU vendor's.", options=options)
    if provider.optimization in ("all", "extended"):
        text = "Keep to the runtime's basic optimisations."
        found["basic-optimisation"] = Change(text, options={"optimization": "basic"})
    return found


def _fix(name: str) -> Fix:
    return Fix(name, lambda case: untried(case.provider).get(name))


def _if_warned(case: Case) -> Change | None:
    only_fused = (each.name for each in FAULTS if each.when is not When.ALWAYS)
    return NO_FUSION.propose(case) if case.warned_of(*only_fused) else None


NO_FUSION, NO_METACOMMANDS = _fix("no-fusion"), _fix("no-metacommands")
NO_FUSION_IF_WARNED = Fix("no-fusion", _if_warned)
