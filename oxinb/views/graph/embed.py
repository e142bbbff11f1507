"""The graph as a fragment of HTML that needs no kernel and no network."""

import base64
import gzip
from typing import Any

from oxinb.placement.result import Placement
from oxinb.views.graph.colouring import Columns, colourings
from oxinb.views.graph.details import node_details
from oxinb.views.graph.folding import Folding
from oxinb.views.graph.neighbourhoods import neighbourhoods
from oxinb.views.graph.network import Network
from oxinb.views.graph.payload import nodes_data, scene_data, script, static, texts_data, to_json
from oxinb.views.graph.scene import make_scene

_MOST_NODES_TO_OPEN = 1000  # a page cannot lay out, so each opened group has to travel with it


def graph_html(placement: Placement, columns: Columns | None = None) -> str:
    network, columns = Network(placement), columns or {}
    folding = Folding(network)
    groups = [run for run in folding.runs if len(run) > 1 and network.placed <= _MOST_NODES_TO_OPEN]
    more = {"groups": [_opened(network, run) for run in groups], **neighbourhoods(network, folding)}
    sections: dict[object, int] = {}  # many nodes share a section
    details = [
        [sections.setdefault((title, tuple(rows)), len(sections)) for title, rows in node_details(network, n, columns)]
        for n in range(len(network.rows))
    ]
    data = {
        "nodes": nodes_data(network),
        "colourings": colourings(network, columns),
        "texts": texts_data(network),
        "placed": network.placed,
        "scene": scene_data(network, make_scene(network, folding)),
        "opens": bool(groups),
        "more": base64.b64encode(gzip.compress(to_json(more).encode(), 6, mtime=0)).decode(),
        "sections": list(sections),
        "details": details,
    }
    return (
        f'<div class="oxinb-graph-page"><style>{static("graph.css")}</style>'
        f'<script type="application/json">{to_json(data)}</script>'
        f"<script>(() => {{\n{script('page.js')}}})();</script></div>"
    )


def _opened(network: Network, group: range) -> dict[str, Any]:
    folding = Folding(network)
    folding.open(group.start, wholly=True)
    return scene_data(network, make_scene(network, folding))
