"""A layered layout, top to bottom. The long edges that leave one box share a lane, which keeps wide fans narrow."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

Point = tuple[float, float]
_ROW_GAP, _BOX_GAP, _LANE_GAP, _MARGIN, _SWEEPS = 40, 22, 10, 24, 4


@dataclass(frozen=True)
class Layout:
    """A route is pairs of points: each pair spans the gap between two rows, and pairs are joined straight down."""

    corners: list[Point]
    routes: list[list[Point]]
    width: float
    height: float


def lay_out(sizes: Sequence[Point], edges: Sequence[tuple[int, int]], tiers: Sequence[Sequence[int]] = ()) -> Layout:
    """The edges must form no cycle. The boxes of each tier lie below those of the one before, and a row apart."""
    boxes, barriers = len(sizes), []
    for barrier, (earlier, later) in enumerate(pairwise(tiers), boxes):
        barriers += [*((box, barrier) for box in earlier), *((barrier, box) for box in later)]
    rank = _ranks(boxes + len(tiers[1:]), [*edges, *barriers])[:boxes]
    above: list[list[int]] = [[] for _ in sizes]
    lanes = [[box] for box in range(boxes)]  # a box, then its lane's place in each row below
    for source, target in edges:
        lane, span = lanes[source], rank[target] - rank[source]
        while len(lane) < span:
            above.append([lane[-1]])
            rank.append(rank[lane[-1]] + 1)
            lane.append(len(rank) - 1)
        above[target].append(lane[span - 1])
    below: list[list[int]] = [[] for _ in rank]
    rows: list[list[int]] = [[] for _ in range(max(rank, default=-1) + 1)]
    for item, row in enumerate(rank):
        rows[row].append(item)
        for each in above[item]:
            below[each].append(item)
    room = [width + _BOX_GAP for width, _ in sizes] + [float(_LANE_GAP)] * (len(rank) - boxes)
    x = _centres(rows, above, below, room, boxes)
    left = min((centre - each / 2 for centre, each in zip(x, room, strict=True)), default=0) - _MARGIN
    x = [round(centre - left) for centre in x]

    tops, bottoms = [], [float(_MARGIN - _ROW_GAP)]
    for items in rows:
        tops.append(bottoms[-1] + _ROW_GAP)
        bottoms.append(tops[-1] + max((sizes[item][1] for item in items if item < boxes), default=0))
    corners = [(x[box] - sizes[box][0] / 2, tops[rank[box]]) for box in range(boxes)]
    arrivals = [{item: n for n, item in enumerate(sorted(each, key=x.__getitem__), 1)} for each in above[:boxes]]
    routes = []
    for source, target in edges:
        lane = lanes[source][: rank[target] - rank[source]]
        port = corners[target][0] + sizes[target][0] * arrivals[target][lane[-1]] / (len(arrivals[target]) + 1)
        route = [(x[source], corners[source][1] + sizes[source][1])] * 2
        for row, (upper, lower) in enumerate(pairwise([*(x[each] for each in lane), round(port)]), rank[source] + 1):
            if upper != lower or row == rank[target]:
                route += [(upper, bottoms[row]), (lower, tops[row])]
        routes.append(route)
    width = max((centre + each / 2 for centre, each in zip(x, room, strict=True)), default=0)
    return Layout(corners, routes, width + _MARGIN, max(bottoms[-1], 0) + _MARGIN)


def _ranks(boxes: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    targets: list[list[int]] = [[] for _ in range(boxes)]
    sources = [0] * boxes
    for source, target in edges:
        targets[source].append(target)
        sources[target] += 1
    rank, waiting = [0] * boxes, list(sources)
    order = [box for box in range(boxes) if not waiting[box]]
    for box in order:
        for target in targets[box]:
            rank[target] = max(rank[target], rank[box] + 1)
            waiting[target] -= 1
            if not waiting[target]:
                order.append(target)
    for box in reversed(order):  # side branches move down to where they are needed
        if targets[box] and sources[box] <= len(targets[box]):
            rank[box] = min(rank[target] for target in targets[box]) - 1
    return rank


def _centres(
    rows: list[list[int]], above: list[list[int]], below: list[list[int]], room: list[float], boxes: int
) -> list[float]:
    """Sweep down and up, moving each item towards its neighbours in the row before. Lanes give way to boxes."""
    above, below = ([[i for i in each if i < boxes] or each for each in side] for side in (above, below))
    weight = [1000 if item < boxes else 1 for item in range(len(room))]
    x = [0.0] * len(room)
    for sweep in range(2 * _SWEEPS + 1):
        near, far, ordered = (below, above, rows[::-1]) if sweep % 2 else (above, below, rows)
        for row in ordered:
            wanted = {}
            for item in row:
                others = near[item] or far[item]
                wanted[item] = x[others[0]] if len(others) == 1 else _mean([x[each] for each in others], x[item])
            row.sort(key=wanted.__getitem__)
            _spread(row, wanted, room, weight, x)
    return x


def _mean(numbers: list[float], otherwise: float) -> float:
    return sum(numbers) / len(numbers) if numbers else otherwise


def _spread(row: list[int], wanted: dict[int, float], room: list[float], weight: list[int], x: list[float]) -> None:
    """The nearest places without overlap: items that collide move as one block (isotonic regression)."""
    blocks: list[tuple[float, int, int]] = []
    offsets, used = [], 0.0
    for item in row:
        offsets.append(used + room[item] / 2)
        used += room[item]
        total, mass, count = (wanted[item] - offsets[-1]) * weight[item], weight[item], 1
        while blocks and blocks[-1][0] / blocks[-1][1] > total / mass:
            earlier = blocks.pop()
            total, mass, count = total + earlier[0], mass + earlier[1], count + earlier[2]
        blocks.append((total, mass, count))
    shifts = (total / mass for total, mass, count in blocks for _ in range(count))
    for item, offset, shift in zip(row, offsets, shifts, strict=True):
        x[item] = offset + shift
