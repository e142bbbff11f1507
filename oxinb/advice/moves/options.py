"""Sets options of DirectML that cure some faults, or fuse more. The file stays as it is."""

from oxinb.advice.move import STEADY_SHAPES, Move, Role, State
from oxinb.backends.directml.faults import FAULTS
from oxinb.backends.directml.faults.entry import When
from oxinb.model.model import graph_of
from oxinb.rewrites.rule import Change
from oxinb.runtime.providers import AT_RUN_TIME, Provider


def untried(provider: Provider) -> dict[str, Change]:
    """Return the options that may cure a fault and are not yet set, by name, the cheapest first."""
    changes = {}
    if provider.fusion:
        changes["no-fusion"] = Change("Turn DirectML's graph fusion off.", options={"fusion": False})
    if "disable_metacommands" not in provider.options:
        options = {"options": {**provider.options, "disable_metacommands": True}}
        changes["no-metacommands"] = Change("Use DirectML's own kernels rather than the GPU vendor's.", options=options)
    if provider.optimization in ("all", "extended"):
        text = "Use only ONNX Runtime's basic graph optimisations."
        changes["basic-optimisation"] = Change(text, options={"optimization": "basic"})
    return changes


def _has_fusion_fault(state: State) -> bool:
    """True if it is warned of a fault that shows only when DirectML fuses."""
    return bool(state.warned_of(*(fault.name for fault in FAULTS if fault.when is not When.ALWAYS)))


def _can_fuse_at_run_time(state: State) -> bool:
    if (
        state.lab.has_growing_inputs or state.provider.max_length
    ):  # it would compile again at every step, or has nothing to add
        return False
    is_dynamic = not graph_of(state.model).is_static and state.warned_of("dynamic-shapes")
    return bool(state.provider.fusion is True and is_dynamic and not state.warned_of("control-flow"))


def _fuse_at_run_time(state: State) -> Change | None:
    text = "Have DirectML fuse the graph for whichever input shapes it gets, and again when they change."
    return Change(text, options={"fusion": AT_RUN_TIME}) if _can_fuse_at_run_time(state) else None


def _gain_at_run_time(state: State) -> float:
    """Expect a gain unless the CPU has real work, with which such a session fails."""
    if not _can_fuse_at_run_time(state):
        return 0
    return 0.5 if state.placement and len(state.placement.causes) else 1.9


RUNTIME_FUSION = Move("runtime-fusion", _fuse_at_run_time, Role.SPEED, STEADY_SHAPES, gain=_gain_at_run_time)
NO_FUSION_IF_WARNED = Move(
    "no-fusion", lambda state: untried(state.provider).get("no-fusion"), Role.ALONE, gain=_has_fusion_fault
)
