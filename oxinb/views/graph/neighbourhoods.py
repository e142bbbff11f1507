"""Each node among its neighbours, drawn beforehand for a page that cannot lay out."""

from collections.abc import Hashable
from typing import Any

from oxinb.views.graph.folding import Folding
from oxinb.views.graph.network import Network
from oxinb.views.graph.payload import scene_data
from oxinb.views.graph.scene import Box, make_scene, node_box


def neighbourhoods(network: Network, folding: Folding) -> dict[str, Any]:
    """Models repeat themselves, so a drawing serves every node whose surroundings differ from it only in names.

    `nodes` has each node's drawing, the nodes for that drawing's boxes, and a note on any that are left out.
    """
    boxes = [node_box(network, range(node, node + 1)) for node in range(network.placed)]
    numbers: dict[Hashable, int] = {}
    drawings, nodes = list[dict[str, Any]](), []
    for node in range(network.placed):
        members, note = network.neighbourhood(node, steps=1)
        if (look := _look(network, boxes, members)) not in numbers:
            numbers[look] = len(drawings)
            drawings.append(scene_data(network, make_scene(network, folding, only=members)))
        nodes.append((numbers[look], members, note))
    return {"drawings": drawings, "nodes": nodes, "subtitles": [box.subtitle for box in boxes]}


def _look(network: Network, boxes: list[Box], members: list[int]) -> Hashable:
    """All that their drawing depends on, but for the nodes' names."""
    place, values, arrows = {node: at for at, node in enumerate(members)}, dict[Hashable, int](), []
    for source, target, key, copy in network.flows_among(members):
        if (value := network.values[key]).role != "constant" or source is not None:
            terminal = (key, value.type) if source is None or target is None else values.setdefault(key, len(values))
            ends = (None if end is None else place[end] for end in (source, target))
            arrows.append((*ends, terminal, value.shape, copy and str(copy.bytes)))
    looks = ((box.title, box.badge, box.flag, *box.devices, box.width) for box in (boxes[node] for node in members))
    return tuple(looks), tuple(arrows)
