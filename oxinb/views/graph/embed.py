"""The graph as a fragment of HTML that needs no kernel and no network."""

from oxinb.placement.result import Placement
from oxinb.views.graph.colouring import Columns, colourings
from oxinb.views.graph.details import node_details
from oxinb.views.graph.folding import Folding
from oxinb.views.graph.network import Network
from oxinb.views.graph.payload import nodes_data, scene_data, script, static, to_json
from oxinb.views.graph.scene import make_scene
from oxinb.views.palette import device_colour

_MOST_NODES_TO_OPEN = 1000  # a page cannot lay out, so the opened graph has to travel with it


def graph_html(placement: Placement, columns: Columns | None = None) -> str:
    network, columns = Network(placement), columns or {}
    folding = Folding(network)
    scenes = [scene_data(network, make_scene(network, folding))]
    if len(folding.runs) < network.placed <= _MOST_NODES_TO_OPEN:
        folding.open_all()
        scenes.append(scene_data(network, make_scene(network, folding)))
    sections: dict[object, int] = {}  # many nodes share a section
    details = [
        [sections.setdefault((title, tuple(rows)), len(sections)) for title, rows in node_details(network, n, columns)]
        for n in range(len(network.rows))
    ]
    data = {
        "nodes": nodes_data(network),
        "colourings": colourings(network, columns),
        "scenes": scenes,
        "flows": sorted({flow[:2] for flow in network.flows if None not in flow[:2]}),
        "colours": [device_colour(row.device) for row in network.rows[: network.placed]],
        "sections": list(sections),
        "details": details,
    }
    return (
        f'<div class="oxinb-graph-page"><style>{static("graph.css")}</style>'
        f'<script type="application/json">{to_json(data)}</script>'
        f"<script>(() => {{\n{script('page.js')}}})();</script></div>"
    )
