"""The boxes and arrows for one state of the graph, with their words and places."""

import unicodedata
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from oxinb.graph.walk import MAIN
from oxinb.rows import grouped
from oxinb.runtime.providers import CPU
from oxinb.views.graph.folding import Folding
from oxinb.views.graph.layout import Point, lay_out
from oxinb.views.graph.network import Flow, Network, holder_of
from oxinb.wording import count, shorten, size

_LONGEST_LABEL = 28
_FRAME_PADDING, _FRAME_TITLE = 10, 32


@dataclass
class Box:
    """`kind` is "node", "group", "input", "output" or "constant". `rows` are positions in the network."""

    kind: str
    title: str
    subtitle: str
    tooltip: str
    rows: range = range(0)
    badge: str = ""
    flag: str = ""
    devices: dict[str, int] = field(default_factory=dict)
    fallback: bool = False
    x: float = 0
    y: float = 0

    def __post_init__(self) -> None:
        self.title, self.subtitle = shorten(self.title, _LONGEST_LABEL), shorten(self.subtitle, 36)
        widest = max(
            text_width(self.title, 15 if self.rows else 12) + text_width(self.badge, 11) + 10,
            text_width(self.subtitle, 10),
        )
        self.width = 2 * round(max(widest + 22, 170 if self.flag else 110 if self.rows else 60) / 2)
        self.height = {"node": 40, "group": 50}.get(self.kind, 34) + (18 if self.flag else 0)


@dataclass(frozen=True)
class Arrow:
    source: int
    target: int
    route: list[Point]
    crossing: bool
    label: str


@dataclass(frozen=True)
class Frame:
    """Round an open group."""

    rows: range
    title: str
    x: float
    y: float
    width: float
    height: float


@dataclass(frozen=True)
class Scene:
    """`left` and `top` are where its picture begins."""

    boxes: list[Box]
    arrows: list[Arrow]
    width: float
    height: float
    frames: Sequence[Frame] = ()
    left: float = 0
    top: float = 0


def text_width(text: str, font_size: float) -> float:
    """An estimate: the font is the reader's."""
    wide = 0 if text.isascii() else sum(unicodedata.east_asian_width(each) in "WF" for each in text)
    return (len(text) + wide) * font_size * 0.6


def make_scene(network: Network, folding: Folding, *, only: Sequence[int] = (), constants: bool = False) -> Scene:
    runs = [range(node, node + 1) for node in sorted(only)] or folding.runs
    boxes = [node_box(network, run) if len(run) == 1 else _group(network, run, folding.title(run)) for run in runs]
    box_of = {node: index for index, run in enumerate(runs) for node in run}
    terminals: dict[object, int] = {}

    def terminal(flow: Flow, kind: str, reader: int | None = None) -> int:
        if (key := (flow.value, kind, reader)) not in terminals:
            value, terminals[key] = network.values[flow.value], len(boxes)
            title = ": ".join(filter(None, (holder_of(value.graph)[1], value.name)))
            boxes.append(Box(kind, title, f"{value.type} {value.shape}", f"{kind} {value.name}"))
        return terminals[key]

    bundles: dict[tuple[int, int], list[Flow]] = defaultdict(list)
    for flow in network.flows_among(box_of) if only else network.flows:
        target = terminal(flow, "output") if flow.target is None else box_of[flow.target]
        in_group = boxes[target].kind == "group"
        if flow.source is not None:
            source = box_of[flow.source]
        elif network.values[flow.value].role == "constant":
            if not constants or in_group:
                continue
            source = terminal(flow, "constant", target)
        elif in_group and flow.value[0] != MAIN:
            continue
        else:
            source = terminal(flow, "input")
        if source != target:
            bundles[source, target].append(flow)
    if not only:
        for key, value in network.values.items():
            if value.graph == MAIN and value.role == "input":
                terminal(Flow(None, None, key, None), "input")

    # An open group has rows to itself, so that its frame holds no other node.
    opened = [] if only else folding.opened
    ends = sorted({end for run in opened for end in (run.start, run.stop)})
    tiers = grouped(range(len(runs)), lambda box: bisect_right(ends, runs[box].start))
    layout = lay_out([(box.width, box.height) for box in boxes], list(bundles), list(tiers.values()))
    for box, corner in zip(boxes, layout.corners, strict=True):
        box.x, box.y = corner
    labelled = {source for (source, _), flows in bundles.items() if any(flow.copy for flow in flows)}
    arrows, counted = [], set[int]()
    highest_first = sorted(zip(bundles.items(), layout.routes, strict=True), key=lambda each: each[1][-1][1])
    for ((source, target), flows), route in highest_first:
        copies = {id(flow.copy): flow.copy.bytes for flow in flows if flow.copy}
        label = "" if counted.issuperset(copies) else size(sum(copies.values()))  # one copy can feed many nodes
        counted.update(copies)
        if source not in labelled and boxes[source].kind == "node":
            labelled.add(source)
            label = shorten(network.values[flows[0].value].shape, 24)
        arrows.append(Arrow(source, target, route, bool(copies), label))
    frames = _frames(folding, opened, boxes)
    left, top = min([0, *(each.x - 4 for each in frames)]), min([0, *(each.y - 4 for each in frames)])
    right = max([layout.width, *(each.x + each.width + 4 for each in frames)])
    bottom = max([layout.height, *(each.y + each.height + 4 for each in frames)])
    return Scene(boxes, arrows, right - left, bottom - top, frames, left, top)


def _frames(folding: Folding, opened: Sequence[range], boxes: list[Box]) -> list[Frame]:
    frames: dict[range, Frame] = {}
    for run in reversed(opened):
        inside: list[Box | Frame] = [box for box in boxes if box.rows and box.rows.start in run]
        inside += (frame for inner, frame in frames.items() if inner.start in run)
        title = f"− {shorten(folding.title(run), 36)} · {count(len(run), 'node')}"  # noqa: RUF001 - a minus sign
        x, y = min(each.x for each in inside) - _FRAME_PADDING, min(each.y for each in inside) - _FRAME_TITLE
        width = max(max(each.x + each.width for each in inside) + _FRAME_PADDING - x, text_width(title, 11) + 16)
        frames[run] = Frame(run, title, x, y, width, max(each.y + each.height for each in inside) + _FRAME_PADDING - y)
    return [frames[run] for run in opened]


def node_box(network: Network, run: range) -> Box:
    row, fallback = network.rows[run.start], network.fallbacks.get(run.start)
    body = holder_of(row.graph)[1]
    name = f"{body}: {shorten(row.name, 18)}" if body else shorten(row.name, _LONGEST_LABEL)
    badge = "" if row.device != CPU else "CPU" if fallback else "cpu, shapes"
    badge = f"! {badge}".strip() if row.id in network.warnings else badge
    flag = "Costliest fallback" if fallback and fallback.rank == 1 else ""
    return Box("node", row.op, name, row.name, run, badge, flag, {row.device: 1}, bool(fallback))


def _group(network: Network, run: range, title: str) -> Box:
    devices = Counter(row.device for row in network.rows[run.start : run.stop])
    fallbacks = sum(node in network.fallbacks for node in run)
    on_cpu = count(fallbacks, "fallback") if fallbacks else f"{devices[CPU]:,} on shapes" if devices[CPU] else ""
    subtitle = " · ".join(filter(None, (count(len(run), "node"), on_cpu)))
    badge = "CPU" if fallbacks else ""
    return Box("group", f"+ {title}", subtitle, title, run, badge, "", dict(devices.most_common()), bool(fallbacks))
