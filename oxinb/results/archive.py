"""The saved-run format: a zip with a manifest, JSON tables and .npy arrays. See docs/reference/format.md."""

import dataclasses
import io
import json
import math
import types
import typing
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from oxinb.errors import OxinbError
from oxinb.graph.values import Array
from oxinb.model.io.limits import MOST_SAVED_BYTES
from oxinb.paths import atomic_write
from oxinb.results.migration import upgraded
from oxinb.wording import shorten

VERSION = 3
_MANIFEST = "manifest.json"
_ROWS_AS_ARRAYS = 1000  # longer numeric columns are stored as .npy
_SURELY_HARMLESS, _MOST_COMPRESSION = 2**22, 400  # bytes; and a ratio, which is 1,000 for mere repetition
_MOST_FOR_A_MANIFEST = 20
_COLUMN_TYPES = ("bool", "int32", "int64", "float32", "float64", "str", "object")


def write(path: Path, kind: str, result: Any) -> None:
    if path.suffix.lower() == ".onnx":
        raise OxinbError(f"'{path}' is a model's name, and a result never replaces a model. End it in '.oxinb'.")
    with atomic_write(path) as partial, zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED) as archive:
        fields = _encode(result, kind, archive)
        manifest = {"format": "oxinb", "version": VERSION, "kind": kind, **fields}
        archive.writestr(_MANIFEST, json.dumps(manifest, indent=1, allow_nan=False))


class _Entries:
    """Reads an archive's entries, up to a total that is fixed before anything is unpacked."""

    def __init__(self, archive: zipfile.ZipFile, path: Path) -> None:
        self.version = VERSION  # until the manifest has been read
        self._archive, self._left = archive, sum(entry.file_size for entry in archive.infolist())
        if self._left > MOST_SAVED_BYTES:
            raise OxinbError(f"'{path}' unpacks to {self._left:,} bytes; the limit is {MOST_SAVED_BYTES:,}.")
        if self._left > max(_SURELY_HARMLESS, _MOST_COMPRESSION * path.stat().st_size):
            raise ValueError(f"it unpacks to {self._left:,} bytes, far more than a result of its size")

    def read(self, name: str, start: bytes = b"") -> bytes:
        entry = self._archive.getinfo(name)
        self._left -= entry.file_size
        if self._left < 0 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise ValueError(f"'{name}' is used twice, or is not deflated")  # zipfile cannot bound the other methods
        if name.endswith(".json") and entry.file_size > _SURELY_HARMLESS:  # parsing takes many times its size
            # A table's long columns of numbers are entries of their own, and they hardly compress.
            own = sum(each.compress_size for each in self._archive.infolist() if each.filename.startswith(name[:-5]))
            if entry.file_size > own * (_MOST_FOR_A_MANIFEST if name == _MANIFEST else _MOST_COMPRESSION):
                raise ValueError(f"'{name}' unpacks to {entry.file_size:,} bytes of repetition")
        with self._archive.open(entry) as stream:
            if stream.read(len(start)) != start:
                raise ValueError(f"'{name}' is not what its name says")
            stream.seek(0)
            return stream.read(entry.file_size)  # which may be a lie: without it zipfile unpacks all that there is


def read(path: Path, kinds: Mapping[str, type]) -> Any:
    try:
        with zipfile.ZipFile(path) as file:
            archive = _Entries(file, path)
            manifest = json.loads(archive.read(_MANIFEST, b"{"))
            if manifest["version"] > VERSION or manifest["kind"] not in kinds:
                raise OxinbError(
                    f"'{path}' holds a '{manifest['kind']}' in format version {manifest['version']}, which this "
                    "oxinb does not know. Upgrade oxinb."
                )
            archive.version = manifest["version"]
            return _decode(manifest, kinds[manifest["kind"]], archive)
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise OxinbError(f"Cannot open '{path}': {error.strerror}.") from error
    except OxinbError:
        raise
    except Exception as error:  # zip, its compressors, JSON, numpy and pandas: their errors share no base
        raise damaged(f"'{path}'", error) from error


def damaged(subject: str, error: Exception) -> OxinbError:
    cause = shorten(f"{type(error).__name__}: {error}", 200)
    return OxinbError(f"{subject} is not a result saved by oxinb, or it is damaged ({cause}).")


def records(table: pd.DataFrame) -> list[dict[Any, Any]]:
    """A table's rows for strict JSON, in which NaN becomes null and infinity the text "inf"."""

    def plain(cell: Any) -> Any:
        if isinstance(cell, float) and not math.isfinite(cell):
            return None if math.isnan(cell) else str(cell)
        return cell

    return [{name: plain(cell) for name, cell in row.items()} for row in table.to_dict("records")]


def _encode(value: Any, place: str, archive: zipfile.ZipFile) -> Any:
    if dataclasses.is_dataclass(value):
        names = {field.name.lstrip("_"): field.name for field in _saved_fields(value)}
        return {key: _encode(getattr(value, name), f"{place}/{key}", archive) for key, name in names.items()}
    if isinstance(value, pd.DataFrame):
        columns = [_encode_column(value[name], f"{place}/{i}", archive) for i, name in enumerate(value.columns)]
        archive.writestr(f"{place}.json", json.dumps(columns, allow_nan=False))
        return f"{place}.json"
    if isinstance(value, np.ndarray):
        with archive.open(f"{place}.npy", "w", force_zip64=True) as entry:
            np.save(entry, value, allow_pickle=False)
        return f"{place}.npy"
    if isinstance(value, bytes):
        archive.writestr(f"{place}.bin", value)
        return f"{place}.bin"
    if isinstance(value, Mapping):
        return {key: _encode(item, f"{place}/{i}", archive) for i, (key, item) in enumerate(value.items())}
    if isinstance(value, tuple | list):
        return [_encode(item, f"{place}/{i}", archive) for i, item in enumerate(value)]
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)  # JSON has no NaN or infinity
    return value.item() if isinstance(value, np.generic) else value


def _encode_column(column: "pd.Series[Any]", place: str, archive: zipfile.ZipFile) -> dict[str, Any]:
    dtype = str(column.dtype)
    values: Any
    if dtype in ("str", "object"):
        values = [None if isinstance(cell, float) and math.isnan(cell) else cell for cell in column]
    else:
        values = column.to_numpy() if len(column) > _ROWS_AS_ARRAYS else column.tolist()
    return {"name": column.name, "type": dtype, "values": _encode(values, place, archive)}


def _decode(stored: Any, hint: Any, archive: _Entries) -> Any:
    """Builds only what the result's own field types ask for, so a file cannot choose what is run."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        return None if stored is None else _decode(stored, arguments[0], archive)
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        hints = typing.get_type_hints(hint)
        present = [field.name for field in _saved_fields(hint) if field.name.lstrip("_") in stored]
        fields = {name: _decode(stored[name.lstrip("_")], hints[name], archive) for name in present}
        return hint(**(upgraded(hint, fields, stored) if archive.version < VERSION else fields))
    if hint is pd.DataFrame:
        columns = json.loads(archive.read(stored, b"["))
        return pd.DataFrame({each["name"]: _decode_column(each, archive) for each in columns})
    if hint is bytes:
        return archive.read(stored)
    if hint == Array:
        return _load_array(stored, archive)
    if origin is tuple:
        return tuple(_decode(item, arguments[0], archive) for item in stored)
    if origin in (dict, Mapping):
        return {key: _decode(item, arguments[1], archive) for key, item in dict(stored).items()}
    if hint is float:
        return float(stored)
    if not isinstance(stored, hint):
        raise TypeError(f"expected {hint.__name__}, found {type(stored).__name__}")
    return stored


def _decode_column(column: dict[str, Any], archive: _Entries) -> "pd.Series[Any]":
    values, dtype = column["values"], column["type"]
    if dtype not in _COLUMN_TYPES:
        raise TypeError(f"a column of type {dtype}")
    if dtype == "str":  # whatever type this pandas gives to text
        return pd.Series(values) if values else pd.Series(values, dtype=str)
    if dtype == "object":
        return pd.Series(values, dtype=object)
    return pd.Series(_load_array(values, archive) if isinstance(values, str) else np.array(values, dtype))


def _load_array(name: str, archive: _Entries) -> Any:
    try:
        return np.load(io.BytesIO(archive.read(name, b"\x93NUMPY")), allow_pickle=False)
    except MemoryError as error:
        raise ValueError("an array claims more data than the file holds") from error


def _saved_fields(cls: Any) -> list[dataclasses.Field[Any]]:
    return [field for field in dataclasses.fields(cls) if field.metadata.get("saved", True)]
