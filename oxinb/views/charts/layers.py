"""The chart of error along the graph."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from oxinb.analyses.layers.damage import first_bad
from oxinb.analyses.layers.findings import headline, shown_errors
from oxinb.analyses.layers.result import LayerErrors
from oxinb.analyses.layers.rows import WITH_REFERENCE_VALUES
from oxinb.views.charts import frame
from oxinb.views.charts.error import ErrorScale
from oxinb.views.palette import CATEGORY_COLOURS, FAILED, MUTED, device_colour
from oxinb.wording import shorten


def plot_errors(layers: LayerErrors, ax: Axes | None = None) -> Axes:
    ax = frame.axes_for(ax, 10)
    table = layers.table.assign(x=pd.factorize(layers.table["tensor"])[0] + 1, error=shown_errors(layers.table))
    rows = table[table["error"].notna()]
    if rows.empty:
        frame.nothing_to_draw(ax, layers._sentences()[0])
    else:
        _draw(ax, rows, table["x"].max(), layers._reference, table.loc[first_bad(layers.table).index])
    return frame.finish(ax, headline(layers), layers, shorten(" ".join(layers._absences), 300))


def _draw(ax: Axes, rows: pd.DataFrame, tensors: int, reference: str, first: pd.DataFrame) -> None:
    limits = rows[rows["tolerance"] > 0].drop_duplicates("x")
    scale = ErrorScale([*rows["error"], *rows["isolated_error"], *limits["tolerance"]])
    size = 24 if tensors < 60 else 7
    for index, (provider, own) in enumerate(rows.groupby("provider", sort=False)):
        colour = CATEGORY_COLOURS[1:][(index - 1) % 7] if index else device_colour(own["ran_on"].iloc[0])
        label = reference if own["finding"].iloc[0] in WITH_REFERENCE_VALUES else shorten(str(provider), 24)
        ax.scatter(own["x"], scale.position(own["error"]), size, colour, label=f"{label}, accumulated", zorder=3)
        alone = own[own["isolated_error"].notna()]
        if len(alone):
            y = scale.position(alone["isolated_error"])
            ax.scatter(alone["x"], y, size * 3, colour, marker="+", linewidths=0.7, label=f"{label}, isolated")
    if len(limits):
        ax.step(limits["x"], scale.position(limits["tolerance"]), "--", where="mid", color=MUTED, label="tolerance")
    if len(first):
        label = f"first bad: {shorten(first['name'].iloc[0], 24)}"
        ax.scatter(first["x"], scale.position(first["error"]), 90, FAILED, marker="X", label=label, zorder=4)
    scale.apply(ax, "y")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlim=(0.5 - tensors / 50, tensors * 1.02 + 0.5), xlabel="tensor, in graph order")
    ax.set_ylabel("largest relative error")
    ax.grid(axis="y", color=MUTED, alpha=0.25)
    frame.legend(ax)
