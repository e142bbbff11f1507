"""The chart of what each candidate of `advise` costs in time, in memory and in error."""

import math
from itertools import cycle, product

import numpy as np
from matplotlib.axes import Axes

from oxinb.advice.result import Advice
from oxinb.advice.rows import CandidateRow, Status
from oxinb.views.charts import frame
from oxinb.views.palette import CATEGORY_COLOURS, MUTED, device_colour
from oxinb.wording import shorten

_MOST_POINTS = 14
_WIDE_RANGE = 20  # from this ratio of the slowest to the fastest, time is on a log scale


def plot_tradeoff(advice: Advice, ax: Axes | None = None) -> Axes:
    named = [
        (f"{stage and stage + ': '}{row.candidate}", row, _error(row, each._metric))
        for stage, each in (advice.stages or {"": advice}).items()
        for row in each._rows
        if row.file_mb > 0
    ]
    if not named:
        frame.nothing_to_draw(ax := frame.axes_for(ax, 0), "This advice was saved before oxinb recorded sizes.")
        return frame.finish(ax, advice._sentences()[0], advice)
    if timed := [each for each in named if each[1].median_ms > 0 and not each[1].stays_on_cpu]:
        ax = _points(ax, timed, [row.median_ms for _, row, _ in named if row.stays_on_cpu and row.median_ms > 0])
        left_out = len(timed) > _MOST_POINTS or any(row.status is Status.REJECTED for _, row, _ in named)
        return frame.finish(
            ax, advice._sentences()[0], advice, "The table has the other candidates." if left_out else ""
        )
    ax = _bars(ax, [each for each in named if not each[1].stays_on_cpu])
    return frame.finish(ax, advice._sentences()[0], advice, "No GPU was measured, so this shows the files' sizes.")


def _error(row: CandidateRow, metric: str) -> str:
    if not math.isnan(row.score):
        return f"{metric or 'similarity'} {row.score:.4g}"
    error = np.fmax.reduce([row.cpu_error, row.directml_error, row.plugin_error])
    return "no error measured" if math.isnan(error) else f"error {error:.2g}"


def _points(ax: Axes | None, named: list[tuple[str, CandidateRow, str]], cpu_ms: list[float]) -> Axes:
    """The original, the best, and then the fastest and the smallest in turn."""
    on_gpu = any(row.gpu_mb > 0 for _, row, _ in named)
    points = [(mb, row, name, error) for name, row, error in named if (mb := row.gpu_mb if on_gpu else row.file_mb) > 0]
    places = np.argsort(np.argsort([(mb, row.median_ms) for mb, row, *_ in points], axis=0), axis=0).min(axis=1)
    order = sorted(range(len(points)), key=lambda at: (at > 0, points[at][1].status is not Status.BEST, places[at]))
    shown = [points[at] for at in order[:_MOST_POINTS]]
    ax = frame.axes_for(ax, max(1.4 * len(shown), 8))
    for (mb, row, name, error), (marker, colour) in zip(shown, cycle(product("os", CATEGORY_COLOURS)), strict=False):
        is_best, is_usable = row.status is Status.BEST, row.status in (Status.BEST, Status.VERIFIED)
        label = f"{shorten(name, 44)}\n{row.status}, {error}"
        shape, points_wide, fill = "*" if is_best else marker, 15 if is_best else 8, colour if is_usable else "none"
        ax.plot(mb, row.median_ms, shape, color=colour, label=label, markersize=points_wide, markerfacecolor=fill)
    for ms in cpu_ms[:1]:
        ax.axhline(ms, color=device_colour("cpu"), linestyle="--", linewidth=1, label="the CPU")
    times = [row.median_ms for _, row, *_ in shown] + cpu_ms[:1]
    if max(times) > _WIDE_RANGE * min(times):
        ax.set_yscale("log")
    else:
        ax.set_ylim(0, 1.1 * max(times))
    ax.set_xlim(0, 1.1 * max(mb for mb, *_ in shown))
    ax.set(xlabel="peak GPU memory (MB)" if on_gpu else "size of the file (MB)", ylabel="median call (ms)")
    ax.grid(color=MUTED, alpha=0.25)
    frame.legend(ax)
    return ax


def _bars(ax: Axes | None, named: list[tuple[str, CandidateRow, str]]) -> Axes:
    ax = frame.axes_for(ax, 1.5 * len(named))
    for y, (_, row, error) in enumerate(named):
        is_usable = row.status in (Status.BEST, Status.VERIFIED)
        ax.barh(y, row.file_mb, 0.6, color=device_colour(row.runs_on.partition("@")[0]) if is_usable else MUTED)
        frame.note(ax, f"{row.file_mb:.3g} MB; {error}", row.file_mb, y)
    frame.label_rows(ax, [f"{name}\n{row.status}" for name, row, _ in named])
    ax.set_xlim(0, 1.6 * max(row.file_mb for _, row, _ in named))
    ax.set_xlabel("size of the file (MB)")
    return ax
