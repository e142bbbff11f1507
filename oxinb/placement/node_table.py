"""The rows of `placement.nodes`: each placed node, and each node of the file that did not survive."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from oxinb.graph import walk
from oxinb.model.model import Model
from oxinb.placement.optimised.placed_graph import PlacedGraph
from oxinb.wording import quoted

REMOVED = "removed"
_COLUMNS = ["id", "name", "op", "domain", "graph", "device", "reason", "real_work", "detail", "sources"]
_DEFAULTS = {"reason": "", "real_work": False, "root": "", "partition": -1, "flops": 0.0}


def placed_names(model: Model, placed: PlacedGraph) -> dict[str, str]:
    """The name to show for each placed node."""
    file_names = {node_id: row["name"] for node_id, row in model._nodes.items()}
    return {
        node.name: file_names.get(node.name)
        or f"{file_names.get(node.name.partition('.')[0], 'runtime')}/{node.op_type}"
        for _, node in walk.nodes(placed.copy.proto.graph)
    }


def node_table(model: Model, placed: PlacedGraph, findings: Mapping[str, Mapping[str, Any]]) -> pd.DataFrame:
    """`findings` has, by id, the device of each placed node and whatever else is known of it."""
    file, names = model._nodes, placed_names(model, placed)
    rows: list[dict[Any, Any]] = []
    merged_into: dict[str, str] = {}
    for path, node in walk.nodes(placed.copy.proto.graph):
        sources = placed.links[node.name].sources
        detail = ""
        if [node.name] != sources or file[node.name]["op"] != node.op_type:
            detail = f"The runtime made this from {quoted((file[each]['name'] for each in sources), most=4)}."
            for each in sources:
                merged_into.setdefault(each, f"Merged into {node.op_type} '{names[node.name]}'.")
        own = {
            "id": node.name,
            "name": names[node.name],
            "op": node.op_type,
            "domain": node.domain,
            "graph": path,
        }
        rows.append({**own, **_DEFAULTS, "detail": detail, "sources": sources, **findings[node.name]})
    survivors = {each.sources[0] for each in placed.links.values() if each.sources}
    for node_id, row in file.items():
        if node_id not in survivors:
            gone = "A constant." if row["op"] == "Constant" else "Folded away or found unnecessary before placement."
            rows.append(
                {**row, **_DEFAULTS, "device": REMOVED, "detail": merged_into.get(node_id, gone), "sources": [node_id]}
            )
    position = {node_id: index for index, node_id in enumerate(file)}
    rows.sort(key=lambda row: (row["device"] == REMOVED, position[row["sources"][0]] if row["sources"] else 0))
    return pd.DataFrame(rows, columns=[*_COLUMNS, "root", "partition", "flops"]).astype(
        {"real_work": bool, "flops": float}
    )
