"""One row of a target's table, from the cells that a file gives for it."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from oxinb.backends.tables.names import (
    SPATIAL,
    find_operator,
    find_type,
    operator_suggestion,
    plain,
    suggestion,
    type_list,
)
from oxinb.errors import OxinbError
from oxinb.wording import listing, shorten

_HEADINGS = {
    "operator": "operator, name, operator name, op name, operation",
    "onnx": "onnx, op, op type, operator type, onnx name, onnx op, onnx operator",
    "domain": "domain",
    "types": "type, dtype, data type, supported type, supported data type, precision",
    "level": "level, feature level, min level, minimum level, min feature level",
    "spatial_axes": "spatial axes, spatial dim",
    "category": "category, group",
    "tier": "tier",
    "supported": "supported",
}
_SPELLINGS = {word + s: key for key, words in _HEADINGS.items() for word in words.split(", ") for s in ("", "s")}
_COLUMNS = {plain(spelling): key for spelling, key in _SPELLINGS.items()}
_YES, _NO = ("yes", "y", "true", "1", "✓", "✔", "✅"), ("no", "n", "false", "0", "✗", "✘", "❌")
_NOTHING = ("", "-", "\N{EN DASH}", "\N{EM DASH}", "n/a", "#n/a", "na", "none", "null", "not stated")


@dataclass(frozen=True)
class Row:
    """One operator that a target takes.

    `op` is empty where ONNX has no such operator. `assumed` is true where the table states no types.
    """

    name: str
    op: str
    domain: str = ""
    types: tuple[str, ...] = ("float32",)
    level: float | None = None
    spatial_axes: int | None = None
    category: str = ""
    tier: str = ""
    assumed: bool = False


def column(heading: str) -> str | None:
    """What a heading means: a key of `_HEADINGS`, or a type whose column says yes or no."""
    return _COLUMNS.get(plain(heading)) or _COLUMNS.get(plain(heading.partition("(")[0])) or find_type(heading)


def columns(headings: list[str]) -> list[str | None]:
    """Find what each heading means. An unknown one gives None, unless it looks like a typing error, which raises."""
    found = [column(heading) for heading in headings]
    for heading, key in zip(headings, found, strict=True):
        if key and found.count(key) > 1:
            same = (f"'{other}'" for other in headings if column(other) == key)
            raise OxinbError(f"{listing(same)} mean the same. Keep one of them.")
        missing = (spelling for spelling, meaning in _SPELLINGS.items() if meaning not in found)
        if not key and (hint := suggestion(heading, missing, 0.8)):
            raise OxinbError(f"'{shorten(heading, 60)}' is not a heading that oxinb knows.{hint} If not, rename it.")
    return found


def make_rows(cells: Mapping[str, str]) -> Iterator[Row]:
    """Yield a row for each operator that a line names, or none if it says no. `cells` are by `column`."""
    given = {key: cell for key, cell in cells.items() if cell.casefold() not in _NOTHING}
    ticks = {key: _is_ticked(key, given.get(key, "no")) for key in cells if key not in _HEADINGS}
    if "supported" in cells and not _is_ticked("supported", given.get("supported", "no")):
        return
    types = (*type_list(given.get("types", "")), *(key for key, ticked in ticks.items() if ticked))
    if not (names := operator_names(given.get("operator") or given.get("onnx", ""))):
        raise OxinbError("The operator's name is missing. Fill it in, or remove the row.")
    for name in names:
        domain, op, axes = _resolve_operator(name, cells, given)
        if "spatial_axes" in given:
            axes = _parse_axes(given["spatial_axes"], op, axes)
        if types or not ticks:
            yield Row(
                name=op if plain(name) == plain(op) else name,
                op=op,
                domain=domain,
                types=tuple(dict.fromkeys(types)) or ("float32",),
                level=parse_level(given["level"]) if "level" in given else None,
                spatial_axes=axes,
                category=given.get("category", ""),
                tier=given.get("tier", ""),
                assumed=not types,
            )


def operator_names(cell: str) -> list[str]:
    names = []
    for part in filter(None, map(str.strip, re.split(r"[,;/|\n]", cell))):
        words = part.split()
        names += words if not find_operator(part) and all(map(find_operator, words)) else [" ".join(words)]
    return names


def parse_level(text: str) -> float:
    number = re.sub(r"(?i)^((dml_)?(feature[ _])?level[ _]?|v|>=|≥)\s*", "", text)
    found = re.fullmatch(r"(?i)(\d{1,2})(?:[.,_](\d+))?(?:e\+0+|\+)?", number)
    if not found:
        raise OxinbError(
            f"'{shorten(text, 60)}' is not a level. Write a number such as 1.1, or nothing. If a spreadsheet made a "
            "date of it, format the column as text."
        )
    return float(f"{found[1]}.{found[2] or 0}")


def _resolve_operator(name: str, cells: Mapping[str, str], given: Mapping[str, str]) -> tuple[str, str, int | None]:
    domain = given.get("domain", "")
    own = find_operator(name, domain)
    if "operator" in given and "onnx" in given:
        name = given["onnx"]
        if found := find_operator(name, domain):
            return *found[:2], found[2] or (own[2] if own and own[1] == found[1] else None)
    elif own or cells.get("onnx", "").casefold() == "none":
        return own or ("", "", None)
    raise OxinbError(
        f"'{shorten(name, 60)}' is not an ONNX operator.{operator_suggestion(name)} Write a custom operator with its "
        "domain, as in com.example.MyOp."
    )


def _parse_axes(text: str, op: str, in_name: int | None) -> int:
    if op not in SPATIAL:
        raise OxinbError(f"Spatial axes go with convolution and pooling, not with '{op}'. Leave the cell empty.")
    if not (found := re.fullmatch(r"(?i)([1-9])(?:[.,]0+|-?d)?", text)):
        raise OxinbError(f"'{shorten(text, 60)}' is not a number of spatial axes. Write one, such as 2, in each row.")
    if in_name not in (None, int(found[1])):
        raise OxinbError(f"The name says {in_name} spatial axes and the cell {found[1]}. Change one of them.")
    return int(found[1])


def _is_ticked(heading: str, cell: str) -> bool:
    word = cell.casefold().rstrip("\N{VARIATION SELECTOR-16}")
    if word not in (*_YES, *_NO):
        raise OxinbError(f"'{shorten(cell, 60)}' under '{heading}' is not clear. Write yes or no.")
    return word in _YES
