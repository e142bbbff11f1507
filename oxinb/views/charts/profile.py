"""Charts of where a run spends its time."""

import pandas as pd
from matplotlib.axes import Axes

from oxinb.analyses.profile.result import NodeTime, Profile
from oxinb.rows import rows_of
from oxinb.views.charts import frame
from oxinb.views.palette import device_colour
from oxinb.wording import count, duration

_MOST_ROWS = 15


def plot_nodes(run: Profile, ax: Axes | None = None) -> Axes:
    rows = rows_of(NodeTime, run.table[:_MOST_ROWS])
    labels = [row.name if row.op in row.name else f"{row.name} ({row.op})" for row in rows]
    return _bars(run, ax, run.table, labels, run._slowest_node(), "node")


def plot_operators(run: Profile, ax: Axes | None = None) -> Axes:
    return _bars(run, ax, run.operators, list(run.operators["op"][:_MOST_ROWS]), run._slowest_operator(), "operator")


def _bars(run: Profile, ax: Axes | None, table: pd.DataFrame, labels: list[str], finding: str, noun: str) -> Axes:
    shown, rest = table[:_MOST_ROWS], table[_MOST_ROWS:]
    ax = frame.axes_for(ax, len(shown))
    if shown.empty:
        frame.nothing_to_draw(ax, "No kernel ran.")
    else:
        for (device, measures), rows in shown.groupby(["device", "measures"]):
            ax.barh(rows.index, rows["ms"], 0.7, color=device_colour(str(device)), label=f"{device}: {measures}")
        for y, (ms, share) in enumerate(zip(shown["ms"], shown["share"], strict=True)):
            frame.note(ax, f"{duration(ms)}, {share:.0%}", ms, y)
        frame.label_rows(ax, labels)
        ax.set_xlim(0, 1.4 * shown["ms"].max() or 1)
        ax.set_xlabel(f"{run._measure} per run (ms)")
        if shown["device"].nunique() > 1:
            frame.legend(ax)
    omitted = f"Not drawn: {count(len(rest), f'more {noun}')}, with {rest['share'].sum():.0%} of the time."
    caveats = [omitted] * bool(len(rest)) + run._caveats()
    return frame.finish(ax, f"{run._absence()} {finding}".strip(), run, " ".join(caveats))
