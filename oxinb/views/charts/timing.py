"""Charts of the single calls. Their size does not grow with the number of calls."""

import math
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes

from oxinb.analyses.compare.findings import measured
from oxinb.analyses.compare.result import Comparison
from oxinb.views.charts import frame
from oxinb.views.charts.latency import finish
from oxinb.views.charts.time_scale import TimeScale
from oxinb.views.palette import MUTED, device_colour
from oxinb.wording import count, duration, shorten

_BINS, _MOST_MARKS = 120, 150
_MARKERS = "ox^+sv*D1P"


def plot_distribution(run: Comparison, ax: Axes | None = None) -> Axes:
    rows = measured(run)
    calls = [run.samples["ms"][run.samples["provider"] == row.provider].dropna().to_numpy() for row in rows]
    ax = frame.axes_for(ax, 2.6 * len(rows))
    scale = TimeScale(np.concatenate(calls))
    edges = np.geomspace(scale.low, scale.high, _BINS + 1)
    tails = []
    for y, (row, times) in enumerate(zip(rows, calls, strict=True)):
        counts = np.histogram(scale.position(times), edges)[0]
        heights = np.where(counts, 0.03 + 0.6 * counts / counts.max(), 0)  # a single slow call stays visible
        ax.stairs(y + 0.3 - heights, edges, baseline=y + 0.3, fill=True, color=device_colour(row.ran_on))
        tail = np.quantile(times, 0.95, method="higher")
        for value, marker, name in ((row.median_ms, "^", "median"), (tail, "d", "95th percentile")):
            ax.scatter(scale.position(value), y + 0.39, 26, MUTED, marker=marker, label="" if y else name)
        tails.append((tail / (row.median_ms or math.inf), tail, y))
    frame.label_rows(ax, [row.label for row in rows])
    scale.apply(ax, "time per call")
    frame.legend(ax)
    _, tail, y = max(tails)
    finding = (
        f"{rows[y].label} takes {duration(rows[y].median_ms)} a call, and at most {duration(tail)} "
        f"in 95% of its {count(len(calls[y]), 'call')}."
    )
    return finish(ax, finding, run, "Each row is scaled to its own peak.", scale.caveat)


def plot_run_order(run: Comparison, ax: Axes | None = None) -> Axes:
    rows, samples = measured(run), run.samples.dropna(subset="ms")
    ax = frame.axes_for(ax, max(7, len(rows)))
    times = samples["ms"].to_numpy()
    elapsed = np.cumsum(np.where(np.isfinite(times), times, 0)) / 1000
    scale = TimeScale(times[samples["provider"].isin([row.provider for row in rows])])
    drifts, grouped = [], False
    for row, marker in zip(rows, cycle(_MARKERS)):
        own = np.flatnonzero(samples["provider"] == row.provider)
        groups = np.array_split(own, min(len(own), _MOST_MARKS))
        x = [elapsed[group[len(group) // 2]] for group in groups]
        low, middle, high = np.array([np.quantile(scale.position(times[group]), [0, 0.5, 1]) for group in groups]).T
        colour = device_colour(row.ran_on)
        ax.vlines(x, low, high, colour, alpha=0.3, lw=0.8)
        label = f" {shorten(row.label, 30)}"  # a legend skips labels that start with an underscore
        ax.plot(x, middle, ls="", marker=marker, ms=5.5, mew=1.1, mfc="none", color=colour, label=label)
        grouped |= len(own) > _MOST_MARKS
        third = math.ceil(len(own) / 3)
        early, late = (float(np.median(scale.position(times[part]))) for part in (own[:third], own[-third:]))
        drifts.append((abs(math.log(late / early)), row.label, early, late))
    scale.apply(ax, "time per call", "y")
    ax.set_xlabel("time spent in the calls so far, on all providers (s)")
    ax.grid(axis="y", color=MUTED, alpha=0.25)
    frame.legend(ax)
    _, name, early, late = max(drifts)
    finding = f"{name} takes {duration(early)} a call in the first third of the run, and {duration(late)} in the last."
    grouping = "A mark is the median of consecutive calls, and its line spans them all." if grouped else ""
    return finish(ax, finding, run, grouping, scale.caveat)
