"""The result of `sweep`."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from oxinb.analyses.sweep import findings
from oxinb.analyses.sweep.rows import ReshapeRow, SweepRow
from oxinb.results.findings import Finding
from oxinb.results.result import Result

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sweep(Result, kind="sweep"):
    """Speed and memory at several sizes, smallest first.

    table: a row for each point and provider. `size` is the product of the varied dimensions, or the elements of the
        varied inputs, and `throughput` is that many a second. `gpu_mb` and `host_mb` are a fresh session's peaks.
    reshaping: a session that began at another shape, against a fresh one.  inputs: what the first point was fed.
    """

    _HEADLINES = ("crossover", "interrupted")
    _TABLES = ("table", "reshaping", "inputs")
    _ROWS = MappingProxyType({"table": SweepRow, "reshaping": ReshapeRow})
    _CHARTS = ("latency", "throughput")

    table: pd.DataFrame
    reshaping: pd.DataFrame
    inputs: pd.DataFrame
    interrupted: bool
    _points: pd.DataFrame  # a row for each point that was asked for, and a column for each varied name
    _model_notes: tuple[str, ...] = ()

    @property
    def crossover(self) -> Any:
        """The value from which DirectML is clearly faster than the CPU at every larger point, or None.

        It is a size or a shape, as it was given, and a dict of those where several names varied.
        """
        point = findings.overtakes_at(self)
        if point is None:
            return None
        at = list(self.table["point"].unique()).index(point)
        cells = ((name, column.tolist()[at]) for name, column in self._points.items())
        values = {name: tuple(cell) if np.ndim(cell) else cell for name, cell in cells}
        return values if len(values) > 1 else next(iter(values.values()))

    def plot_latency(self, ax: "Axes | None" = None) -> "Axes":
        """The median call at each size, with intervals."""
        return self._plot("sweep.plot_latency", ax)

    def plot_throughput(self, ax: "Axes | None" = None) -> "Axes":
        """How much each provider gets through in a second at each size, with intervals."""
        return self._plot("sweep.plot_throughput", ax)

    def plot_memory(self, ax: "Axes | None" = None) -> "Axes":
        """Each provider's peak GPU and host memory at each size."""
        return self._plot("sweep.plot_memory", ax)

    def _charts(self) -> dict[str, Callable[[Any], Any]]:
        return super()._charts() | ({"memory": self.plot_memory} if findings.with_memory(self) else {})

    @property
    def _by_shape(self) -> bool:
        return any(np.ndim(value) for value in self._points.iloc[0])

    def _findings(self) -> Iterable[Finding]:
        return findings.findings(self)
