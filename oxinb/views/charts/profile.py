"""Charts of where a run spends its time."""

import pandas as pd
from matplotlib.axes import Axes

from oxinb.analyses.profile.result import NodeTime, Part, PartTime, Profile
from oxinb.rows import rows_of
from oxinb.runtime.providers import CPU, DIRECTML
from oxinb.views.charts import frame
from oxinb.views.palette import device_colour
from oxinb.wording import count, duration

_MOST_ROWS = 12
_PALE = 0.45


def plot_nodes(run: Profile, ax: Axes | None = None) -> Axes:
    rows = rows_of(NodeTime, run.table[:_MOST_ROWS])
    labels = [row.name if row.op in row.name else f"{row.name} ({row.op})" for row in rows]
    return _bars(run, ax, run.table, labels, run._slowest_node(), "node")


def plot_operators(run: Profile, ax: Axes | None = None) -> Axes:
    return _bars(run, ax, run.operators, list(run.operators["op"][:_MOST_ROWS]), run._slowest_operator(), "operator")


def plot_parts(run: Profile, ax: Axes | None = None) -> Axes:
    rows = rows_of(PartTime, run.parts)
    ax = frame.axes_for(ax, len(rows))
    if not rows:
        frame.nothing_to_draw(ax, "Only a call on DirectML is split into parts.")
        return frame.finish(ax, run._absence() or run._slowest_node(), run)
    for y, row in enumerate(rows):
        colour = device_colour(CPU if row.part is Part.CPU else DIRECTML)
        ax.barh(y, row.ms, 0.7, color=colour, alpha=1 if row.part in (Part.GPU, Part.CPU) else _PALE)
        frame.note(ax, f"{duration(row.ms)}, {row.ms / (run.parts['ms'].sum() or 1):.0%}", row.ms, y)
    frame.label_rows(ax, [row.part for row in rows])
    ax.set_xlim(0, 1.4 * run.parts["ms"].max() or 1)
    ax.set_xlabel("time per call (ms)")
    whole = (
        f"Shares are of the parts. Measured apart from the call, they add up to {run.parts['share'].sum():.0%} of it."
    )
    return frame.finish(ax, run._largest_part(), run, " ".join([whole, *run._caveats()]))


def _bars(run: Profile, ax: Axes | None, table: pd.DataFrame, labels: list[str], finding: str, noun: str) -> Axes:
    shown, rest = table[:_MOST_ROWS], table[_MOST_ROWS:]
    ax = frame.axes_for(ax, len(shown))
    if shown.empty:
        frame.nothing_to_draw(ax, "No kernel ran.")
    else:
        work = shown["gpu_ms"].fillna(0)
        if work.any():
            ax.barh(shown.index, work, 0.7, color=device_colour(DIRECTML), label=f"{DIRECTML}: GPU work")
        for (device, measures), rows in shown.groupby(["device", "measures"]):
            colour = device_colour(str(device)), _PALE if work.any() and device != CPU else 1
            label, hatch = f"{device}: {measures}", "//" if measures == "copy time" else None
            ax.barh(rows.index, rows["ms"], 0.7, work[rows.index], color=colour, label=label, hatch=hatch)
        for y, (ms, share) in enumerate(zip(shown["ms"] + work, shown["share"], strict=True)):
            frame.note(ax, f"{duration(ms)}, {share:.0%}", ms, y)
        frame.label_rows(ax, labels)
        ax.set_xlim(0, 1.4 * (shown["ms"] + work).max() or 1)
        ax.set_xlabel(f"{run._measure} per run (ms)")
        if shown["device"].nunique() > 1 or work.any():
            frame.legend(ax)
    omitted = f"Not drawn: {count(len(rest), f'more {noun}')}, with {rest['share'].sum():.0%} of the time."
    caveats = [omitted, *run._caveats()] if len(rest) else run._caveats()
    return frame.finish(ax, f"{run._absence()} {finding}".strip(), run, " ".join(caveats))
