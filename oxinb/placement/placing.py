"""A target's routing in the terms of a placement."""

from typing import Any

from oxinb.backends.tables.routing import route
from oxinb.backends.tables.target import Target
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.inference import Inference
from oxinb.placement.optimised.linking import Link
from oxinb.placement.optimised.placed_graph import PlacedGraph, file_nodes
from oxinb.placement.prediction import key
from oxinb.placement.reasons import shape_values
from oxinb.runtime.providers import CPU


def own_graph(copy: ModelGraph) -> PlacedGraph:
    """The file's own nodes, with their weights."""
    proto = file_nodes(copy)
    links = {node.name: Link(node.name, node.name, [node.name]) for _, node in walk.nodes(proto.graph)}
    return PlacedGraph(copy.derive(proto), links, optimised=False)


def explain_routing(known: Inference, target: Target) -> dict[str, dict[str, Any]]:
    """As `explain_nodes` does for the real provider."""
    rows, shapes = route(known.copy, known, target), shape_values(known)
    for _, node in walk.nodes(known.copy.proto.graph):
        row = rows[node.name]
        row["real_work"] = key(node) not in shapes
        if row["device"] == CPU:
            row["root"] = node.name
            row["detail"] += "" if row["real_work"] else " It computes only on shapes here."
    return rows
