"""`compare_targets`: one model under several targets."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from oxinb.backends.tables.target import NOT_STATED, TargetLike, target_or_none
from oxinb.errors import OxinbError
from oxinb.graph.operators import operator_key
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.model import ModelLike, load_model
from oxinb.paths import sparing
from oxinb.placement.findings import failures, headline
from oxinb.placement.place import place
from oxinb.placement.result import Placement
from oxinb.placement.rows import REMOVED
from oxinb.results.findings import Finding, Kind, all_of
from oxinb.results.result import Result
from oxinb.rows import rows_of, table_of
from oxinb.runtime.providers import DIRECTML
from oxinb.wording import count, quoted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_TARGETS = 20
_OTHER_NODES = (
    "'directml' is ONNX Runtime's real provider. It counts nodes after the runtime's optimisations, so its totals "
    "can differ."
)


@dataclass(frozen=True)
class TargetRow:
    target: str
    source: str
    nodes: int
    taken: int
    node_share: float
    arithmetic_share: float
    partitions: int
    crossings: int
    bytes: float

    @classmethod
    def of(cls, label: str, each: Placement) -> "TargetRow":
        nodes, arithmetic = (math.nan if share is None else share for share in each.share.values())
        counts, partitions = each.counts, int((each.partitions["device"] == DIRECTML).sum())
        copies, copied = len(each.transfers), each.transfers["bytes"].sum(skipna=False)
        return cls(
            label, each.source, sum(counts.values()), counts[DIRECTML], nodes, arithmetic, partitions, copies, copied
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TargetComparison(Result, kind="target_comparison"):
    """One model under several targets. `placements` has each in full, in the order of `table`."""

    _TABLES = ("table", "operators")

    placements: tuple[Placement, ...]

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row per target. `partitions` are those on the GPU; `crossings` include the model's inputs and outputs."""
        return table_of(TargetRow, (TargetRow.of(label, each) for label, each in self._labelled.items()))

    @cached_property
    def operators(self) -> pd.DataFrame:
        """A row per operator and a column per target: how many of its nodes are taken, and why not the others."""
        cells = {label: _operator_cells(each) for label, each in self._labelled.items()}
        ops = sorted({op for column in cells.values() for op in column})
        columns = {label: [column.get(op, "no such node") for op in ops] for label, column in cells.items()}
        return pd.DataFrame({"op": ops, **columns}, dtype=str)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Bars of each target's share of the nodes and of the arithmetic, with its partitions and copies."""
        return self._plot("targets.plot_targets", ax)

    @cached_property
    def _labelled(self) -> dict[str, Placement]:
        found: dict[str, Placement] = {}
        for number, each in enumerate(self.placements, 1):
            name = each.target or DIRECTML
            found[f"{name} ({number})" if name in (*found, "op") else name] = each
        return found

    @cached_property
    def _caveats(self) -> list[str]:
        """Each note once, after the names of the targets that it is about."""
        about: dict[str, list[str]] = {}
        for label, each in self._labelled.items():
            for note in (note for note in each.notes if note not in failures(each)):
                about.setdefault(note, []).append(label)
        everyone = len(self.placements)
        notes = [note if len(who) == everyone else f"{quoted(who)}: {note}" for note, who in about.items()]
        return notes if all(each.target for each in self.placements) else [*notes, _OTHER_NODES]

    def _findings(self) -> Iterator[Finding]:
        for label, each in self._labelled.items():
            yield from all_of(Kind.FAILURE, (f"'{label}': {note}" for note in failures(each)))
        for each, row in zip(self.placements, rows_of(TargetRow, self.table), strict=True):
            made = f"{count(row.partitions, 'partition')} on the GPU, and {count(row.crossings, 'copy', 'copies')}"
            yield Finding(Kind.PLACEMENT, f"{headline(each)} That makes {made} to or from it.")
        if any(each.target for each in self.placements):
            yield Finding(Kind.CAVEAT, "A target is a table of operators: it does not show what ONNX Runtime does.")
        yield from all_of(Kind.NOTE, self._caveats)

    def _charts(self) -> dict[str, Callable[[Any], Any]]:
        return {"targets": self.plot}

    def _origin(self) -> str:
        sources = ", ".join(f"{label} {each.source}" for label, each in self._labelled.items())
        return f"{self.model} · {sources} · {self.provenance}"


@sparing()
def compare_targets(
    model: ModelLike,
    targets: Iterable[TargetLike] | TargetLike = ("oxionnx", "basic", DIRECTML),
    *,
    shapes: Shapes | None = None,
) -> TargetComparison:
    """Place one model under several targets, side by side.

    targets: built-in names, paths of CSV or JSON files, and "directml" for the real provider, which is observed
        where it is present and predicted otherwise.
    """
    asked = list(targets) if isinstance(targets, Iterable) and not isinstance(targets, str) else [targets]
    if not 1 <= len(asked) <= _MOST_TARGETS:
        raise OxinbError(f"Give 1 to {_MOST_TARGETS} targets, such as ['oxionnx', 'basic']; got {len(asked):,}.")
    loaded, model = list(map(target_or_none, asked)), load_model(model)
    placements = tuple(place(model, target=each, shapes=shapes) for each in loaded)
    real = next((each for each in placements if not each.target), placements[0])
    return TargetComparison(model=model.name, provenance=real.provenance, placements=placements)


def _operator_cells(placement: Placement) -> dict[str, str]:
    nodes, cells = placement.nodes, {}
    for (domain, op), rows in nodes[nodes["op"] != "Constant"].groupby(["domain", "op"]):
        placed = rows[rows["device"] != REMOVED]
        words = [*filter(None, placed["reason"].unique())]
        words += [NOT_STATED] if placed["id"].isin(placement._level_unstated).any() else []
        cell = f"{(placed['device'] == DIRECTML).sum():,} of {len(placed):,}" if len(placed) else "optimised away"
        cells[operator_key(str(domain), str(op))] = f"{cell} ({', '.join(words)})" if words else cell
    return cells
