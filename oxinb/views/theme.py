"""Charts as SVG that follows a light theme or a dark one."""

import re

import matplotlib
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

from oxinb.results.result import Result
from oxinb.views.export import chart_bytes, figure_bytes

# An image follows the page's `color-scheme`. It has its own ground, for a browser that does not pass that on.
_SCHEMES = (
    "<style>svg{color:#1a1a1a;background:#fff;fill:currentColor;stroke-linejoin:round}"
    "@media (prefers-color-scheme:dark){svg{color:#eee;background:#111}}</style>"
)


def inline_chart(result: Result, name: str) -> str:
    """Its text and axes take the colour of the page that holds it."""
    return _in_the_pages_ink(chart_bytes(result, name, "svg", transparent=True))


def chart_image(result: Result, name: str) -> bytes:
    """For an `img` element."""
    return _as_image(inline_chart(result, name)).encode("utf-8")


def figure_image(figure: Figure) -> str:
    """For a notebook's cell."""
    return _as_image(_in_the_pages_ink(figure_bytes(figure, "svg", transparent=True)))


def _in_the_pages_ink(data: bytes) -> str:
    svg = data.decode("utf-8")
    svg = re.sub(r"<(metadata|style)\b.*?</\1>", "", svg[svg.index("<svg") :], flags=re.DOTALL)
    ink = re.compile("|".join({to_hex(matplotlib.rcParams[each]) for each in ("text.color", "axes.edgecolor")}))
    return re.sub(r"<[^>]*>", lambda tag: ink.sub("currentColor", tag[0]), svg)


def _as_image(svg: str) -> str:
    return svg.replace(">", f">{_SCHEMES}", 1)
