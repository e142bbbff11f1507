"""The chart of what `advise` tried."""

from matplotlib.axes import Axes

from oxinb.advice.result import Advice
from oxinb.advice.rows import CandidateRow, Status
from oxinb.advice.trial import OnDevice
from oxinb.execution.benchmark import LatencyRow
from oxinb.rows import shared_fields
from oxinb.runtime.providers import CPU, DIRECTML
from oxinb.views.charts import frame
from oxinb.views.charts.latency import median_bars
from oxinb.views.palette import FAILED, MUTED, device_colour
from oxinb.wording import count

_MOST_ROWS = 12
_OUTCOME, _NODES, _LONGEST_BAR, _WARNINGS = 0.0, 0.36, 0.36, 0.86  # places across the chart


def plot_candidates(advice: Advice, ax: Axes | None = None) -> Axes:
    stages = (advice.stages or {"": advice}).items()
    named = [(name and f"{name}: ", row) for name, each in stages for row in each._rows]
    drawn = [(stage, row) for stage, row in named if row.median_ms >= 0 or not advice._timed]
    drawn = [each for at, each in enumerate(drawn) if at < _MOST_ROWS or each[1].status is Status.BEST]
    rows, labels = [row for _, row in drawn], [f"{stage}{row.candidate}\n{row.status}" for stage, row in drawn]
    rest = f"The table has {count(len(named) - len(drawn), 'more candidate')}." if len(drawn) < len(named) else ""
    if not advice._timed:
        return frame.finish(
            _scores(ax, rows, labels), advice._sentences()[0], advice, f"Speed was not measured. {rest}"
        )
    times = [LatencyRow(row.candidate, row.runs_on.partition("@")[0], **shared_fields(row, LatencyRow)) for row in rows]
    return frame.finish(median_bars(ax, times, labels), advice._sentences()[0], advice, rest)


def _scores(ax: Axes | None, rows: list[CandidateRow], labels: list[str]) -> Axes:
    """Without times: whether each works, its nodes on the CPU, and its warnings."""
    ax, most = frame.axes_for(ax, 1.2 * len(rows)), max([1, *(row.cpu_nodes for row in rows if row.cpu_nodes > 0)])
    marks = {
        OnDevice.AGREES: ("o", device_colour(DIRECTML)),
        OnDevice.DIFFERS: ("X", FAILED),
        OnDevice.FAILS: ("X", FAILED),
    }
    for y, row in enumerate(rows):
        marker, colour = marks.get(row.outcome, ("_", MUTED))
        ax.scatter(_OUTCOME, y, 60, colour, marker=marker)
        frame.note(ax, "not used" if row.stays_on_cpu else row.outcome, _OUTCOME + 0.01, y)
        length = _LONGEST_BAR * row.cpu_nodes / most if row.cpu_nodes > 0 else 0
        ax.barh(y, length, 0.5, _NODES, color=device_colour(CPU))
        unplaced = "all" if row.stays_on_cpu else "not placed"
        frame.note(ax, f"{row.cpu_nodes:,.0f}" if row.cpu_nodes >= 0 else unplaced, _NODES + length, y)
        frame.note(ax, f"{row.warnings:,.0f}" if row.warnings >= 0 else "", _WARNINGS, y)
    frame.label_rows(ax, labels)
    device = " or ".join(dict.fromkeys(row.device for row in rows))
    ax.set_xticks(
        [_OUTCOME, _NODES, _WARNINGS], [f"on {device}", "nodes on the CPU", "warnings"], ha="left", fontsize=9
    )
    ax.tick_params(axis="x", length=0, labeltop=True, labelbottom=False)
    ax.spines[["left", "bottom"]].set_visible(False)
    ax.grid(visible=False)
    ax.set_xlim(-0.04, 1)
    return ax
