"""What `isolate` returns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from oxinb.analyses.isolate.bug_report import bug_report
from oxinb.analyses.isolate.bundle import Bundle
from oxinb.analyses.isolate.faults import Symptom
from oxinb.errors import OxinbError
from oxinb.model.model import Model
from oxinb.paths import PathLike, sparing, user_path
from oxinb.results.findings import Finding, Kind, all_of
from oxinb.results.result import Result
from oxinb.wording import count, quoted


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Isolation(Result, kind="isolation"):
    """The fewest nodes that show a model's fault.

    fault: "creation", "run", "crash", "hang" or "values"; None when there is nothing to isolate.
    at_fault: for wrong values, "directml" or "cpu" by a third opinion; None if neither is to blame.
    message: what goes wrong in the reproducer.
    has_weights: whether the reproducer holds any of the model's own weights.
    has_data: whether its inputs are yours, or were computed by the model.
    total, trials: the nodes in the whole model, and the sessions that it took to shrink it.
    """

    _HEADLINES = ("provider", "fault", "at_fault", "nodes", "has_weights", "has_data")
    _TABLES = ("table",)

    provider: str
    total: int
    fault: str | None = None
    at_fault: str | None = None
    message: str = ""
    has_weights: bool = False
    has_data: bool = False
    trials: int = 1
    notes: tuple[str, ...] = ()
    _nodes: pd.DataFrame
    _bundle: Bundle | None = field(default=None, metadata={"saved": False})

    @property
    def nodes(self) -> list[str]:
        """The file's names for the nodes that are left."""
        return list(self._nodes["name"])

    @property
    def table(self) -> pd.DataFrame:
        """The nodes that are left: id, name, op, domain, graph."""
        return self._nodes

    @property
    def reproducer(self) -> Model | None:
        """The small model; None when there is nothing to isolate."""
        return self._live().model if self.fault else None

    @property
    def text(self) -> str:
        """A bug report, in Markdown."""
        if not self.fault:
            return self.summary
        return bug_report(self._live(), self.message, [self._privacy(), *self.notes], self.provenance, self.at_fault)

    def export(self, folder: PathLike) -> list[Path]:
        """Write the small model, its inputs, a script that shows the fault and the report; return the files."""
        if not self.fault:
            raise OxinbError("No fault was found, so there is no reproducer to export.")
        with sparing(self._read):
            return self._live().write(user_path(folder), self.text)

    def _live(self) -> Bundle:
        if self._bundle is None:
            raise OxinbError("A saved isolation holds no weights or values. Isolate the model again, and use export().")
        return self._bundle

    def _privacy(self) -> str:
        weights = "holds some" if self.has_weights else "holds none"
        data = "are the original ones, or computed by the model" if self.has_data else "are random"
        return (
            f"The reproducer {weights} of the original weights, and its inputs {data}. "
            "Names and settings, such as shapes and axes, are kept."
        )

    def _findings(self) -> Iterator[Finding]:
        if self.fault:
            needed = f"{len(self._nodes):,} of the model's {count(self.total, 'node')}"
            shown_by = f"The fault shows with {needed}: {quoted(self.nodes)}."
            kind = Kind.WRONG_VALUES if self.fault == Symptom.VALUES else Kind.FAILURE
            yield from (Finding(kind, text, tuple(self._nodes["id"])) for text in (shown_by, self.message))
            yield Finding(Kind.DETAIL, self._privacy())
        else:
            text = f"There is nothing to isolate: no fault was found on {self.provider} with these inputs."
            yield Finding(Kind.AGREEMENT, text)
        yield from all_of(Kind.CAVEAT, self.notes)
