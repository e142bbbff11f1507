"""Moves a model to another runtime or provider that is installed. The file stays as it is."""

from functools import cache, partial

from oxinb.advice.move import RUNTIME, SPLIT, STEADY_SHAPES, Move, Role, State
from oxinb.backends.directml.faults.runs import cured_in
from oxinb.backends.registry import other_runtimes
from oxinb.placement.result import Placement
from oxinb.rewrites.rule import Change
from oxinb.runtime.engine import Engine
from oxinb.runtime.providers import DIRECTML, WINDOWSML, Provider, title_of
from oxinb.wording import quoted


def moves(engine: Engine) -> tuple[Move, ...]:
    """Make a move to each installed runtime or plug-in other than the engine's own."""
    others = (other for other in other_runtimes() if (other._kind, other.runtime) != (DIRECTML, engine.meant_runtime))
    return tuple(map(_move_to, others))


@cache
def _move_to(other: Provider) -> Move:
    name = other.runtime if other._kind == DIRECTML else other._kind
    return Move(name, partial(_switch_to, other), Role.ALONE | Role.SPEED, RUNTIME, gain=partial(_gain, other), cost=2)


def _gain(other: Provider, state: State) -> float:
    """Expect a little of the original, and of other candidates only on a GPU, since there it is about speed."""
    is_directml_only = STEADY_SHAPES in state.permissions and other._kind != DIRECTML
    if is_directml_only or not {RUNTIME, SPLIT}.isdisjoint(state.permissions):
        return 0
    return 1.01 if state.lab.ms > 0 or not state.fixes else 0


def hint(original: Placement | None) -> str:
    """Say which of the original's faults Windows ML's runtime is known to cure. For where it was not tried."""
    cured = sorted(cured_in(WINDOWSML).intersection(original.warnings["hazard"])) if original else []
    if not cured:
        return ""
    text = f"Windows ML's runtime passes oxinb's test for the fault {quoted(cured)}, but was not tried on this model."
    is_set_up = any(other.runtime == WINDOWSML for other in other_runtimes())
    return text if is_set_up else f"{text} After 'oxinb setup windowsml', advise tries it."


def _switch_to(other: Provider, state: State) -> Change:
    """Change the provider. A plug-in keeps none of DirectML's options."""
    if other._kind == DIRECTML:
        return Change("Run DirectML in Windows ML's build of ONNX Runtime.", options={"runtime": other.runtime})
    options = {name: getattr(other, name) for name in ("name", "runtime", "fusion", "options")}
    options["config"] = {key: value for key, value in state.provider.config.items() if not key.startswith("ep.dml.")}
    return Change(f"Run the model on {title_of(other._kind)}, a plug-in provider.", options=options)
