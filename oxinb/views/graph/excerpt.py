"""As much of a graph as can be read on one page."""

from collections.abc import Sequence
from dataclasses import replace

from oxinb.backends.protocol import Effect
from oxinb.views.graph.folding import Folding
from oxinb.views.graph.network import Network
from oxinb.views.graph.scene import Scene, make_scene
from oxinb.wording import count

_WIDTH, _HEIGHT, _MOST_ARROWS = 1400, 2400, 120
_MARGIN = 36
_MOST_CENTRES, _AROUND_EACH = 4, 9


def page_scene(network: Network, weights: Sequence[int] | None) -> tuple[Scene, str]:
    """With a sentence where it leaves nodes out. `weights` rank the nodes, where they are coloured by a value."""
    folding = Folding(network)
    if _fits(scene := make_scene(network, folding)):
        return scene, ""
    centres, what = _centres(network, weights)
    if not centres:
        folding.close_all()
        if _fits(scene := make_scene(network, folding)):
            return scene, ""
        centres, what = [0], "first node"
    for shown in range(min(len(centres), _MOST_CENTRES), 0, -1):
        nodes = {each for centre in centres[:shown] for each in network.around(centre, steps=3, most=_AROUND_EACH)}
        if _fits(scene := make_scene(network, folding, only=list(nodes))):
            break
    middle = count(shown, what) if shown > 1 else what
    return scene, f"This shows {len(nodes)} of {network.placed:,} nodes, round the {middle}. A report has them all."


def in_view(network: Network, scene: Scene, view: Sequence[float]) -> tuple[Scene, str]:
    """Cut to the boxes that reach into `view`, which is (left, top, right, bottom). All of it if none does."""
    left, top, right, bottom = view
    boxes = [b for b in scene.boxes if b.x < right and b.x + b.width > left and b.y < bottom and b.y + b.height > top]
    if boxes and len(boxes) < len(scene.boxes):
        left, top = min(box.x for box in boxes) - _MARGIN, min(box.y for box in boxes) - _MARGIN
        width = max(box.x + box.width for box in boxes) + _MARGIN - left
        height = max(box.y + box.height for box in boxes) + _MARGIN - top
        shown = set(map(id, boxes))
        arrows = [a for a in scene.arrows if shown & {id(scene.boxes[a.source]), id(scene.boxes[a.target])}]
        scene = replace(scene, boxes=boxes, arrows=arrows, left=left, top=top, width=width, height=height)
    nodes = sum(len(box.rows) for box in scene.boxes)
    return scene, f"This shows {nodes:,} of {network.placed:,} nodes." if nodes < network.placed else ""


def _fits(scene: Scene) -> bool:
    return scene.width <= _WIDTH and scene.height <= _HEIGHT and len(scene.arrows) <= _MOST_ARROWS


def _centres(network: Network, weights: Sequence[int] | None) -> tuple[list[int], str]:
    if weights and (top := max(weights)):
        return [at for at, each in enumerate(weights) if each == top], "earliest strongly coloured node"
    if network.fallbacks:
        return list(network.fallbacks), "costliest fallback"
    warned = (id for id, rows in network.warnings.items() if any(each.kind != Effect.UNFUSED for each in rows))
    return [network.position[id] for id in warned], "first warning"
