"""Reads a target's file: CSV as spreadsheets save it, or JSON. See docs/reference/targets.md."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from oxinb.backends.tables.contents import NAMING, Contents, at
from oxinb.backends.tables.json_file import read_json
from oxinb.backends.tables.names import find_operator, find_type, operator_suggestion, plain
from oxinb.backends.tables.rows import column, columns, make_rows, operator_names
from oxinb.errors import OxinbError
from oxinb.model.io.text import decoded
from oxinb.wording import count, quoted, shorten

_MOST_BYTES = 1_000_000
_END = "\uffff"  # an unclosed quotation mark would swallow the rest of the file, and this with it
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A).")  # not a spreadsheet's error, nor the heading of row numbers
_Lines = list[tuple[int, list[str]]]


def read_file(path: Path) -> Contents:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise OxinbError(f"Cannot open the target '{path}': {error.strerror}.") from error
    if len(data) > _MOST_BYTES:
        raise OxinbError(f"'{path}' is over {_MOST_BYTES:,} bytes, too large for a table of operators.")
    if (text := decoded(data)) is None:
        raise OxinbError(f"'{path}' is not a text file. Save the table as CSV (UTF-8) or JSON.")
    with at(f"Target '{path}'", ", "):
        is_json = path.suffix.lower() == ".json" or text.lstrip().startswith(("[", "{"))
        contents = read_json(text) if is_json else _read_csv(text)
    if not contents.rows:
        raise OxinbError(f"Target '{path}' lists no supported operator. Write one a line, such as MatMul.")
    if contents.unread:
        contents.notes.append(f"Not read from the file: {quoted(shorten(text, 40) for text in contents.unread)}.")
    return contents


def _read_csv(text: str) -> Contents:
    """Read a table under the separator that gives the best header; without a header, read a list of names."""
    text, headers = unicodedata.normalize("NFKC", text), []
    for separator in "\t;,|":
        with suppress(OxinbError):  # quotation marks make sense only under the right separator
            for index, (_, cells) in enumerate(_lines(text, separator)):
                keys = set(map(column, cells)) - {None}
                if keys & NAMING:
                    headers.append((len(keys), len(cells), -index, separator))
                elif not keys and find_operator(cells[0]):
                    break
    if not headers:
        return _read_name_list(list(_lines(text, "\t")))
    *_, index, separator = max(headers)
    return _read_table(list(_lines(text, separator))[-index:])


def _lines(text: str, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the number and the cells of each line that is neither blank nor a comment."""
    reader = csv.reader(io.StringIO(f"{text}\n{_END}", newline=None), delimiter=separator, skipinitialspace=True)
    start = 1
    try:
        for cells in reader:
            if cells and _END in cells[-1] and cells != [_END]:
                raise csv.Error("a cell never ends")
            if any(map(plain, cells)) and not _COMMENT.match(cells[0]):
                yield start, [cell.strip() for cell in cells]
            start = reader.line_num + 1
    except csv.Error as error:
        raise OxinbError(f"line {start}: This is not CSV ({error}). Check its quotation marks.") from None


def _read_table(lines: _Lines) -> Contents:
    (number, headings), *body = lines
    with at(f"line {number}"):
        keys = columns(headings)
    contents = Contents(
        unread={heading: None for heading, key in zip(headings, keys, strict=True) if heading and not key}
    )
    width = max(index for index, heading in enumerate(headings) if heading) + 1
    for number, cells in body:
        with at(f"line {number}"):
            if any(cells[width:]):
                raise OxinbError(
                    f"It has more cells than the header's {count(width, 'column')}. Give each column a heading, and "
                    'put quotation marks round a cell with a separator in it, as in "float32, float16".'
                )
            if cells != headings:
                padded = zip(keys, [*cells, *[""] * len(keys)], strict=False)
                contents.rows += make_rows({key: cell for key, cell in padded if key})
    return contents


def _read_name_list(lines: _Lines) -> Contents:
    contents = Contents()
    for number, cells in lines:
        names = [name.strip('"') for name in operator_names(",".join(cells))]
        with at(f"line {number}"):
            if any(map(find_operator, names)):
                if any(find_type(word) for name in names for word in name.split()):
                    raise OxinbError("Types need a header above them, such as: operator,types,level")
            elif not contents.rows and " " in names[0] and not operator_suggestion(names[0], 0.8):
                contents.unread[" ".join(names)] = None  # a title
                continue
            contents.rows += make_rows({"operator": ",".join(names)})
    return contents
