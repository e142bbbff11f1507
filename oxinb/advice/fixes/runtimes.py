"""Moves a model to another runtime or provider that is installed. The file stays as it is."""

from functools import partial

from oxinb.advice.fix import RUNTIME, Case, Fix
from oxinb.backends.directml.faults.runs import cured_in
from oxinb.backends.registry import other_runtimes
from oxinb.placement.result import Placement
from oxinb.rewrites.rule import Change
from oxinb.runtime.engine import Engine
from oxinb.runtime.providers import DIRECTML, WINDOWSML, Provider, title_of
from oxinb.wording import quoted


def fixes(engine: Engine) -> tuple[Fix, ...]:
    """One for each that is not the engine's own."""
    others = (each for each in other_runtimes() if (each._kind, each.runtime) != (DIRECTML, engine.meant_runtime))
    return tuple(
        Fix(each.runtime if each._kind == DIRECTML else each._kind, partial(_moved, each), RUNTIME) for each in others
    )


def hint(original: Placement | None) -> str:
    """For where Windows ML's runtime was not tried."""
    cured = sorted(cured_in(WINDOWSML).intersection(original.warnings["hazard"])) if original else []
    if not cured:
        return ""
    is_absent = all(each.runtime != WINDOWSML for each in other_runtimes())
    return (
        f"Windows ML's runtime gets the example of {quoted(cured)} right, but was not tried on this model."
        + " After 'oxinb setup windowsml', advise tries it." * is_absent
    )


def _moved(other: Provider, case: Case) -> Change:
    if other._kind == DIRECTML:
        return Change("Change the runtime: run DirectML in Windows ML's.", options={"runtime": other.runtime})
    plain = {name: getattr(other, name) for name in ("name", "runtime", "fusion", "options")}
    plain["config"] = {key: each for key, each in case.provider.config.items() if not key.startswith("ep.dml.")}
    return Change(f"Change the runtime: run it on {title_of(other._kind)}, a plug-in provider.", options=plain)
