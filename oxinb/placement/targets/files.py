"""Reads a target's file: CSV as spreadsheets save it, or JSON. See docs/targets.md."""

import csv
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import charset_normalizer

from oxinb.errors import OxinbError
from oxinb.placement.targets.names import find_operator, find_type, operator_suggestion, plain
from oxinb.placement.targets.rows import Row, column, columns, make_rows, operator_names, parse_level
from oxinb.wording import count, quoted, shorten

_MOST_BYTES = 1_000_000
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "gb18030"]
_END = "\uffff"  # an unclosed quotation mark would swallow the rest of the file, and this with it
_NAMING = {"operator", "onnx"}
_Lines = list[tuple[int, list[str]]]


@dataclass
class Contents:
    rows: list[Row] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    name: str = ""
    level: float | None = None
    planned: bool = False
    unread: dict[str, None] = field(default_factory=dict)


def read_file(path: Path) -> Contents:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise OxinbError(f"Cannot open the target '{path}': {error.strerror}.") from error
    if len(data) > _MOST_BYTES:
        raise OxinbError(f"'{path}' is over {_MOST_BYTES:,} bytes, too large for a table of operators.")
    decoded = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=1).best()
    if decoded is None or "\0" in str(decoded):
        raise OxinbError(f"'{path}' is not a text file. Save the table as CSV (UTF-8) or JSON.")
    text = str(decoded)
    with _at(f"Target '{path}'", ", "):
        is_json = path.suffix.lower() == ".json" or text.lstrip().startswith(("[", "{"))
        contents = _json(text) if is_json else _csv(text)
    if not contents.rows:
        raise OxinbError(f"Target '{path}' lists no supported operator. Write one a line, such as MatMul.")
    if contents.unread:
        contents.notes.append(f"Not read from the file: {quoted(shorten(each, 40) for each in contents.unread)}.")
    return contents


@contextmanager
def _at(place: str, joint: str = ": ") -> Iterator[None]:
    try:
        yield
    except OxinbError as error:
        raise OxinbError(f"{place}{joint}{error}") from None


def _csv(text: str) -> Contents:
    """The separator is the one under which a line reads best as a header."""
    best: tuple[tuple[int, int], _Lines] | None = None
    for separator in "\t;,|":
        lines = _lines(text, separator)
        for index, (_, cells) in enumerate(lines):
            keys = set(map(column, cells)) - {None}
            if keys & _NAMING and (best is None or (len(keys), len(cells)) > best[0]):
                best = (len(keys), len(cells)), lines[index:]
            if any(map(find_operator, cells[:1])) and not keys:
                break
    return _table(best[1]) if best else _bare_list(_lines(text, "\t"))


def _lines(text: str, separator: str) -> _Lines:
    reader = csv.reader(io.StringIO(f"{text}\n{_END}", newline=None), delimiter=separator, skipinitialspace=True)
    lines, start = [], 1
    try:
        for cells in reader:
            if cells and _END in cells[-1] and cells != [_END]:
                raise csv.Error("a cell never ends")
            lines.append((start, [cell.strip() for cell in cells]))
            start = reader.line_num + 1
    except csv.Error as error:
        raise OxinbError(f"line {start}: This is not CSV ({error}). Check its quotation marks.") from None
    return [(number, cells) for number, cells in lines if any(map(plain, cells)) and not cells[0].startswith("#")]


def _table(lines: _Lines) -> Contents:
    (number, headings), *body = lines
    with _at(f"line {number}"):
        keys = columns(headings)
    contents = Contents(unread={each: None for each, key in zip(headings, keys, strict=True) if each and not key})
    width = max(index for index, each in enumerate(headings) if each) + 1
    for number, cells in body:
        with _at(f"line {number}"):
            if any(cells[width:]):
                raise OxinbError(
                    f"It has more cells than the header's {count(width, 'column')}. Give each column a heading, and "
                    'put quotation marks round a cell with a separator in it, as in "float32, float16".'
                )
            if cells != headings:
                padded = zip(keys, [*cells, *[""] * len(keys)], strict=False)
                contents.rows += make_rows({key: cell for key, cell in padded if key})
    return contents


def _bare_list(lines: _Lines) -> Contents:
    contents = Contents()
    for number, cells in lines:
        names = [name.strip('"') for name in operator_names(",".join(cells))]
        with _at(f"line {number}"):
            if any(map(find_operator, names)):
                if any(find_type(word) for name in names for word in name.split()):
                    raise OxinbError("Types need a header above them, such as: operator,types,level")
            elif not contents.rows and " " in names[0] and not operator_suggestion(names[0], 0.8):
                contents.unread[" ".join(names)] = None  # a title
                continue
            contents.rows += make_rows({"operator": ",".join(names)})
    return contents


def _json(text: str) -> Contents:
    try:
        data = json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise OxinbError(
            f"line {error.lineno}: This is not JSON ({error.msg}). Use double quotation marks, and no comments or "
            'comma after the last item, as in ["Add", "Relu"].'
        ) from None
    except (RecursionError, ValueError):
        raise OxinbError('as JSON: It is no table of operators. Write a list such as ["Add", "Relu"].') from None
    contents, shared = Contents(), {}
    if isinstance(data, dict) and (lists := [key for key in data if _holds_operators(key, data[key])]):
        about, data = data, data.pop(lists[0])
        for key, value in about.items():
            with _at(f"'{shorten(key, 40)}'"):
                if plain(key) == "name":
                    contents.name = shorten(_cell(value), 60)
                elif plain(key) in ("note", "notes"):
                    contents.notes += filter(None, map(_cell, value if isinstance(value, list) else [value]))
                elif plain(key) == "planned":
                    contents.planned = _cell(value).lower() in ("true", "yes")
                elif column(key) == "level":
                    contents.level = parse_level(_cell(value)) if _cell(value) else None
                elif column(key) in ("types", "domain"):
                    shared[str(column(key))] = _cell(value)
                else:
                    contents.unread[key] = None
    elif isinstance(data, dict) and _NAMING & set(map(column, data)):
        data = [data]
    entries = [_named(*each) for each in data.items()] if isinstance(data, dict) else data
    for number, entry in enumerate(entries if isinstance(entries, list) else [entries], 1):
        with _at(f"entry {number}"):
            fields = entry if isinstance(entry, dict) else {"operator": entry}
            keys = dict(zip(fields, columns(list(fields)), strict=True))
            contents.unread |= {each: None for each, key in keys.items() if not key}
            contents.rows += make_rows(shared | {key: _cell(fields[each]) for each, key in keys.items() if key})
    return contents


def _holds_operators(key: str, value: object) -> bool:
    return plain(key).removeprefix("supported") in ("operators", "ops", "rows") and isinstance(value, list | dict | str)


def _named(name: str, value: object) -> dict[str, Any]:
    if isinstance(value, dict):
        return {"operator": name, **value}
    return {"operator": name, "supported" if isinstance(value, bool) else "types": value}


def _cell(value: object) -> str:
    items = value if isinstance(value, list) else [value]
    if any(isinstance(each, list | dict) for each in items):
        raise OxinbError('It is nested too deeply. Write an entry like {"operator": "Add", "types": ["float32"]}.')
    return ", ".join(str(each).strip() for each in items if each is not None)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if found.setdefault(key, value) != value:
            raise OxinbError(f"'{shorten(key, 40)}': It is given twice, with different values. Keep one.")
    return found
