"""Charts, tables and graphs as files. Charts are drawn without pyplot, so nothing shows up or opens a window."""

import dataclasses
import io
import json
import re
import threading
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib import collections
from matplotlib.figure import Figure

from oxinb.errors import OxinbError
from oxinb.folders import whole_folder
from oxinb.paths import PathLike, atomic_write, user_path
from oxinb.placement.result import Placement
from oxinb.results.archive import records
from oxinb.results.result import Result
from oxinb.views.charts.frame import OWN_FIGURE
from oxinb.views.graph.svg import graph_svg
from oxinb.views.spreadsheet import csv_bytes
from oxinb.wording import quoted

CHART_FORMATS = ("png", "svg", "pdf")
TABLE_FORMATS = ("csv", "json")
# What tells an export in a folder that has no record: its provenance, or else matplotlib's name and a chart's width.
_MARKS = {
    ".csv": rb"\A\xef\xbb\xbf[^\n]*,provenance\r\n",
    ".json": rb'\A\{"table": .*"provenance": ',
    ".svg": rb"Matplotlib.*oxinb",
    ".png": rb"\A.{12}IHDR\0\0\x04\xb0.*Matplotlib",
    ".pdf": rb"/MediaBox \[ 0 0 576 .*/FontFile2.*Matplotlib|/FontFile2.*/MediaBox \[ 0 0 576 .*Matplotlib",
}
_MOST_MARKS = 1000
_DRAWING = threading.Lock()  # matplotlib's settings belong to the whole process


def chart_bytes(result: Result, name: str, format: str, dpi: int = 150, *, transparent: bool = False) -> bytes:
    """May be called from any thread."""
    if format not in CHART_FORMATS:
        raise OxinbError(f"Charts are saved as {quoted(CHART_FORMATS)}, not '{format}'.")
    charts = result._charts()
    _require("chart", name, charts)
    figure = Figure(layout="constrained")
    figure.set_label(OWN_FIGURE)
    with _drawing(format):
        charts[name](figure.add_subplot())
    return figure_bytes(figure, format, dpi, transparent=transparent)


def figure_bytes(figure: Figure, format: str, dpi: int = 150, *, transparent: bool = False) -> bytes:
    buffer = io.BytesIO()
    with _drawing(format):
        for marks in figure.findobj(collections.Collection):  # as shapes, so many would make megabytes
            marks.set_rasterized(np.size(marks.get_offsets()) > 2 * _MOST_MARKS)
        figure.savefig(buffer, format=format, dpi=dpi, transparent=transparent)
    return buffer.getvalue()


def owned_tables(result: Result) -> dict[str, tuple[Result, pd.DataFrame]]:
    """Every table with the result that it comes from: the placement's have a provenance of their own."""
    tables = {name: (result, table) for name, table in (result._tables() | result._raw_tables()).items()}
    placement = result._placed()
    if placement is not None and placement is not result:
        for name, table in placement._tables().items():
            tables[f"placement_{name}" if name in tables else name] = (placement, table)
    return tables


def table_names(result: Result) -> list[str]:
    return list(owned_tables(result))


def table_bytes(result: Result, name: str, format: str) -> bytes:
    if format not in TABLE_FORMATS:
        raise OxinbError(f"Tables are saved as {quoted(TABLE_FORMATS)}, not '{format}'.")
    tables = owned_tables(result)
    _require("table", name, tables)
    owner, table = tables[name]
    if format == "csv":
        return csv_bytes(table, owner._origin())
    about = {"table": name, "model": owner.model, "origin": owner._origin()}
    whole = {**about, "provenance": dataclasses.asdict(owner.provenance), "rows": records(table)}
    return json.dumps(whole, allow_nan=False).encode("ascii")


def save_charts(result: Result, folder: Path, format: str) -> list[Path]:
    return _write_all(folder, {f"{name}.{format}": chart_bytes(result, name, format) for name in result._charts()})


def save_tables(result: Result, folder: Path, format: str) -> list[Path]:
    return _write_all(folder, {f"{name}.{format}": table_bytes(result, name, format) for name in table_names(result)})


def save_graph(placement: Placement, path: PathLike) -> Path:
    return write(with_suffix(path, "A graph", ".svg"), graph_svg(placement).encode("utf-8", "replace"))


def with_suffix(path: PathLike, what: str, *suffixes: str) -> Path:
    """Also keeps a slip of the hand from overwriting the model."""
    if (file := user_path(path)).suffix.lower() not in suffixes:
        raise OxinbError(f"{what} is saved under a name that ends in '{suffixes[0]}', not as '{path}'.")
    return file


def write(path: Path, data: bytes) -> Path:
    with atomic_write(path) as partial:
        partial.write_bytes(data)
    return path


def _write_all(folder: Path, files: dict[str, bytes]) -> list[Path]:
    with whole_folder(folder, _looks_saved) as new:
        for name, data in files.items():
            (new / name).write_bytes(data)
    return [folder / name for name in files]


def _looks_saved(file: Path) -> bool:
    return bool(re.search(_MARKS[file.suffix], file.read_bytes(), re.DOTALL))


def _require(what: str, name: str, available: Collection[str]) -> None:
    if name not in available:
        raise OxinbError(f"There is no {what} '{name}'. This result has {quoted(available, most=20)}.")


@contextmanager
def _drawing(format: str) -> Iterator[None]:
    with _DRAWING, _searchable_text(), warnings.catch_warnings():
        if format == "svg":  # the viewer's fonts draw it
            warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


@contextmanager
def _searchable_text() -> Iterator[None]:
    """Not `rc_context`, which would also undo whatever the notebook's thread sets meanwhile."""
    wanted: dict[Any, Any] = {"svg.fonttype": "none", "pdf.fonttype": 42}
    before = {key: matplotlib.rcParams[key] for key in wanted}
    matplotlib.rcParams.update(wanted)
    try:
        yield
    finally:
        matplotlib.rcParams.update(before)
