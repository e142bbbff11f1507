"""A changed copy that differs from its original on the CPU too, which no provider causes and no fix cures."""

from dataclasses import dataclass

from oxinb.analyses.compare.result import Comparison
from oxinb.analyses.layers.two_files import ORIGINAL
from oxinb.widgets.analyses import LAYERS, RUN
from oxinb.widgets.state import State
from oxinb.widgets.versions import Origin
from oxinb.wording import shorten


@dataclass(frozen=True)
class Parting:
    """`node` is where the files part, if the layers have shown that."""

    copy: str
    original: str
    node: str | None

    def __str__(self) -> str:
        where = f" They part at '{shorten(self.node, 60)}'." if self.node else ""
        return f"The copy {self.copy} differs from {self.original} on the CPU too, so no fix can cure it.{where}"


def parting_of(state: State) -> Parting | None:
    """That of the chosen copy, or of the copy that the chosen fix was made from."""
    while state.choice and state.choice.version.origin is Origin.ADVICE and state.predecessor:
        state = state.predecessor
    run, layers = state.current.get(RUN), state.current.get(LAYERS)
    if not (state.choice and (original := state.choice.version.original) and run and _differs_on_the_cpu(run)):
        return None
    node = layers.first_bad if layers and layers._reference == ORIGINAL else None
    return Parting(state.choice.version.name, original.model.name, node)


def _differs_on_the_cpu(run: Comparison) -> bool:
    reference = run._latencies[0].provider
    changed = [label for label, original in run._originals.items() if original == reference]
    tables = (each for each in (run.errors, run.steps) if len(each))
    return any((each["provider"].isin(changed) & each["passed"].eq(False)).any() for each in tables)
