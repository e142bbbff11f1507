"""Converts between dataclass rows, which logic uses, and the DataFrames that users get."""

import typing
from collections.abc import Callable, Iterable
from dataclasses import fields
from enum import StrEnum
from typing import Any, TypeVar

import pandas as pd

_Row = TypeVar("_Row")
_Key = TypeVar("_Key")
_DTYPES: dict[Any, Any] = {float: float, int: "int64", bool: bool, str: str}


def table_of(kind: type[_Row], rows: Iterable[_Row]) -> pd.DataFrame:
    """A column for each field. An enum becomes its plain text."""
    rows, columns = list(rows), {}
    for name, hint in _hints(kind).items():
        cells = [getattr(row, name) for row in rows]
        dtype = str if _is_enum(hint) else _DTYPES.get(hint)
        columns[name] = pd.Series([str(cell) if isinstance(cell, StrEnum) else cell for cell in cells], dtype=dtype)
    return pd.DataFrame(columns)


def rows_of(kind: type[_Row], table: pd.DataFrame) -> list[_Row]:
    """A field that an older saved table lacks keeps its default."""
    hints = {name: hint for name, hint in _hints(kind).items() if name in table}
    columns = [_cells(table[name], hint) for name, hint in hints.items()]
    return [kind(**dict(zip(hints, cells, strict=True))) for cells in zip(*columns, strict=True)]


def shared_fields(row: Any, kind: type) -> dict[str, Any]:
    """The row's fields that another kind of row has too."""
    return {name: value for name, value in vars(row).items() if name in _hints(kind)}


def grouped(rows: Iterable[_Row], key: Callable[[_Row], _Key]) -> dict[_Key, list[_Row]]:
    """In the order in which the keys first occur."""
    groups: dict[_Key, list[_Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def _cells(column: "pd.Series[Any]", hint: Any) -> list[Any]:
    if _is_enum(hint):
        return list(map(hint, column))
    if type(None) in typing.get_args(hint):  # pandas turns None into NaN
        return [None if missing else cell for cell, missing in zip(column.tolist(), column.isna(), strict=True)]
    return column.tolist()


def _is_enum(hint: Any) -> bool:
    return isinstance(hint, type) and issubclass(hint, StrEnum)


def _hints(kind: Any) -> dict[str, Any]:
    hints = typing.get_type_hints(kind)
    return {each.name: hints[each.name] for each in fields(kind)}
