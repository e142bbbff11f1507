"""The errors of an output's single elements."""

import math
from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection

from oxinb.analyses.compare.agreement import ErrorRow
from oxinb.analyses.compare.result import Comparison
from oxinb.execution.judging.difference import BIN_EDGES
from oxinb.graph.values import Array
from oxinb.rows import rows_of
from oxinb.views.charts import frame
from oxinb.views.charts.error import NOTHING_TESTED, ErrorScale, one_call, tested, worst
from oxinb.views.palette import FAILED, MUTED
from oxinb.wording import shorten

_FLOOR, _TALLEST = 0.4, 0.8  # in rows
_END_BAR = 10**0.15  # half the width of the bars for exact and for unequal elements


def plot_error_histogram(run: Comparison, ax: Axes | None = None) -> Axes:
    table, caveat = worst(tested(run))
    ax = frame.axes_for(ax, len(table) + 2)
    if table.empty:
        frame.nothing_to_draw(ax, NOTHING_TESTED)
        return frame.finish(ax, run._verdict.text, run)
    histograms = run._histograms[table["position"].to_numpy()]
    used = histograms[:, 1:-1].any(axis=0)
    scale = ErrorScale([*BIN_EDGES[:-1][used], *BIN_EDGES[1:][used], *table["tolerance"]])
    within, beyond, colours = [], [], []
    for y, (row, colour, counts) in enumerate(zip(rows_of(ErrorRow, table), table["colour"], histograms, strict=True)):
        limit = math.inf if row.passed else float(scale.position([row.tolerance])[0])
        for left, right, height in _bars(counts, scale):
            cut = right if right <= scale.zero * _END_BAR else min(max(limit, left), right)
            if cut > left:
                within.append(_box(left, cut, y, height))
                colours.append(colour)
            if cut < right:
                beyond.append(_box(cut, right, y, height))
        if row.finding and not counts.any():  # why it has no bars
            frame.note(ax, shorten(row.finding, 60), scale.zero, y)
    rows = np.arange(len(table))
    limits = scale.position(table["tolerance"])
    ax.vlines(limits, rows - 0.48, rows + 0.48, MUTED, "dashed", label="tolerance", zorder=3)
    if within:
        ax.add_collection(PolyCollection(within, facecolors=colours, lw=0, label="within it"))
    if beyond:
        ax.add_collection(
            PolyCollection(beyond, facecolors=FAILED, edgecolors="white", hatch="////", lw=0, label="beyond it")
        )
    frame.label_rows(ax, list(table["label"]))
    scale.apply(ax)
    ax.set_xlabel("error of each element, relative to its value and the tensor's scale")
    frame.legend(ax)
    heights = "Height is the number of elements, on a log scale for each row."
    return frame.finish(ax, run._verdict.text, run, f"{heights} {one_call(run)} {caveat}")


def _bars(counts: Array, scale: ErrorScale) -> Iterator[tuple[float, float, float]]:
    lefts = [scale.zero / _END_BAR, *scale.position(BIN_EDGES[:-1]), scale.beyond / _END_BAR]
    rights = [scale.zero * _END_BAR, *scale.position(BIN_EDGES[1:]), scale.beyond * _END_BAR]
    for index in np.flatnonzero(counts):
        yield lefts[index], rights[index], _TALLEST * math.log1p(counts[index]) / math.log1p(counts.max())


def _box(left: float, right: float, y: int, height: float) -> list[tuple[float, float]]:
    return [(left, y + _FLOOR), (right, y + _FLOOR), (right, y + _FLOOR - height), (left, y + _FLOOR - height)]
