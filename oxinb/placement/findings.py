"""A placement in sentences, the costliest cause first."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pandas as pd

from oxinb.backends.protocol import Effect, Reason, WarningRow
from oxinb.backends.tables.target import NOT_STATED
from oxinb.placement.memory import MemoryRow
from oxinb.placement.rows import CauseRow
from oxinb.remedies import Remedy
from oxinb.results.findings import Finding, Kind, all_of
from oxinb.rows import rows_of, table_of
from oxinb.runtime.providers import CPU
from oxinb.runtime.usage import MB
from oxinb.wording import count, listing, shorten, size

if TYPE_CHECKING:
    from oxinb.placement.result import Placement

# Round figures for a desktop machine, only ever used to put causes in order.
_OPERATIONS_PER_SECOND, _BYTES_PER_SECOND, _SECONDS_PER_CROSSING = 5e10, 5e9, 1e-4
_MOST_CAUSES, _MOST_WARNINGS = 4, 3


def fallback_costs(nodes: pd.DataFrame, transfers: pd.DataFrame) -> pd.DataFrame:
    """The CPU nodes that do real work, with their crossings, bytes and cost, the costliest first."""
    working = nodes[(nodes["device"] == CPU) & nodes["real_work"]]
    caused = transfers.groupby("cause_id")["bytes"]
    ids = working["id"].astype(object)  # beside pyarrow, mapping an empty column of text gives text
    crossings, copied = ids.map(caused.size()).fillna(0).astype(int), ids.map(caused.sum())
    # A copy of unknown size may be as large as any other.
    at_most = transfers["bytes"].fillna(transfers["bytes"].max()).groupby(transfers["cause_id"]).sum()
    moved = ids.map(at_most).astype(float).fillna(0)
    cost = working["flops"].fillna(0) / _OPERATIONS_PER_SECOND + moved / _BYTES_PER_SECOND
    unknown = working["id"].isin(transfers.loc[transfers["bytes"].isna(), "cause_id"])
    table = working.assign(
        crossings=crossings,
        bytes=copied.fillna(0).mask(unknown).astype(float),
        cost=cost + crossings * _SECONDS_PER_CROSSING,
    )
    return table.sort_values("cost", ascending=False, kind="stable")


def causes(nodes: pd.DataFrame, transfers: pd.DataFrame) -> pd.DataFrame:
    by_id = nodes.set_index("id")
    costs = fallback_costs(nodes, transfers)
    # A node that follows another fallback counts towards that; those that follow a shape count together.
    blamed = costs["root"].where(costs["root"].map(by_id["device"]) == CPU, costs["id"])
    reasons = blamed.map(by_id["reason"])
    groups = blamed.map(by_id["detail"]).where(reasons != Reason.SHAPE_ARITHMETIC, "")
    rows = []
    for _, group in costs.assign(blamed=blamed).groupby(groups, sort=False):
        first = by_id.loc[group["blamed"].iloc[0]]
        flops, crossings, copied, cost = (
            group[each].sum(skipna=False) for each in ("flops", "crossings", "bytes", "cost")
        )
        example = group["name"].iloc[0]
        rows.append(
            (
                cost,
                CauseRow(first["op"], first["reason"], len(group), flops, crossings, copied, example, first["detail"]),
            )
        )
    return table_of(CauseRow, (row for _, row in sorted(rows, key=lambda each: -each[0])))


def percent(share: float) -> str:
    return "over 99%" if 0.99 < share < 1 else "under 1%" if 0 < share < 0.01 else f"{share:.0%}"


def headline(placement: "Placement") -> str:
    on_directml, on_cpu = placement.counts.values()
    if not on_directml + on_cpu:
        if placement.target:
            return f"The model has no node for {placement._taker} to take ({placement.source})."
        return f"Every node is folded away before placement ({placement.source})."
    who = f"Target '{placement.target}'" if placement.target else placement._taker
    verb = "plans to take" if placement._planned else "takes"
    taken = f"{who} {verb} {on_directml:,} of {count(on_directml + on_cpu, 'node')} ({placement.source})."
    return f"{taken} {_on_the_cpu(placement)}" if on_cpu else taken


def _on_the_cpu(placement: "Placement") -> str:
    on_directml, on_cpu = placement.counts.values()
    if not on_directml:
        return "Everything runs on the CPU."
    rest = f"The other {on_cpu:,} run" if on_cpu > 1 else "The other runs"
    nodes = placement.nodes
    if not nodes["real_work"][nodes["device"] == CPU].any():
        return f"{rest} on the CPU but only on shapes, which is harmless."
    if (share := placement.share["arithmetic"]) is None:
        return f"{rest} on the CPU."
    unknown = nodes["flops"].isna().sum()
    left_out = f" (not counting {count(unknown, 'node')} of unknown size)" if unknown else ""
    return f"{rest} on the CPU, with {percent(1 - share)} of the estimated arithmetic{left_out}."


def failures(placement: "Placement") -> list[str]:
    """Return those of its notes which say that a session failed or crashed, in any stage."""
    parts = (placement, *placement.stages.values())
    return list(dict.fromkeys(note for part in parts for note in (part._failure, part._crash) if note))


def findings(placement: "Placement") -> Iterator[Finding]:
    failed = failures(placement)
    yield from all_of(Kind.FAILURE, failed)
    yield Finding(Kind.PLACEMENT, headline(placement))
    notes = placement.notes[:-1] if placement._chosen_sizes else placement.notes
    notes = tuple(each for each in notes if each not in failed)
    if placement.target:  # its first note says what the target is, and is not
        yield from all_of(Kind.CAVEAT, notes[:1])
        notes = notes[1:]
    yield from all_of(Kind.DETAIL, (f"Stage '{name}': {headline(each)}" for name, each in placement.stages.items()))
    warnings, nodes = placement.warnings, placement.nodes
    unfused = warnings["kind"] == Effect.UNFUSED
    hazards = list(warnings[~unfused].groupby("detail", sort=False))
    for detail, rows in hazards[:_MOST_WARNINGS]:
        names = listing(map(_name, rows["name"]), most=2)
        yield Finding(Kind.HAZARD, f"Warning for {names}: {detail}", tuple(rows["id"]))
    if more := len(hazards[_MOST_WARNINGS:]):
        yield Finding(Kind.CAUSE, f"The table of warnings has {more:,} more.")
    table = placement.causes
    for row in rows_of(CauseRow, table[:_MOST_CAUSES]):
        who = _name(row.example) + (f" and {row.nodes - 1:,} more run" if row.nodes > 1 else " runs")
        copies = f", which takes {count(row.crossings, 'copy', 'copies')} between CPU and GPU ({size(row.bytes)})"
        example = tuple(nodes["id"][nodes["name"] == row.example])
        yield Finding(Kind.FALLBACK, f"{who} on the CPU{copies if row.crossings else ''}. {row.detail}", example)
    if len(table) > _MOST_CAUSES:
        yield Finding(Kind.DETAIL, f"The table of causes has {count(len(table) - _MOST_CAUSES, 'lesser one')}.")
    yield from (Finding(Kind.DETAIL, each.detail, (each.id,)) for each in rows_of(WarningRow, warnings[unfused][:1]))
    if harmless := tuple(nodes["id"][(nodes["device"] == CPU) & ~nodes["real_work"]]):
        who = count(len(harmless), "CPU node computes", "CPU nodes compute")
        yield Finding(Kind.DETAIL, f"{who} only on shapes, which is harmless.", harmless)
    yield _memory(placement)
    if unstated := placement._level_unstated:
        operators = nodes["op"][nodes["id"].isin(unstated)].unique()
        yield Finding(Kind.DETAIL, f"Taken with {NOT_STATED}: {listing(operators, most=13)}.", unstated)
    yield from all_of(Kind.NOTICE, notes)
    yield Finding(Kind.CHOSEN_INPUTS, placement._chosen_sizes, remedy=Remedy.SET_SHAPES)


def _memory(placement: "Placement") -> Finding:
    """The estimate, and the node at which the most bytes are alive."""
    if placement.target or not placement.counts[placement._device]:
        return Finding(Kind.DETAIL, "")
    found, parts = placement._estimate, [row for row in rows_of(MemoryRow, placement.memory) if row.mb > 0]
    total = f"{'at least' if found.unsized else 'about'} {size(sum(row.mb for row in parts) * MB)}"
    shares = listing(f"{size(row.mb * MB)} of {row.part}" for row in parts)
    text = f"The model needs {total} of GPU memory (estimated): {shares}."
    peak = max(found.alive, key=found.alive.__getitem__)
    if found.alive[peak]:
        name = placement.nodes["name"][placement.nodes["id"] == peak].iloc[0]
        text += f" The peak is at {_name(name)}, where tensors hold {size(found.alive[peak])}."
    if found.unsized:
        text += f" That leaves out {count(found.unsized, 'tensor')} of unknown size."
    if found.weights_on_cpu >= MB:
        text += f" Another {size(found.weights_on_cpu)} of weights stay with the CPU."
    return Finding(Kind.DETAIL, text if parts else "", (peak,))


def _name(name: str) -> str:
    return f"'{shorten(name, 50)}'"
