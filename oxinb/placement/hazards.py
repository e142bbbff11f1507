"""The faults that a placement warns of, and which of them a run at one size leaves untested."""

from collections.abc import Mapping
from dataclasses import dataclass

from oxinb.backends.directml.faults import FAULTS
from oxinb.backends.protocol import Effect, WarningRow
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Shape
from oxinb.placement.result import Placement
from oxinb.rows import rows_of
from oxinb.wording import count, shorten

_BY_NAME = {each.name: each for each in FAULTS}
ON_LARGE_VALUES = frozenset(each.name for each in FAULTS if each.on_large_values)  # most models never meet these


@dataclass(frozen=True)
class Hazard:
    """`nodes` are the ids of the file's nodes behind the one that is warned of."""

    warning: WarningRow
    nodes: tuple[str, ...]

    @property
    def words(self) -> str:
        return f"{self.warning.op} '{shorten(self.warning.name, 50)}' has a known fault. {self.warning.detail}"


def hazards_of(placement: Placement) -> list[Hazard]:
    """Those that are refused or give other values."""
    sources = dict(zip(placement.nodes["id"], placement.nodes["sources"], strict=True))
    warnings = (each for each in rows_of(WarningRow, placement.warnings) if each.kind is not Effect.UNFUSED)
    return [Hazard(each, tuple(sources.get(each.id, ()))) for each in warnings]


def untested_on_large_values(placement: Placement) -> str:
    """Warn of a fault that needs larger values than those of a run that agreed. Empty if there is none."""
    if not (left := [each.warning for each in hazards_of(placement) if each.warning.hazard in ON_LARGE_VALUES]):
        return ""
    first, more = left[0], f" and {count(len(left) - 1, 'more node')}" if left[1:] else ""
    return f"Larger input values could still go wrong, in '{shorten(first.name, 50)}'{more}: {first.detail}"


def at_other_sizes(file: ModelGraph, shapes: Mapping[str, Shape], hazards: list[Hazard]) -> list[Hazard]:
    """Those that may show at another size, though inputs of these `shapes` did not show them."""
    if file.is_static or not hazards:
        return []
    fixed = file.without_weights.with_shapes(shapes).as_sized()

    def is_open(hazard: Hazard) -> bool:
        if (fault := _BY_NAME.get(hazard.warning.hazard)) is None or fault.by_chance or fault.on_large_values:
            return False
        sites = (fixed.site(fixed.by_id[id]) for id in hazard.nodes if id in fixed.by_id)
        was_met = (fault.applies(site) and site.input(0).shape is not None for site in sites)
        return fault.on_some_inputs or not any(was_met)

    return list(filter(is_open, hazards))
