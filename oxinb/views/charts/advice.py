"""The chart of what `advise` tried."""

import math

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from oxinb.advice.result import Advice
from oxinb.execution.benchmark import LatencyRow
from oxinb.rows import shared_fields
from oxinb.runtime.providers import CPU
from oxinb.views.charts import frame
from oxinb.views.charts.latency import median_bars
from oxinb.views.palette import device_colour
from oxinb.wording import count


def plot_candidates(advice: Advice, ax: Axes | None = None) -> Axes:
    named = [
        (name and f"{name}: ", row) for name, each in (advice.stages or {"": advice}).items() for row in each._rows
    ]
    named = [(stage, row) for stage, row in named if not math.isnan(row.median_ms if advice._timed else row.cpu_nodes)]
    rows, labels = [row for _, row in named], [f"{stage}{row.candidate}\n{row.status}" for stage, row in named]
    if advice._timed:
        times = [
            LatencyRow(row.candidate, row.runs_on.partition("@")[0], **shared_fields(row, LatencyRow)) for row in rows
        ]
        return frame.finish(median_bars(ax, times, labels), advice._sentences()[0], advice)

    ax, nodes = frame.axes_for(ax, 2 * len(rows)), [row.cpu_nodes for row in rows]
    ax.barh(range(len(rows)), nodes, 0.6, color=device_colour(CPU))
    for y, row in enumerate(rows):
        words = f"{row.cpu_nodes:.0f}; {count(int(row.warnings), 'warning')}; {row.device}: {row.outcome}"
        frame.note(ax, words, row.cpu_nodes, y)
    frame.label_rows(ax, labels)
    ax.set_xlim(0, 2 * max([1, *nodes]))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set_xlabel("nodes on the CPU")
    return frame.finish(ax, advice._sentences()[0], advice, "Speed was not measured.")
