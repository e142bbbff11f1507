"""CSV that a spreadsheet opens as it was meant."""

import re
from typing import Any

import pandas as pd

_MOST_ROWS_WITH_PROVENANCE = 1000
# Where Excel's separator is the semicolon, one inside a name starts a new cell.
_FORMULA = re.compile(r"""(^|;)(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])|^(?=[\t\r])""")


def csv_bytes(table: pd.DataFrame, origin: str) -> bytes:
    """With a last column for the provenance, which a long table has only in its first row."""
    safe = pd.DataFrame({index: _column(table.iloc[:, index]) for index in range(table.shape[1])})
    safe = safe.reset_index(drop=True)
    filled = len(table) if len(table) <= _MOST_ROWS_WITH_PROVENANCE else 1
    safe[table.shape[1]] = pd.Series([_cell(origin.replace("\n", " | "))] * filled, dtype=object)
    header = [*(_cell(str(name)) for name in table.columns), "provenance"]
    # Without the byte-order mark Excel reads the file in the machine's code page.
    return safe.to_csv(index=False, header=header, lineterminator="\r\n").encode("utf-8-sig", "replace")


def _column(column: "pd.Series[Any]") -> "pd.Series[Any]":
    if not pd.api.types.is_numeric_dtype(column):
        return column.astype(object).map(_cell)
    return column.astype(object).map(_cell) if (column == float("-inf")).any() else column


def _cell(value: Any) -> Any:
    if isinstance(value, list | tuple):
        value = ", ".join(map(str, value))
    elif isinstance(value, float) and value == float("-inf"):  # no number to a spreadsheet, so a formula
        value = str(value)
    return _FORMULA.sub(r"\g<0>'", value) if isinstance(value, str) else value
