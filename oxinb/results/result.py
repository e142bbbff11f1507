"""The base of every result."""

import dataclasses
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import pandas as pd

from oxinb.errors import OxinbError
from oxinb.lazy_views import view
from oxinb.paths import PathLike, bundled, files_read, note_read, sparing, unquoted, user_path
from oxinb.remedies import Audience
from oxinb.results import archive
from oxinb.results.findings import Finding, Kind, ordered
from oxinb.results.provenance import Provenance
from oxinb.results.summary import Summary
from oxinb.wording import count, quoted

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from oxinb.placement.result import Placement

RECORDED = "recorded:"
_Kind = TypeVar("_Kind", bound="Result")
_KINDS: dict[str, type] = {}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(ABC):
    """What every result has."""

    # The fields of a subclass are its saved format: add one with a default, but never rename.
    _kind: ClassVar[str]
    _TABLES: ClassVar[tuple[str, ...]]  # attributes, in the order in which they are shown
    _ROWS: ClassVar[Mapping[str, type]] = {}  # a table's row type, whose defaults fill the columns that a file lacks
    _CHARTS: ClassVar[tuple[str, ...]] = ()  # each has a method plot_NAME
    _DATA_CHARTS: ClassVar[tuple[str, ...]] = ()  # those that show the user's data, and stay out of a report
    _HEADLINES: ClassVar[tuple[str, ...]] = ()  # the single values that a program would ask for

    model: str
    provenance: Provenance
    _outdated: str = ""  # why a result from an older file would come out otherwise today
    _read: tuple[Path, ...] = dataclasses.field(default_factory=files_read, metadata={"saved": False})
    _opened_from: tuple[Path, ...] = dataclasses.field(default=(), metadata={"saved": False})

    def __init_subclass__(cls, kind: str) -> None:
        cls._kind = kind
        _KINDS[kind] = cls

    @property
    def summary(self) -> str:
        """All the findings, the most important first, one a line. The result's repr folds those after the fifth."""
        return "\n".join(self._sentences())

    def save(self, path: PathLike) -> None:
        """Write a file that `oxinb.load_run` opens. An existing file is replaced only by a complete one."""
        with self._blaming_the_file(), sparing(self._read):
            archive.write(user_path(path), self._kind, self)

    def save_charts(self, folder: PathLike, *, format: str = "png") -> list[Path]:
        """Write each chart into `folder` as "png", "svg" or "pdf", and return the files."""
        with self._blaming_the_file(), sparing(self._read):
            return list(view("export.save_charts")(self, user_path(folder), format))

    def save_tables(self, folder: PathLike, *, format: str = "csv") -> list[Path]:
        """Write each table into `folder` as "csv" or "json", and return the files."""
        with self._blaming_the_file(), sparing(self._read):
            return list(view("export.save_tables")(self, user_path(folder), format))

    def report(self, path: PathLike, *more_results: "Result") -> Path:
        """Write one offline HTML file, with a further section for each further result. It holds no weights or data."""
        read = (file for each in (self, *more_results) for file in getattr(each, "_read", ()))
        with self._blaming_the_file(), sparing(read):
            return Path(view("report.save_report")(path, self, *more_results))

    def to_json(self) -> str:
        """The findings, the provenance and the tables as one JSON object."""
        with self._blaming_the_file():
            return self._json(Audience.NOTEBOOK)

    def _json(self, audience: Audience) -> str:
        tables = {name: archive.records(table) for name, table in self._tables().items()}
        about = {"kind": self._kind, "model": self.model, **self._headlines(), "findings": self._sentences(audience)}
        return json.dumps({**about, "provenance": dataclasses.asdict(self.provenance), **tables}, indent=1)

    @contextmanager
    def _blaming_the_file(self, subject: str = "This") -> Iterator[None]:
        """A saved result's tables can hold anything. In a live one the same error is a bug, and is left alone."""
        try:
            yield
        except (LookupError, ValueError, TypeError, AttributeError, ArithmeticError, StopIteration) as error:
            if not self.provenance.recorded:
                raise
            raise archive.damaged(subject, error) from error

    def _headlines(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._HEADLINES}

    @abstractmethod
    def _findings(self) -> Iterable[Finding]: ...

    def _ordered_findings(self) -> list[Finding]:
        return ordered([*self._findings(), Finding(Kind.CAVEAT, self._outdated)])

    def _sentences(self, audience: Audience = Audience.NOTEBOOK) -> list[str]:
        return [each.words(audience) for each in self._ordered_findings()]

    def _summary(self) -> Summary:
        return Summary.of(self._ordered_findings())

    def _plot(self, chart: str, ax: "Axes | None") -> "Axes":
        with self._blaming_the_file():
            drawn: Axes = view(f"charts.{chart}")(self, ax)
        return drawn

    def _tables(self) -> dict[str, pd.DataFrame]:
        return {name: getattr(self, name) for name in self._TABLES}

    def _charts(self) -> dict[str, Callable[[Any], Any]]:
        """The plot methods that have something to show, by name."""
        return {name: getattr(self, f"plot_{name}") for name in self._CHARTS}

    def _raw_tables(self) -> dict[str, pd.DataFrame]:
        """Tables that are exported, but too long to be worth showing."""
        return {}

    def _placed(self) -> "Placement | None":
        """The placement to draw as this result's graph."""
        return getattr(self, "placement", None)

    def _node_columns(self) -> dict[str, dict[str, float | str]]:
        """What else the graph can be coloured by: for each title, a value by placed node id."""
        return {}

    def _origin(self) -> str:
        """The line under every table and chart; a line each where there are several runs."""
        return f"{self.model} · {self.provenance}"

    def _text(self, audience: Audience, *, whole: bool = False) -> str:
        summary = Summary(self._ordered_findings(), []) if whole else self._summary()
        lines = [each.words(audience) for each in summary.shown]
        if summary.folded:
            how = "--all prints" if audience is Audience.COMMAND else ".summary has"
            lines.append(f"({count(len(summary.folded), 'more finding')}: {how} them all.)")
        return "\n".join([*lines, f"[{self._origin()}]"])

    def __repr__(self) -> str:
        return self._text(Audience.NOTEBOOK)

    def _repr_html_(self) -> str:
        return str(view("reprs.result_html")(self))


def recording_names() -> list[str]:
    return sorted(each.stem for each in (bundled("data") / "recorded").glob("*.oxinb"))


def load_run(path: PathLike) -> Any:
    """Open a saved result of any kind, or "recorded:NAME", one that comes with oxinb.

    It says from then on that it is recorded, not live, and on which adapter.
    """
    if (path := unquoted(path)).startswith(RECORDED):
        if (name := path.removeprefix(RECORDED)) not in recording_names():
            raise OxinbError(
                f"There is no recording '{name}'. These come with oxinb: {quoted(recording_names(), most=60)}."
            )
        path = bundled("data") / "recorded" / f"{name}.oxinb"
    result = archive.read(user_path(path), _KINDS)
    result = dataclasses.replace(
        result, provenance=_as_recorded(result.provenance), _opened_from=(user_path(path).absolute(),)
    )
    with result._blaming_the_file(f"'{path}'"):
        result = _as_recorded(result)
        repr(result).encode()
        result._tables()
    return result


def result_or_file(given: _Kind | PathLike, kind: type[_Kind], expected: str) -> _Kind:
    """`expected` opens the sentence that refuses a result of another kind."""
    result = load_run(given) if isinstance(given, str | os.PathLike) else given
    if not isinstance(result, kind):
        found = f"a {type(result).__name__}" + ("" if result is given else f" ('{given}')")
        raise OxinbError(f"{expected}, or its saved file; not {found}.")
    note_read(*result._read, *result._opened_from)
    return result


def _as_recorded(value: Any) -> Any:
    if isinstance(value, Provenance):
        return dataclasses.replace(value, recorded=True)
    if isinstance(value, tuple):
        return tuple(map(_as_recorded, value))
    if isinstance(value, dict):
        return {key: _as_recorded(each) for key, each in value.items()}
    if isinstance(value, Result):
        fields = {field.name: _as_recorded(getattr(value, field.name)) for field in dataclasses.fields(value)}
        return dataclasses.replace(value, **fields)
    return value
