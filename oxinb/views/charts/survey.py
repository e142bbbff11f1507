"""Charts of a survey: every operator at a glance, and the speed-up against size."""

import itertools
import math

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, FuncFormatter, NullLocator

from oxinb.analyses.survey import findings
from oxinb.analyses.survey.result import Survey
from oxinb.analyses.survey.rows import Verdict
from oxinb.runtime.providers import CPU, DIRECTML
from oxinb.views.charts import frame
from oxinb.views.palette import CATEGORY_COLOURS, FAILED, MUTED, device_colour

# Worst first: a cell shows the worst of its sizes. Shapes differ too, for readers who cannot tell the colours.
_MARKS = {
    Verdict.CRASHES: ("crashes or hangs", "*", FAILED),
    Verdict.FAILS: ("fails", "X", FAILED),
    Verdict.DIFFERS: ("DirectML differs", "^", FAILED),
    Verdict.UNCHECKED: ("DirectML, unchecked", "D", CATEGORY_COLOURS[3]),
    Verdict.AGREES: ("DirectML agrees", "s", device_colour(DIRECTML)),
    Verdict.NOT_RUN: ("DirectML, predicted", "p", CATEGORY_COLOURS[3]),
    Verdict.ON_CPU: ("left to the CPU", "o", device_colour(CPU)),
    Verdict.SPLIT: ("partly on the CPU", "P", device_colour(CPU)),
    Verdict.NO_KERNEL: ("run by neither", "x", MUTED),
    Verdict.SKIPPED: ("skipped", "_", MUTED),
}
_ROWS_IN_A_PANEL, _MOST_PANELS = 30, 3
_NAME_WIDTH = 10  # in cells
_NAMED_LINES = 8


def plot_overview(run: Survey, ax: Axes | None = None) -> Axes:
    table = run.table.assign(rank=run.table["verdict"].map(list(_MARKS).index), column=_columns(run.table))
    operators, columns = list(table["op"].unique()), list(table["column"].unique())
    panels = min(math.ceil(len(operators) / _ROWS_IN_A_PANEL), _MOST_PANELS)
    height, width = math.ceil(len(operators) / panels), _NAME_WIDTH + len(columns)
    ax = frame.axes_for(ax, 0.62 * height + 3)
    if isinstance(ax.figure, Figure) and ax.figure.get_label() == frame.OWN_FIGURE:
        ax.figure.set_figwidth(max(ax.figure.get_figwidth(), 2 + 0.18 * panels * width))
    places = {op: (index // height * width, index % height) for index, op in enumerate(operators)}
    for op, (x, y) in places.items():
        ax.text(x - 0.8, y, op, ha="right", va="center", fontsize=8, **frame.as_text())
    worst = table.sort_values("rank").drop_duplicates(["op", "column"])
    for verdict, cells in worst.groupby("verdict", sort=False):
        label, marker, colour = _MARKS[Verdict(str(verdict))]
        xs = [places[op][0] + columns.index(column) for op, column in zip(cells["op"], cells["column"], strict=True)]
        ax.scatter(xs, [places[op][1] for op in cells["op"]], 48, colour, marker=marker, label=label)
    ticks = [panel * width + index for panel in range(panels) for index in range(len(columns))]
    ax.set_xticks(ticks, columns * panels, rotation=90, fontsize=8, **frame.as_text())
    ax.tick_params(length=0, labeltop=True, labelbottom=False)
    ax.set(yticks=[], xlim=(-_NAME_WIDTH, ticks[-1] + 1), ylim=(height, -0.8))
    ax.spines[:].set_visible(False)
    frame.legend(ax)
    several = "Each mark is the worst of its sizes." if table["size"].nunique() > 1 else ""
    return frame.finish(ax, findings.headline(run), run, several)


def plot_speedup(run: Survey, ax: Axes | None = None) -> Axes:
    ax, timed = frame.axes_for(ax, 13), run.table[run.table["speedup"].notna()]
    if timed.empty:
        frame.nothing_to_draw(ax, findings.headline(run))
        return frame.finish(ax, findings.speed(run), run)
    timed = timed.assign(column=_columns(timed))
    lines = [own for _, own in timed.groupby(findings.SERIES)]
    lines.sort(key=lambda own: -own["speedup"].iloc[-1])
    named = lines if len(lines) <= _NAMED_LINES else [*lines[: _NAMED_LINES - 2], *lines[-2:]]
    for own in lines[_NAMED_LINES - 2 : -2] if len(lines) > _NAMED_LINES else ():
        ax.plot(own["size"], own["speedup"], ".-", color=MUTED, alpha=0.2, lw=0.6, ms=2)
    for own, colour in zip(named, itertools.cycle(CATEGORY_COLOURS)):
        spans = [(own["speedup"] - own["speedup_low"]).abs(), (own["speedup_high"] - own["speedup"]).abs()]
        label = f"{own['op'].iloc[0]}, {own['column'].iloc[0]}"
        ax.errorbar(own["size"], own["speedup"], spans, fmt="o-", color=colour, ms=3, capsize=2, label=label)
    if len(lines) > len(named):
        middle = timed.groupby("size")["speedup"].median()
        ax.plot(middle.index, middle, "s-", color=device_colour(DIRECTML), lw=2.5, label="median of all", zorder=3)
    ax.axhline(1, color=device_colour(CPU), linestyle="--", label="as fast as the CPU")
    ax.set(
        xscale="log", yscale="log", xlabel="input elements (log scale)", ylabel="times as fast as the CPU (log scale)"
    )
    ax.set_xticks(sorted(timed["size"].unique()))
    ax.xaxis.set(major_formatter=EngFormatter(places=0, sep=""), minor_locator=NullLocator())
    ax.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    frame.legend(ax)
    cut = "The survey was interrupted, so some lines stop early. " if run.interrupted else ""
    which = "The fastest and slowest are named; the rest are grey. " if len(lines) > len(named) else ""
    return frame.finish(
        ax, findings.speed(run), run, " ".join([f"{cut}{which}Bars are 95% intervals.", *findings.caveats(run)])
    )


def _columns(table: pd.DataFrame) -> "pd.Series[str]":
    return table["type"] + ", opset " + table["opset"].astype(str) if table["opset"].nunique() > 1 else table["type"]
