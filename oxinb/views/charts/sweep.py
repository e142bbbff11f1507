"""Charts of speed and memory against the size of the inputs."""

import itertools
import math

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, NullLocator

from oxinb.analyses.sweep.findings import (
    challenger,
    headline,
    interruption,
    measured,
    memory,
    overtakes_at,
    with_memory,
)
from oxinb.analyses.sweep.result import Sweep
from oxinb.analyses.sweep.rows import SweepRow
from oxinb.results.findings import software_caveat
from oxinb.rows import table_of
from oxinb.views.charts import frame
from oxinb.views.charts.time_scale import TimeScale
from oxinb.views.palette import MUTED, device_colour
from oxinb.wording import listing, shorten

_STYLES = ("o-", "s--", "^-.", "D:")
_MARKERS = "os^D"
_BUDGET_IN_VIEW = 2  # times the highest figure
_MOST_TICKS = 8
_WIDEST_LINEAR = 30


def plot_latency(run: Sweep, ax: Axes | None = None) -> Axes:
    ax = _lines(run, ax, "median_ms", "low_ms", "high_ms")
    if ax.axison:
        TimeScale(measured(run)[["low_ms", "high_ms"]].to_numpy(float)).apply(ax, "median call", "y")
    return _finish(ax, run)


def plot_throughput(run: Sweep, ax: Axes | None = None) -> Axes:
    ax = _lines(run, ax, "throughput", "throughput_low", "throughput_high")
    rates = measured(run)["throughput"]
    far_apart = rates.max() > _WIDEST_LINEAR * rates.min()
    ax.set(**{"yscale": "log"} if far_apart else {"ylim": (0, None)})
    ax.yaxis.set_major_formatter(EngFormatter(sep=""))
    unit = "input elements" if run._by_shape else f"items ({shorten(' x '.join(run._points.columns), 24)})"
    ax.set_ylabel(f"{unit} per second{' (log scale)' if far_apart else ''}", **frame.as_text())
    return _finish(ax, run)


def plot_memory(run: Sweep, ax: Axes | None = None) -> Axes:
    ax, drawn = frame.axes_for(ax, 9), with_memory(run)
    if not drawn:
        frame.nothing_to_draw(ax, "Memory was not measured.")
        return frame.finish(ax, "No figures for memory.", run)
    places = _size_axis(ax, run)
    for marker, (provider, rows) in zip(itertools.cycle(_MARKERS), drawn.items()):
        own = table_of(SweepRow, rows).set_index("point").reindex(list(places))
        colour = device_colour(rows[0].ran_on or "")
        for where, line in (("GPU", "-"), ("host", ":")):
            if (amounts := own[f"{where.lower()}_mb"]).notna().any():
                label = f"{shorten(provider, 30)}: {where}"
                ax.plot(list(places.values()), amounts, marker + line, color=colour, ms=4, label=label)
    for budget in {min(row.gpu_budget_mb for row in rows) for rows in drawn.values()}:
        if budget < _BUDGET_IN_VIEW * ax.get_ylim()[1]:
            ax.axhline(budget, color=MUTED, linestyle="--", label="the adapter's budget")
    ax.set(ylim=(0, None), ylabel="peak memory (MB)")
    ax.grid(axis="y", color=MUTED, alpha=0.25)
    frame.legend(ax)
    note = f"Each point is a fresh session. {_not_drawn(run)}".strip()
    return frame.finish(ax, f"{interruption(run)} {memory(run)}".strip(), run, note)


def _lines(run: Sweep, ax: Axes | None, middle: str, low: str, high: str) -> Axes:
    ax, drawn = frame.axes_for(ax, 9), measured(run)
    if drawn.empty:
        frame.nothing_to_draw(ax, shorten(run.table["cause"].iloc[0], 400))
        return ax
    places = _size_axis(ax, run)
    for style, (provider, own) in zip(itertools.cycle(_STYLES), drawn.groupby("provider", sort=False)):
        rows = own.set_index("point").reindex(list(places))  # a missing point breaks the line
        spans = np.abs([rows[middle] - rows[low], rows[high] - rows[middle]])
        colour, label = device_colour(own["ran_on"].iloc[0]), shorten(str(provider), 30)
        ax.errorbar(list(places.values()), rows[middle], spans, fmt=style, color=colour, capsize=3, ms=4, label=label)
    if (point := overtakes_at(run)) and point != drawn["point"].iloc[0]:
        ax.axvline(places[point], color=MUTED, linestyle=":", label=f"{challenger(run)} overtakes")
    ax.grid(axis="y", color=MUTED, alpha=0.25)
    frame.legend(ax)
    return ax


def _size_axis(ax: Axes, run: Sweep) -> dict[str, float]:
    """Where each point goes: by size on a log scale, or evenly where two points have the same size."""
    sizes = dict(zip(run.table["point"], run.table["size"], strict=True))
    to_scale = len(set(sizes.values())) == len(sizes)
    places = {point: math.log2(sizes[point]) if to_scale else index for index, point in enumerate(sizes)}
    gap = (max(places.values()) - min(places.values())) / (_MOST_TICKS * 1.5)
    ticks: dict[float, str] = {}
    for (_, place), values in zip(places.items(), run._points.to_numpy(), strict=False):
        if not ticks or place - max(ticks) >= gap:
            ticks[place] = "\n".join("x".join(map(str, np.atleast_1d(value))) for value in values)
    ax.set_xticks(list(ticks), list(ticks.values()), fontsize=9)
    if run._by_shape:
        for text in ax.get_xticklabels():
            text.set(rotation=25, ha="right", rotation_mode="anchor")
    ax.xaxis.set_minor_locator(NullLocator())
    ax.set_xlim(min(places.values()) - (gap / 2 or 1), max(places.values()) + (gap / 2 or 1))
    ax.set_xlabel(shorten(", ".join(run._points.columns), 60) + (" (log scale)" if to_scale else ""), **frame.as_text())
    return places


def _not_drawn(run: Sweep) -> str:
    absent = run.table.drop(measured(run).index).groupby("provider", sort=False)["point"]
    missing = "; ".join(f"'{provider}' at {listing(points, most=3)}" for provider, points in absent)
    return f"Not drawn, having failed or fallen back to the CPU: {missing}." if missing else ""


def _finish(ax: Axes, run: Sweep) -> Axes:
    notes = ("Bars are 95% intervals." if ax.axison else "", _not_drawn(run), software_caveat(run.provenance).text)
    return frame.finish(ax, f"{interruption(run)} {headline(run)}".strip(), run, " ".join(filter(None, notes)))
