"""Options of DirectML that cure some faults, or fuse more. The file stays as it is."""

from oxinb.advice.fix import STEADY_SHAPES, Case, Fix
from oxinb.analyses.profile.result import Part
from oxinb.backends.directml.faults import FAULTS
from oxinb.backends.directml.faults.entry import When
from oxinb.rewrites.rule import Change
from oxinb.runtime.providers import AT_RUN_TIME, Provider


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


def _at_run_time(case: Case) -> Change | None:
    if case.provider.fusion is not True or case.graph.is_static or not case.warned_of("dynamic-shapes"):
        return None
    if case.warned_of("control-flow"):
        return None
    text = "Fuse at run time, for the shapes that are fed. The model stays dynamic."
    return Change(text, options={"fusion": AT_RUN_TIME})


RUNTIME_FUSION = Fix("runtime-fusion", _at_run_time, STEADY_SHAPES, (Part.DISPATCH, Part.GPU))
NO_FUSION, NO_METACOMMANDS, BASIC = map(_fix, ("no-fusion", "no-metacommands", "basic-optimisation"))
NO_FUSION_IF_WARNED = Fix("no-fusion", _if_warned)
