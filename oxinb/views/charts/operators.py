"""The heat map of operator against opset. `import oxinb` reaches this file, so matplotlib is loaded late."""

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pandas as pd

from oxinb.backends.catalogue.table import exact_keys
from oxinb.backends.directml import support
from oxinb.backends.directml.facts import facts
from oxinb.backends.directml.kernels import directml_kernels
from oxinb.errors import OxinbError
from oxinb.views.palette import DEVICE_COLOURS
from oxinb.wording import count

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Label, colour of the cell, and the mark that tells it apart without colour.
_STYLES = {
    support.KERNEL: ("DirectML kernel", DEVICE_COLOURS["directml"], ""),
    support.EXPANDED: ("expanded onto DirectML", "#56B4E9", "o"),
    support.PARTLY: ("expanded, partly on the CPU", "#F0E442", "^"),
    support.FALLS_BACK: ("CPU", DEVICE_COLOURS["cpu"], "x"),
}


def plot_opsets(operators: str | Iterable[str] | pd.DataFrame | None = None, ax: "Axes | None" = None) -> "Axes":
    """Where each operator runs at each opset. Without `operators`, those for which that changes.

    `operators` are names, or rows of `oxinb.operators()`, of which those of the default domain are drawn.
    """
    from matplotlib.lines import Line2D

    from oxinb.views.charts.frame import axes_for, finish, label_rows

    states = {key: support.opset_states(key) for key in _keys(operators)}
    ax = axes_for(ax, 1 + len(states) * (0.62 if len(states) > 20 else 1))
    handles = {}
    for state, (label, colour, mark) in _STYLES.items():
        cells = [(x, y) for y, row in enumerate(states.values()) for x, found in row.items() if found == state]
        if not cells:
            continue
        xs, ys = zip(*cells, strict=True)
        bars = ax.barh(ys, 0.92, 0.86, [x - 0.46 for x in xs], color=colour)
        marks: dict[str, Any] = {"marker": mark, "linestyle": "", "color": "black", "markersize": 4}
        ax.plot(xs, ys, **marks)
        handles[label] = (bars[0], Line2D([], [], **marks))
    place: dict[str, Any] = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": 2, "columnspacing": 1}
    ax.legend(list(handles.values()), list(handles), ncols=2, frameon=False, fontsize=8, **place)
    label_rows(ax, list(states))
    ax.grid(False)
    ax.set(xticks=support.OPSETS, xlim=(support.OPSETS[0] - 0.5, support.OPSETS[-1] + 0.5), xlabel="opset")
    ax.tick_params(axis="x", labeltop=True, length=0, labelsize=9)
    origin = f"From the kernel table of ONNX Runtime {directml_kernels().runtime}'s DirectML provider."
    caveat = "Blank: no such operator at that opset. A type or an attribute can still send a node to the CPU."
    return finish(ax, _finding(states), origin, caveat)


def _keys(operators: str | Iterable[str] | pd.DataFrame | None) -> list[str]:
    drawable = [key for key in sorted(facts().categories) if "." not in key]
    if operators is None:
        changing = [key for key in drawable if len(set(support.opset_states(key).values())) > 1]
        return sorted(changing, key=lambda key: min(_losses(support.opset_states(key)), default=0))
    if isinstance(operators, pd.DataFrame) and {"op", "domain"} <= set(operators):
        operators = [op for op in operators.loc[operators["domain"] == "", "op"] if op in drawable]
    keys = []
    for name in operators if isinstance(operators, Iterable) and not isinstance(operators, str) else [operators]:
        found = [key for key in exact_keys(name) if key in drawable] if isinstance(name, str) else []
        if not found:
            raise OxinbError(f"{name!r} is no operator of ONNX's default domain. Look it up with oxinb.operators().")
        keys += found
    if not keys:
        raise OxinbError("There is no operator of ONNX's default domain to draw. Name some, such as ['Conv', 'Relu'].")
    return list(dict.fromkeys(keys))


def _losses(states: dict[int, str]) -> list[int]:
    """The opsets at which an operator stops being wholly on DirectML."""
    whole = (support.KERNEL, support.EXPANDED)
    return [opset for opset, state in states.items() if state not in whole and states.get(opset - 1) in whole]


def _finding(states: dict[str, dict[int, str]]) -> str:
    losses = Counter(opset for row in states.values() for opset in _losses(row))
    if not losses:
        return "No newer opset takes " + ("any of these operators" if len(states) > 1 else "it") + " off DirectML"
    opset, lost = losses.most_common(1)[0]
    which = f"{lost} of these {count(len(states), 'operator')}" if len(states) > 1 else next(iter(states))
    return f"Opset {opset} takes {which} off DirectML"
