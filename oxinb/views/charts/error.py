"""Charts of numeric error."""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from oxinb.analyses.compare.agreement import ErrorRow
from oxinb.analyses.compare.result import Comparison
from oxinb.graph.values import Array
from oxinb.rows import rows_of
from oxinb.views.charts import frame
from oxinb.views.palette import FAILED, MUTED, device_colour

ERROR_LABEL = "largest error, relative to the value and its tensor's scale"
NOTHING_TESTED = "No output was tested."
_MOST_ROWS = 12


class ErrorScale:
    """A log axis with a place at each end for what a logarithm cannot show: zero, and NaN or Inf."""

    def __init__(self, values: Iterable[float]) -> None:
        ordinary = [value for value in values if 0 < value < math.inf] or [1e-6, 1e-3]
        low = max(math.floor(math.log10(min(ordinary))), -16)
        high = min(max(math.ceil(math.log10(max(ordinary))), low + 2), 16)
        low = min(low, high - 2)
        self._step = math.ceil((high - low) / 7)
        self._powers = range(low, high + self._step, self._step)
        self.zero, self.beyond = 10.0 ** (low - self._step), 10.0 ** (self._powers[-1] + self._step)

    def position(self, values: Iterable[float]) -> Array:
        array = np.array(list(values), float)
        inside = np.clip(array, 10.0 ** self._powers[0], 10.0 ** self._powers[-1])
        return np.where(array == 0, self.zero, np.where(np.isfinite(array), inside, self.beyond))

    def apply(self, ax: Axes, axis: str = "x") -> None:
        margin = 10 ** (self._step / 2)
        ax.set(**{f"{axis}scale": "log", f"{axis}lim": (self.zero / margin, self.beyond * margin)})
        ticks = [self.zero, *(10.0**power for power in self._powers), self.beyond]
        labels = ["exact", *(f"1e{power}" for power in self._powers), "NaN, Inf,\nunequal"]
        target = ax.xaxis if axis == "x" else ax.yaxis
        target.set_ticks(ticks, labels, fontsize=9)
        target.set_ticks([], minor=True)


def plot_error(run: Comparison, ax: Axes | None = None) -> Axes:
    rows, caveat = worst(tested(run))
    return frame.finish(error_dots(ax, rows, NOTHING_TESTED), run._verdict.text, run, f"{one_call(run)} {caveat}")


def one_call(run: Comparison) -> str:
    """The caveat for a chart of `errors` whose title may be about more."""
    return "The chart is of one plain call, and not of the steps." if len(run.steps) else ""


def tested(run: Comparison) -> pd.DataFrame:
    """The errors that have a verdict, each with a label, a colour and its position in `run.errors`."""
    rows = run.errors.assign(position=range(len(run.errors)))[run.errors["passed"].notna()]
    several = rows["provider"].nunique() > 1
    devices = dict(zip(run.latency["provider"], run.latency["ran_on"], strict=True))
    return rows.assign(
        label=[" ".join(row.output.split()) + f"\n{row.provider}" * several for row in rows_of(ErrorRow, rows)],
        colour=[device_colour(devices[provider]) for provider in rows["provider"]],
    )


def worst(rows: pd.DataFrame) -> tuple[pd.DataFrame, str]:
    """As many as a chart can hold, failures first, and a caveat if that is not all."""
    ordered = rows.sort_values(["passed", "error"], ascending=[True, False], kind="stable")
    return ordered[:_MOST_ROWS], f"The worst {_MOST_ROWS} of {len(rows)} outputs." if len(rows) > _MOST_ROWS else ""


def error_dots(ax: Axes | None, rows: pd.DataFrame, why_empty: str) -> Axes:
    ax = frame.axes_for(ax, 1.1 * len(rows) + 1)
    if rows.empty:
        frame.nothing_to_draw(ax, why_empty)
        return ax
    scale = ErrorScale([*rows["error"], *rows["tolerance"]])
    x, y = scale.position(rows["error"]), np.arange(len(rows))
    passed, colours = rows["passed"].to_numpy(bool), rows["colour"].to_numpy()
    ax.hlines(y, scale.zero, x, colors=list(np.where(passed, colours, FAILED)), alpha=0.5)
    ax.scatter(scale.position(rows["tolerance"]), y, 220, marker="|", color=MUTED, label="tolerance")
    if passed.any():
        ax.scatter(x[passed], y[passed], 45, list(colours[passed]), label="within it", zorder=3)
    if not passed.all():
        ax.scatter(x[~passed], y[~passed], 70, FAILED, marker="X", label="beyond it", zorder=3)
    frame.label_rows(ax, list(rows["label"]))
    scale.apply(ax)
    ax.set_xlabel(ERROR_LABEL)
    frame.legend(ax)
    return ax
