"""Charts of where nodes run."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from oxinb.placement.result import Placement
from oxinb.runtime.providers import CPU, DIRECTML
from oxinb.views.charts import frame
from oxinb.views.palette import device_colour

_MOST_ROWS = 40


def plot_operators(placement: Placement, ax: Axes | None = None) -> Axes:
    nodes = placement.nodes[placement.nodes["device"].isin([DIRECTML, CPU])]
    table = pd.crosstab(nodes["op"], nodes["device"]).reindex(columns=[DIRECTML, CPU], fill_value=0)
    table = table.sort_values([CPU, DIRECTML], ascending=False)
    if len(table) > _MOST_ROWS:
        rest = table[_MOST_ROWS - 1 :]
        table = pd.concat([table[: _MOST_ROWS - 1], rest.sum().to_frame(f"{len(rest)} other operators").T])
    ax = frame.axes_for(ax, len(table))
    if table.empty:
        frame.nothing_to_draw(ax, "Every node is folded away before placement.")
    else:
        rows = range(len(table))
        ax.barh(rows, table[CPU], 0.7, color=device_colour(CPU), hatch="///", edgecolor="white", lw=0, label="CPU")
        ax.barh(rows, table[DIRECTML], 0.7, table[CPU], color=device_colour(DIRECTML), label="DirectML")
        for y, (on_directml, on_cpu) in enumerate(table.to_numpy()):
            text = f"{on_cpu} of {on_cpu + on_directml} on the CPU" if on_cpu else str(on_directml)
            frame.note(ax, text, on_directml + on_cpu, y)
        frame.label_rows(ax, list(table.index))
        ax.set_xlim(0, 1.35 * table.sum(axis=1).max())
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set_xlabel("nodes")
        frame.legend(ax)
    return frame.finish(ax, placement._findings()[0], placement)
