"""Charts of how long calls take."""

from collections.abc import Mapping
from typing import Any

from matplotlib.axes import Axes

from oxinb.measure.comparison import Comparison
from oxinb.measure.comparison_findings import SOFTWARE_CAVEAT, measured, shown_label, speed, untested
from oxinb.views.charts import frame
from oxinb.views.palette import MUTED, device_colour
from oxinb.wording import duration


def plot_latency(run: Comparison, ax: Axes | None = None) -> Axes:
    rows = measured(run).to_dict("records")
    ax = frame.axes_for(ax, 2 * len(rows))
    for y, row in enumerate(rows):
        ax.barh(y, row["median_ms"], 0.6, color=device_colour(row["ran_on"]))
        ax.plot([row["low_ms"], row["high_ms"]], [y, y], "|-", color=MUTED)
        frame.note(ax, duration(row["median_ms"]), row["high_ms"], y)
    frame.label_rows(ax, [_row_label(row) for row in rows])
    ax.set_xlim(0, 1.18 * max(row["high_ms"] for row in rows))
    ax.set_xlabel("median time per call, with its 95% interval (ms)")
    return _finish(ax, untested(run) + speed(run), run)


def _row_label(row: Mapping[Any, Any]) -> str:
    return f"{shown_label(row)}\n{row['adapter']}".strip()


def _finish(ax: Axes, finding: str, run: Comparison) -> Axes:
    return frame.finish(ax, finding, run, SOFTWARE_CAVEAT if run.provenance.software_adapter else "")
