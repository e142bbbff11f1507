"""Charts of how long calls take."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes

from oxinb.analyses.compare.findings import measured, speed
from oxinb.analyses.compare.result import Comparison
from oxinb.analyses.compare.verdict import untested
from oxinb.execution.benchmark import LatencyRow
from oxinb.results.findings import software_caveat
from oxinb.views.charts import frame
from oxinb.views.charts.time_scale import TimeScale
from oxinb.views.palette import MUTED, device_colour
from oxinb.wording import duration, quoted

_STAGES = {"create_ms": ("creation", "s"), "first_ms": ("first run", "^"), "median_ms": ("steady state", "o")}


def plot_latency(run: Comparison, ax: Axes | None = None) -> Axes:
    rows = measured(run)
    ax = median_bars(ax, rows, [f"{row.label}\n{row.adapter}".strip() for row in rows])
    return finish(ax, speed(run), run)


def median_bars(ax: Axes | None, rows: Sequence[LatencyRow], labels: Sequence[str]) -> Axes:
    ax = frame.axes_for(ax, min(2 * len(rows), len(rows) + 3))
    for y, row in enumerate(rows):
        ax.barh(y, row.median_ms, 0.6, color=device_colour(row.ran_on))
        ax.plot([row.low_ms, row.high_ms], [y, y], "|-", color=MUTED)
        frame.note(ax, duration(row.median_ms), row.high_ms, y)
    frame.label_rows(ax, labels)
    ax.set_xlim(0, 1.18 * max(row.high_ms for row in rows) or 1)
    ax.set_xlabel("median time per call, with its 95% interval (ms)")
    return ax


def plot_startup(run: Comparison, ax: Axes | None = None) -> Axes:
    rows = measured(run)
    ax = frame.axes_for(ax, 2.8 * len(rows))
    scale = TimeScale(np.array([getattr(row, column) for row in rows for column in _STAGES]))
    for y, row in enumerate(rows):
        colour = device_colour(row.ran_on)
        for offset, (column, (stage, marker)) in zip((-0.26, 0, 0.26), _STAGES.items(), strict=True):
            x = float(scale.position(getattr(row, column)))
            ax.hlines(y + offset, scale.low, x, colour, alpha=0.5)
            ax.scatter(x, y + offset, 36, colour, marker=marker, zorder=3)
            frame.note(ax, f"{stage} {duration(getattr(row, column))}", x, y + offset)
    frame.label_rows(ax, [row.label for row in rows])
    scale.apply(ax, "time", room=0.4)
    slowest = max(rows, key=lambda row: row.create_ms + row.first_ms)
    finding = (
        f"{slowest.label} needs {duration(slowest.create_ms + slowest.first_ms)} for its first result, "
        f"and then {duration(slowest.median_ms)} a call."
    )
    return finish(ax, finding, run, scale.caveat)


def finish(ax: Axes, finding: str, run: Comparison, *caveats: str) -> Axes:
    """Title a chart of times, which must not hide that the outputs are wrong or untested."""
    opening = untested(run) if run.passed is None else ""
    title = (opening or run._verdict.opening + untested(run)) + finding
    return frame.finish(ax, title, run, " ".join(filter(None, (*caveats, timing_caveats(run)))))


def timing_caveats(run: Comparison) -> str:
    absent = [row.provider for row in run._latencies if row.provider not in {each.provider for each in measured(run)}]
    left_out = f"Not drawn, having failed or fallen back to the CPU: {quoted(absent)}." if absent else ""
    return f"{left_out} {software_caveat(run.provenance).text}".strip()
