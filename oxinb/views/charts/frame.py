"""What all charts share: the figure, the finding as title, the provenance as footer, and users' text as text."""

import logging
import math
import textwrap
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

from oxinb.lazy_views import view
from oxinb.results.result import Result
from oxinb.views.palette import MUTED
from oxinb.wording import printable, shorten

OWN_FIGURE = "oxinb chart"  # the label of a figure that a chart may resize
_WIDTH_INCHES = 8.0
_LABEL_LETTERS, _LEGEND_LETTERS = 32, 84  # of a row's name, and of a line of the legend
_WIDE_FONTS = ("Microsoft YaHei", "PingFang SC", "Noto Sans CJK SC", "Noto Sans CJK JP", "WenQuanYi Zen Hei")


@cache
def as_text() -> dict[str, Any]:
    """Properties for any text that may hold a user's name: no maths markup, and Chinese glyphs if installed."""
    installed = {font.name for font in font_manager.fontManager.ttflist}
    logging.getLogger(font_manager.__name__).addFilter(_worth_logging)
    return {
        "parse_math": False,
        "usetex": False,
        "fontfamily": ["DejaVu Sans", *(f for f in _WIDE_FONTS if f in installed), "sans-serif"],
    }


def _worth_logging(record: logging.LogRecord) -> bool:
    """Not that a spare font lacks the normal weight, which would be printed under every chart."""
    message = record.getMessage()
    return not ("font weight" in message and any(font in message for font in _WIDE_FONTS))


def axes_for(ax: Axes | None, rows: float) -> Axes:
    """The caller's axes, or those of a new figure whose height grows with its rows."""
    if ax is None:
        from matplotlib import pyplot

        figure, ax = pyplot.subplots(layout="constrained")
        figure.set_label(OWN_FIGURE)
        vars(figure)["_repr_svg_"] = partial(view("theme.figure_image"), figure)  # JupyterLab prefers it to the PNG
    if isinstance(ax.figure, Figure) and ax.figure.get_label() == OWN_FIGURE:
        ax.figure.set_size_inches(_WIDTH_INCHES, 2.0 + 0.27 * rows)
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def label_rows(ax: Axes, labels: Sequence[str]) -> None:
    """Name rows 0, 1, 2... from the top down. A label's second line, such as a run's name, is wrapped and not cut."""
    rows = [
        [shorten(first, _LABEL_LETTERS), *textwrap.wrap(shorten(rest, 5 * _LABEL_LETTERS), _LABEL_LETTERS)]
        for first, _, rest in (label.partition("\n") for label in labels)
    ]
    ax.set_yticks(range(len(rows)), ["\n".join(lines) for lines in rows], fontsize=9, **as_text())
    if (tallest := max(map(len, rows), default=0)) > 2:
        _make_taller(ax, 0.17 * (tallest - 2) * len(rows))
    ax.set_ylim(max(len(rows), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x", color=MUTED, alpha=0.25)


def note(ax: Axes, text: str, x: float, y: float, **options: Any) -> None:
    """A few words to the right of a point."""
    ax.annotate(text, (x, y), (6, 0), textcoords="offset points", va="center", fontsize=9, **as_text(), **options)


def legend(ax: Axes) -> None:
    """Above the plot, where it covers nothing and takes none of its width."""
    if labels := ax.get_legend_handles_labels()[1]:
        lengths = [max(map(len, label.split("\n"))) + 6 for label in labels]
        columns = len(labels) if sum(lengths) <= _LEGEND_LETTERS else max(_LEGEND_LETTERS // max(lengths), 1)
        place: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1, 1), "borderaxespad": 0.1}
        drawn = ax.legend(ncols=columns, frameon=False, fontsize=9, columnspacing=1.2, handletextpad=0.4, **place)
        for text in drawn.get_texts():
            text.set(**as_text())
        _make_taller(ax, 0.22 * math.ceil(len(labels) / columns))


def _make_taller(ax: Axes, inches: float) -> None:
    """Make room for text, unless the figure is the caller's."""
    if isinstance(ax.figure, Figure) and ax.figure.get_label() == OWN_FIGURE:
        ax.figure.set_figheight(ax.figure.get_figheight() + inches)


def finish(ax: Axes, finding: str, result: Result | str, caveat: str = "") -> Axes:
    """Put the finding above the chart and the provenance below it, so that neither is lost in an export."""
    figure = ax.figure
    origin = result if isinstance(result, str) else result._origin()
    alone = len(figure.axes) == 1
    inches = figure.bbox.width / figure.dpi / (1 if alone else 1.3 * len({a.bbox.x0 for a in figure.axes}))
    title = textwrap.fill(finding, max(30, int(inches * 10.5)), break_on_hyphens=False)
    lines = [line for each in (caveat, *origin.split("\n")) for line in textwrap.wrap(each, max(40, int(inches * 16)))]
    _make_taller(ax, 0.12 * max(len(lines) - 3, 0) + 0.2 * title.count("\n"))
    if alone:
        figure.suptitle(title, x=0.01, ha="left", fontsize=11, **as_text())
        figure.supxlabel("\n".join(lines), x=0.01, ha="left", fontsize=7, color=MUTED, **as_text())
    else:
        above = drawn.get_window_extent().height * 72 / figure.dpi if (drawn := ax.get_legend()) else 0
        ax.set_title(title, loc="left", fontsize=10, pad=6 + above, **as_text())
        below: dict[str, Any] = {
            "xycoords": (ax.transAxes, ax.xaxis.label if ax.axison else ax),
            "textcoords": "offset points",
            "va": "top",
        }
        ax.annotate("\n".join(lines), (0, 0), (0, -6), fontsize=7, color=MUTED, **below, **as_text())
    for text in figure.findobj(Text):
        text.set_text(printable(text.get_text()))
    return ax


def nothing_to_draw(ax: Axes, why: str) -> None:
    ax.set_axis_off()
    ax.text(
        0.5,
        0.5,
        textwrap.fill(why, 90),
        ha="center",
        va="center",
        transform=ax.transAxes,
        color=MUTED,
        **as_text(),
    )
