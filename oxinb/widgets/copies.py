"""A changed copy that differs from its original on the CPU too, which no provider causes and no fix cures."""

from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

from oxinb.analyses.compare.result import Comparison
from oxinb.analyses.layers.two_files import ORIGINAL
from oxinb.widgets.analyses import LAYERS, RUN
from oxinb.widgets.versions import Origin
from oxinb.wording import shorten

if TYPE_CHECKING:
    from oxinb.widgets.state import State


@dataclass(frozen=True)
class Parting:
    """`node` is where the files part, if the layers have shown that."""

    copy: str
    original: str
    node: str | None

    def __str__(self) -> str:
        where = f" They part at '{shorten(self.node, 60)}'." if self.node else ""
        return f"The copy {self.copy} differs from {self.original} on the CPU too, so no fix can cure it.{where}"

    @property
    def warning(self) -> str:
        """For a result that was not held against the original."""
        return f"{self} What follows holds this version only against itself."


def parting_of(state: "State") -> Parting | None:
    """That of the chosen copy, or of the copy that the chosen fix was made from."""
    while state.choice and state.choice.version.origin is Origin.ADVICE and state.predecessor:
        state = state.predecessor
    run, layers = state.current_result(RUN), state.current_result(LAYERS)
    if not (state.choice and (original := state.choice.version.original) and run and _differs_on_the_cpu(run)):
        return None
    node = layers.first_bad if layers and layers._reference == ORIGINAL else None
    return Parting(state.choice.version.name, original.model.name, node)


@lru_cache(64)
def as_fix_of(run: Comparison, parting: Parting) -> Comparison:
    """Return the run with the copy's verdict. It is the same object each time, because charts are kept by identity."""
    return replace(run, _known_wrong=parting.warning)


def _differs_on_the_cpu(run: Comparison) -> bool:
    reference = run._latencies[0].provider
    changed = [label for label, original in run._originals.items() if original == reference]
    tables = (each for each in (run.errors, run.steps) if len(each))
    return any((each["provider"].isin(changed) & each["passed"].eq(False)).any() for each in tables)
