"""The result of `place`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd

from oxinb.results.result import Result
from oxinb.runtime.providers import CPU, DIRECTML
from oxinb.wording import count

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Placement(Result, kind="placement"):
    """Where each node runs. `source` is "observed" or "predicted"."""

    source: str
    nodes: pd.DataFrame
    notes: tuple[str, ...] = ()

    @property
    def counts(self) -> dict[str, int]:
        """The number of nodes on each device."""
        return {device: int((self.nodes["device"] == device).sum()) for device in (DIRECTML, CPU)}

    def plot_operators(self, ax: "Axes | None" = None) -> "Axes":
        """Bars of the number of nodes per operator type and device."""
        from oxinb.views.charts.placement import plot_operators

        return plot_operators(self, ax)

    def _headlines(self) -> dict[str, Any]:
        return {"source": self.source, "counts": self.counts}

    def _findings(self) -> list[str]:
        on_directml, on_cpu = self.counts.values()
        return [
            f"DirectML takes {on_directml:,} of {count(on_directml + on_cpu, 'node')} ({self.source}).",
            *self.notes,
        ]

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {"nodes": self.nodes}

    def _charts(self) -> dict[str, Callable[[Any], Any]]:
        return {"operators": self.plot_operators}

    def _origin(self) -> str:
        return f"{self.model} · {self.source} placement · {self.provenance}"
