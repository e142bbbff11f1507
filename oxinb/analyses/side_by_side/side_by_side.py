"""`side_by_side`: separate runs, read together."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pandas as pd

from oxinb.analyses.compare.result import Comparison
from oxinb.analyses.side_by_side import findings
from oxinb.analyses.side_by_side.differences import (
    ASPECT,
    default_labels,
    differences_table,
    model_names,
    overview_table,
)
from oxinb.errors import OxinbError
from oxinb.paths import PathLike, sparing
from oxinb.results.findings import Finding
from oxinb.results.result import Result, result_or_file
from oxinb.wording import count, listing

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SideBySide(Result, kind="side_by_side"):
    """Comparisons that were measured apart, each with its label. `provenance` is the first's; each run has its own."""

    _TABLES = ("overview", "differences", "latency", "errors")
    _CHARTS = ("latency", "error")

    runs: tuple[Comparison, ...]
    labels: tuple[str, ...]

    @cached_property
    def overview(self) -> pd.DataFrame:
        """A row for each run: its verdict and largest error, its last provider's time, and the CPU's."""
        return overview_table(self.runs, self.labels)

    @cached_property
    def latency(self) -> pd.DataFrame:
        """A row for each run and provider."""
        return self._stacked([run.latency for run in self.runs])

    @cached_property
    def errors(self) -> pd.DataFrame:
        """A row for each run, provider and output. Each is measured against its own run's reference."""
        return self._stacked([run.errors for run in self.runs])

    @cached_property
    def differences(self) -> pd.DataFrame:
        """A row for each aspect in which the runs differ, and a column for each run."""
        return differences_table(self.runs, self.labels)

    def plot_latency(self, ax: "Axes | None" = None) -> "Axes":
        """Bars of the median call, with intervals, for each run and provider."""
        return self._plot("side_by_side.plot_latency", ax)

    def plot_error(self, ax: "Axes | None" = None) -> "Axes":
        """Each output's largest error against its tolerance, for each run."""
        return self._plot("side_by_side.plot_error", ax)

    def _labelled(self) -> dict[str, Comparison]:
        return dict(zip(self.labels, self.runs, strict=True))

    def _stacked(self, tables: list[pd.DataFrame]) -> pd.DataFrame:
        marked = [table.assign(run=label)[["run", *table]] for label, table in zip(self.labels, tables, strict=True)]
        return pd.concat([table for table in marked if len(table)] or marked[:1], ignore_index=True)

    def _headlines(self) -> dict[str, Any]:
        return {"runs": {label: asdict(run.provenance) for label, run in self._labelled().items()}}

    def _findings(self) -> Iterable[Finding]:
        return findings.findings(self)

    def _origin(self) -> str:
        return "\n".join(f"{label}: {run._origin()}" for label, run in self._labelled().items())


@sparing()
def side_by_side(*runs: Comparison | PathLike, labels: Sequence[str] | None = None) -> SideBySide:
    """Read comparisons together, say from two machines or two drivers. The first is the baseline.

    Each run is a result of `compare`, or the path of a saved one. By default it is labelled by what sets it apart.
    """
    opened = tuple(map(_opened, runs))
    if len(opened) < 2:
        raise OxinbError(f"side_by_side takes two runs or more, not {len(opened)}.")
    names = default_labels(opened) if labels is None else _checked(labels, len(opened))
    models = listing(dict.fromkeys(model_names(opened)), most=3)
    return SideBySide(model=models, provenance=opened[0].provenance, runs=opened, labels=names)


def _opened(given: Comparison | PathLike) -> Comparison:
    return result_or_file(given, Comparison, "Each argument of side_by_side is a result of compare")


def _checked(labels: Sequence[str], runs: int) -> tuple[str, ...]:
    names = tuple(labels) if isinstance(labels, list | tuple) else ()
    if not (all(isinstance(name, str) and name for name in names) and len(names) == len(set(names)) == runs):
        raise OxinbError(f"labels is a list of {count(runs, 'different name')}, one for each run; not {labels!r}.")
    if ASPECT in names:
        raise OxinbError(f"'{ASPECT}' names a column of .differences. Choose another label.")
    return names
