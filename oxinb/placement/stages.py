"""The placements of a pipeline's stages, read as one."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from operator import attrgetter
from typing import Any

import pandas as pd

from oxinb.graph.staged import Part
from oxinb.graph.walk import MAIN
from oxinb.model.pipeline import Pipeline
from oxinb.placement.result import Placement
from oxinb.placement.rows import Source
from oxinb.runtime.providers import DIRECTML

_ID = re.compile(r"(?:^|(?<=/))n(\d+)")
_KINDS = {
    **dict.fromkeys(("id", "graph", "sources", "root", "cause_id"), "id"),
    **dict.fromkeys(("tensor", "inputs", "outputs"), "value"),
    **dict.fromkeys(("name", "cause"), "node"),
    "partition": "partition",
}


def joined_placement(pipeline: Pipeline, stages: Mapping[str, Placement]) -> Placement:
    """Ids and partitions are numbered through, and names begin with their stage's. `stages` may leave some out."""
    tables: dict[str, list[pd.DataFrame]] = {
        name: [] for name in ("nodes", "transfers", "warnings", "_wiring", "_values")
    }
    nodes = partitions = 0
    # A placement is one provider's, in one runtime.
    first = min(stages.values(), key=lambda each: each._device != DIRECTML)
    taker = attrgetter("target", "_device", "_runtime")
    stages = {name: each for name, each in stages.items() if taker(each) == taker(first)}
    parts = [each for each in pipeline._joined.parts if each.name in stages]
    for part in parts:
        placement = stages[part.name]
        renamed = _renamers(part, nodes, partitions)
        for name, found in tables.items():
            table = getattr(placement, name)
            kinds = {column: _KINDS[column] for column in table if column in _KINDS} | (
                {"name": "value"} if name == "_values" else {}
            )
            table = table.assign(
                **{column: table[column].map(renamed[kind]) for column, kind in kinds.items() if len(table)}
            )
            found.append(table.assign(stage=part.name))
        nodes, partitions = nodes + len(part.graph.nodes), partitions + len(placement.partitions)
    whole: dict[str, Any] = {
        name: pd.concat([t for t in found if len(t)] or found[:1], ignore_index=True) for name, found in tables.items()
    }
    # A linked value is its maker's, and flows on.
    values = whole["_values"] = whole["_values"].drop_duplicates(["graph", "name"], ignore_index=True)
    values.loc[
        (values["graph"] == MAIN) & (values["role"] == "output") & ~values["name"].isin(pipeline._joined.outputs),
        "role",
    ] = ""
    observed = all(each.source == Source.OBSERVED for each in stages.values())
    left_out = [
        f"Stage '{name}' is not counted: it is not placed on {first._taker}."
        for name in pipeline.stages
        if name not in stages
    ]
    return replace(
        first,
        **whole,
        model=pipeline.name,
        source=(Source.OBSERVED if observed else Source.PREDICTED).value,
        shapes={part.inputs[name]: shape for part in parts for name, shape in stages[part.name].shapes.items()},
        notes=(*left_out, *dict.fromkeys(note for each in stages.values() for note in each.notes)),
        stages=dict(stages),
        _failure=next((each._failure for each in stages.values() if each._failure), ""),
        _chosen_sizes="",
        _level_unstated=(),
        _placer=None,
    )


def _renamers(part: Part, nodes: int, partitions: int) -> dict[str, Callable[[Any], Any]]:
    def each(rename: Callable[[str], str]) -> Callable[[Any], Any]:
        return lambda cell: [one and rename(one) for one in cell] if isinstance(cell, list) else cell and rename(cell)

    def new_id(text: str) -> str:
        return (
            _ID.sub(lambda found: f"n{int(found[1]) + nodes}", text)
            if text == MAIN or _ID.search(text)
            else f"{text}.{nodes}"
        )

    shared = {**part.inputs, **part.outputs}
    return {
        "id": each(new_id),
        "value": each(lambda name: shared.get(name, f"{part.name}/{name}")),
        "node": each(lambda name: f"{part.name}/{name}"),
        "partition": lambda number: number + partitions if number >= 0 else number,
    }
