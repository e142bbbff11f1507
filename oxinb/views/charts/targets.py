"""The chart of one model under several targets."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from oxinb.placement.findings import percent
from oxinb.placement.target_comparison import TargetComparison, TargetRow
from oxinb.rows import rows_of
from oxinb.runtime.providers import DIRECTML
from oxinb.views.charts import frame
from oxinb.views.palette import device_colour
from oxinb.wording import count, shorten, size


def plot_targets(comparison: TargetComparison, ax: Axes | None = None) -> Axes:
    table = comparison.table
    ax = frame.axes_for(ax, 2.2 * len(table))
    above, below, colour = table.index - 0.19, table.index + 0.19, device_colour(DIRECTML)
    ax.barh(above, table["arithmetic_share"].fillna(0), 0.36, color=colour, label="estimated arithmetic")
    ax.barh(below, table["node_share"].fillna(0), 0.36, color=colour, alpha=0.4, label="nodes")
    labels = []
    for y, row in enumerate(rows_of(TargetRow, table)):
        share, nodes = row.arithmetic_share, 0 if pd.isna(row.node_share) else row.node_share
        frame.note(ax, "unknown" if pd.isna(share) else percent(share), 0 if pd.isna(share) else share, above[y])
        frame.note(ax, f"{row.taken:,} of {row.nodes:,}", nodes, below[y])
        copies = f"{count(row.crossings, 'copy', 'copies')} ({size(row.bytes)})"
        labels.append(f"{shorten(row.target, 30)} ({row.source})\n{count(row.partitions, 'partition')}, {copies}")
    frame.label_rows(ax, labels)
    ax.set_xlim(0, 1.25)
    ax.set_xticks([0, 0.25, 0.5, 0.75, 1])
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel("share routed to the GPU")
    frame.legend(ax)
    return frame.finish(ax, _finding(table), comparison, " ".join(comparison._caveats))


def _finding(table: pd.DataFrame) -> str:
    if not table["taken"].any():
        return "No target takes any node of this model."
    what, shares = "estimated arithmetic", table["arithmetic_share"]
    if shares.isna().any():
        what, shares = "nodes", table["node_share"].fillna(0)
    taken = " to ".join(dict.fromkeys(map(percent, (shares.min(), shares.max()))))
    copies = " to ".join(f"{each:,}" for each in sorted({table["crossings"].min(), table["crossings"].max()}))
    return f"The GPU gets {taken} of the {what}, for {copies} copies between CPU and GPU memory."
