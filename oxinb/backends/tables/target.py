"""A target: the operators that some other backend takes."""

import os
from dataclasses import dataclass
from functools import cache, cached_property

from oxinb.backends.tables.contents import Contents
from oxinb.backends.tables.files import read_file
from oxinb.backends.tables.names import TYPES, known_operators, operator_suggestion, suggestion
from oxinb.backends.tables.rows import Row, parse_level
from oxinb.errors import OxinbError
from oxinb.graph.operators import operator_key
from oxinb.paths import PathLike, bundled, note_read, unquoted, user_path
from oxinb.runtime.providers import CPU, DIRECTML
from oxinb.wording import count, listing, quoted

NOT_STATED = "level not stated"
_FILES = ("oxionnx", "basic")
_OWN_NODES = "The file's own nodes are judged: no optimiser fuses or folds them first."


@dataclass(frozen=True, repr=False)
class Target:
    """A table of the operators that a back end takes.

    `notes` are the caveats that every result must show. `rows` include those that need more than `level`.
    """

    name: str
    rows: tuple[Row, ...]
    notes: tuple[str, ...] = ()
    level: float | None = None
    planned: bool = False

    def rows_for(self, op: str, domain: str = "") -> list[Row]:
        return self._by_operator.get(("" if domain == "ai.onnx" else domain, op), [])

    def reaches(self, row: Row) -> bool:
        """Whether the target's level is high enough for the row."""
        return row.level is None or self.level is None or row.level <= self.level

    def level_unstated(self, row: Row) -> bool:
        return self.level is not None and row.level is None

    def marks(self, row: Row) -> list[str]:
        """What the table leaves open about a row."""
        applies = {"type assumed": row.assumed, NOT_STATED: self.level_unstated(row)}
        return [mark for mark in applies if applies[mark]]

    def says(self, op: str, domain: str = "") -> str:
        """Say in a few words whether it takes an operator, given by ONNX's name, or the table's if ONNX has none."""
        if any(row.name == op and not row.op for row in self.rows):
            return "listed, but matches no ONNX operator"
        rows = self.rows_for(op, domain)
        if reached := [row for row in rows if self.reaches(row)]:
            return " or ".join(dict.fromkeys(map(self._describe_row, reached)))
        return f"no: needs level {min(row.level or 0 for row in rows)}" if rows else "no"

    def _describe_row(self, row: Row) -> str:
        words = ["any type" if set(row.types) == set(TYPES) else ", ".join(row.types)]
        if row.spatial_axes:
            words.append(f"{row.spatial_axes}-D only")
        if row.level is not None and row.level > 1:
            words.append(f"from level {row.level}")
        words += self.marks(row)
        return "; ".join([*words, "planned"] if self.planned else words)

    @cached_property
    def _by_operator(self) -> dict[tuple[str, str], list[Row]]:
        found: dict[tuple[str, str], list[Row]] = {}
        for row in self.rows:
            if row.op:
                found.setdefault((row.domain, row.op), []).append(row)
        return found

    def __repr__(self) -> str:
        return f"Target '{self.name}' with {count(len(self.rows), 'row')}"


TargetLike = str | PathLike | Target


def target_names() -> list[str]:
    return list(_built_in())


def load_target(target: TargetLike) -> Target:
    """A built-in target by name, or a CSV or JSON file, which is read anew. "FILE@1.1" is a file at that level."""
    if isinstance(target, Target):
        return target
    choices = f"A target is {listing((f'{name!r}' for name in _built_in()), last='or')}, or a CSV or JSON file's path."
    if not isinstance(target, str | os.PathLike):
        raise OxinbError(f"{choices} Got a {type(target).__name__}.")
    text = unquoted(target)
    word = text.strip().lower()
    if isinstance(target, str) and word in _built_in():
        return _built_in()[word]
    if word == DIRECTML:
        raise OxinbError(f"'{DIRECTML}' is the real provider: leave the target out for that. {choices}")
    for file, level in ((text, ""), text.rpartition("@")[::2]):
        if os.path.isfile(path := user_path(file)):  # noqa: PTH113 - this never raises
            note_read(path)
            contents = read_file(path)
            reserved = contents.name.lower() in (*_built_in(), DIRECTML, CPU, "")
            name = path.name if reserved else contents.name
            return (
                _make_target(f"{name}@{level}", contents, parse_level(level)) if level else _make_target(name, contents)
            )
    raise OxinbError(f"There is no target or file '{text}'.{suggestion(text, _built_in(), 0.7)} {choices}")


def target_or_none(target: TargetLike | None) -> Target | None:
    """Load a target. None stands for the real provider, which may also be given as "directml"."""
    if target is None or (isinstance(target, str) and target.strip().lower() == DIRECTML):
        return None
    return load_target(target)


@cache
def _built_in() -> dict[str, Target]:
    found = {}
    for name in _FILES:
        contents = read_file(bundled("data") / "targets" / f"{name}.json")
        found[name] = _make_target(name, contents)
        if contents.level is not None:
            for tenths in range(10, round(10 * contents.level) + 1):
                found[f"{name}-{tenths / 10}"] = _make_target(f"{name}-{tenths / 10}", contents, tenths / 10)
    return found


def _make_target(name: str, contents: Contents, level: float | None = None) -> Target:
    rows, notes = tuple(dict.fromkeys(contents.rows)), [*contents.notes]
    if level is None:
        level = contents.level
    if level is None:
        level = max((row.level for row in rows if row.level is not None), default=None)
    if assumed := [row.name for row in rows if row.assumed]:
        which = "" if len(assumed) == len(rows) else f" for {listing(assumed, most=4)}"
        notes.append(f"No types are stated{which}, so float32 is assumed.")
    if level is not None and any(row.level is None for row in rows):
        notes.append(f"Operators marked '{NOT_STATED}' count as present at every level.")
    known = known_operators()
    custom = [operator_key(r.domain, r.op) for r in rows if r.op and r.op not in known.get(r.domain, {}).values()]
    if custom:
        hint = operator_suggestion(custom[0], 0.9)
        notes.append(f"oxinb does not know {quoted(custom, most=4)}, so only that exact spelling matches.{hint}")
    return Target(name, rows, (*notes, _OWN_NODES), level, contents.planned)
