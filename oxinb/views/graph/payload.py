"""What the browser is given: the script, the style sheet, and the graph as plain data."""

import json
from functools import cache
from importlib import resources
from typing import Any

from oxinb.remedies import Audience
from oxinb.runtime.providers import CPU
from oxinb.views.graph.network import Network
from oxinb.views.graph.scene import Scene
from oxinb.views.graph.svg import scene_markup
from oxinb.wording import count

_SHARED_SCRIPTS = ("dom.js", "canvas.js", "table.js", "details.js", "graph.js")


@cache
def static(name: str) -> str:
    return (resources.files(__package__) / "static" / name).read_text(encoding="utf-8")


def script(host: str) -> str:
    """The shared scripts, then the one that connects them to a kernel or to a page."""
    return "\n".join(map(static, (*_SHARED_SCRIPTS, host)))


def to_json(value: Any) -> str:
    """Safe inside a script element."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def nodes_data(network: Network) -> dict[str, Any]:
    rows = network.rows
    kinds: dict[tuple[str, str, str], int] = {}
    kind = [kinds.setdefault((row.op, row.device, row.reason), len(kinds)) for row in rows]
    return {
        "ids": [row.id for row in rows],
        "names": [row.name for row in rows],
        "kind": kind,
        "kinds": [(op, network.device_label(device), reason) for op, device, reason in kinds],
        "fallbacks": list(network.fallbacks),
        "verdict": _verdict(network),
        "source": network.placement.source,
    }


def texts_data(network: Network, audience: Audience = Audience.NOTEBOOK) -> dict[str, Any]:
    """What the first picture can do without."""
    return {"findings": network.placement._sentences(audience), "tensors": _tensors(network)}


def scene_data(network: Network, scene: Scene) -> dict[str, Any]:
    boxes = [(box.rows.start, box.rows.stop, box.x, box.y, box.width, box.height) for box in scene.boxes]
    frames = [frame.rows.start for frame in scene.frames]
    extent = {name: getattr(scene, name) for name in ("left", "top", "width", "height")}
    return {"markup": scene_markup(network, scene), "boxes": boxes, "frames": frames, **extent}


def _tensors(network: Network) -> list[list[str]]:
    """The names by which each placed node is found: of what it makes, and of the inputs and constants that it reads."""
    found = [list(filter(None, network.wiring[row.id].outputs)) for row in network.rows[: network.placed]]
    for flow in network.flows:
        if flow.source is None and flow.target is not None:
            found[flow.target].append(flow.value[1])
    return found


def _verdict(network: Network) -> str:
    under = f" under {network.placement._taker}" if network.placement.target else ""
    if network.fallbacks:
        row = network.rows[next(iter(network.fallbacks))]
        fallbacks = count(len(network.fallbacks), "fallback")
        return f"{fallbacks} to the CPU{under}. The costliest is {row.op} ({row.reason})."
    if not network.placed:
        return "No fallback: every node is folded away before placement."
    if harmless := sum(row.device == CPU for row in network.rows):
        nodes = count(harmless, "CPU node computes", "CPU nodes compute")
        return f"No fallback{under}. {nodes} only on shapes, harmlessly."
    return f"No fallback: every node runs on {network.device_label(network.rows[0].device)}."
