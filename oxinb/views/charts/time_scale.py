"""An axis for times that may lie close together or far apart."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator

from oxinb.graph.values import Array


class TimeScale:
    """A log axis in milliseconds. What a logarithm cannot show is drawn at its ends."""

    def __init__(self, times: Array) -> None:
        ordinary = times[(times > 0) & np.isfinite(times)]
        low, high = (float(ordinary.min()), float(ordinary.max())) if ordinary.size else (0.1, 1.0)
        margin = max((high / low) ** 0.05, 1.1)
        self.low, self.high = low / margin, high * margin
        odd = ordinary.size < times.size
        self.caveat = "Times of zero or infinity are drawn at the ends of the axis." if odd else ""

    def position(self, times: Any) -> Array:
        return np.asarray(np.clip(times, self.low, self.high))

    def apply(self, ax: Axes, label: str, axis: str = "x", room: float = 0.0) -> None:
        """`room` lengthens the axis by that share, for notes beside the marks."""
        high = self.high * (self.high / self.low) ** room
        ax.set(**{f"{axis}scale": "log", f"{axis}lim": (self.low, high), f"{axis}label": f"{label} (ms, log scale)"})
        target = ax.xaxis if axis == "x" else ax.yaxis
        decades = math.log10(high / self.low)
        steps = (1,) if decades > 3 else (1, 2, 5) if decades > 1 else (1, 1.5, 2, 3, 5, 7)
        target.set_major_locator(LogLocator(subs=steps, numticks=12))
        target.set_major_formatter("{x:,g}")
        target.set_minor_locator(NullLocator())
