"""A target as JSON: a list of names, a list of objects, or an object."""

import json
from typing import Any

from oxinb.backends.tables.contents import NAMING, Contents, at
from oxinb.backends.tables.names import plain
from oxinb.backends.tables.rows import column, columns, make_rows, parse_level
from oxinb.errors import OxinbError
from oxinb.wording import shorten


def read_json(text: str) -> Contents:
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
            with at(f"'{shorten(key, 40)}'"):
                if plain(key) == "name":
                    contents.name = shorten(_cell_text(value), 60)
                elif plain(key) in ("note", "notes"):
                    contents.notes += filter(None, map(_cell_text, value if isinstance(value, list) else [value]))
                elif plain(key) == "planned":
                    contents.planned = _cell_text(value).lower() in ("true", "yes")
                elif column(key) == "level":
                    contents.level = parse_level(_cell_text(value)) if _cell_text(value) else None
                elif column(key) in ("types", "domain"):
                    shared[str(column(key))] = _cell_text(value)
                else:
                    contents.unread[key] = None
    elif isinstance(data, dict) and NAMING & set(map(column, data)):
        data = [data]
    entries = [_entry_of(*pair) for pair in data.items()] if isinstance(data, dict) else data
    for number, entry in enumerate(entries if isinstance(entries, list) else [entries], 1):
        with at(f"entry {number}"):
            fields = entry if isinstance(entry, dict) else {"operator": entry}
            keys = dict(zip(fields, columns(list(fields)), strict=True))
            contents.unread |= {field: None for field, key in keys.items() if not key}
            contents.rows += make_rows(shared | {key: _cell_text(fields[field]) for field, key in keys.items() if key})
    return contents


def _holds_operators(key: str, value: object) -> bool:
    return plain(key).removeprefix("supported") in ("operators", "ops", "rows") and isinstance(value, list | dict | str)


def _entry_of(name: str, value: object) -> dict[str, Any]:
    if isinstance(value, dict):
        return {"operator": name, **value}
    return {"operator": name, "supported" if isinstance(value, bool) else "types": value}


def _cell_text(value: object) -> str:
    items = value if isinstance(value, list) else [value]
    if any(isinstance(item, list | dict) for item in items):
        raise OxinbError('It is nested too deeply. Write an entry like {"operator": "Add", "types": ["float32"]}.')
    return ", ".join(str(item).strip() for item in items if item is not None)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found and found[key] != value:
            raise OxinbError(f"'{shorten(key, 40)}': It is given twice, with different values. Keep one.")
        found[key] = value
    return found
