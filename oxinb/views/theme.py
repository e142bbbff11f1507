"""Charts as SVG that follows a light theme or a dark one."""

import re

import matplotlib
from matplotlib.colors import to_hex

from oxinb.results.result import Result
from oxinb.views.export import chart_bytes

# An image follows the page's `color-scheme`. It has its own ground, for a browser that does not pass that on.
_SCHEMES = (
    "<style>svg{color:#1a1a1a;background:#fff;fill:currentColor;stroke-linejoin:round}"
    "@media (prefers-color-scheme:dark){svg{color:#eee;background:#111}}</style>"
)


def inline_chart(result: Result, name: str) -> str:
    """Its text and axes take the colour of the page that holds it."""
    svg = chart_bytes(result, name, "svg", transparent=True).decode("utf-8")
    svg = re.sub(r"<(metadata|style)\b.*?</\1>", "", svg[svg.index("<svg") :], flags=re.DOTALL)
    ink = re.compile("|".join({to_hex(matplotlib.rcParams[each]) for each in ("text.color", "axes.edgecolor")}))
    return re.sub(r"<[^>]*>", lambda tag: ink.sub("currentColor", tag[0]), svg)


def chart_image(result: Result, name: str) -> bytes:
    """For an `img` element."""
    return inline_chart(result, name).replace(">", f">{_SCHEMES}", 1).encode("utf-8")
