"""An append-only file of finished rows, so that long work can be resumed."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from oxinb.errors import OxinbError
from oxinb.paths import PathLike, check_replaceable, note_read, user_path
from oxinb.results.provenance import Provenance
from oxinb.wording import listing

Row = dict[str, Any]
_FORMAT = "oxinb journal 1"


class Journal:
    """`rows` by key. On disk: a line of JSON that says what the work is, then one for each row.

    `settings` are all that a row depends on, apart from its key and the machine. Without a path nothing is written.
    """

    def __init__(self, path: PathLike | None, kind: str, settings: Mapping[str, Any], machine: Provenance) -> None:
        if not isinstance(path, str | os.PathLike | None):
            raise OxinbError(f"resume is the path of a file to keep finished rows in; not {path!r}.")
        self.rows: dict[str, Row] = {}
        self._path = None if path is None else user_path(path)
        self._header = json.loads(json.dumps({"format": _FORMAT, "kind": kind, **settings, **_identity(machine)}))
        if self._path:
            check_replaceable(self._path)
            note_read(self._path)
            try:
                self._resume(self._path)
            except OSError as error:
                raise OxinbError(f"Cannot use '{self._path}' to resume: {error.strerror or error}.") from error

    def add(self, key: str, row: Row, *, lasting: bool = True) -> None:
        """A row that is not `lasting` is measured again on resuming."""
        self.rows[key] = row
        if self._path and lasting:
            try:
                with self._path.open("ab") as file:
                    file.write(_line([key, row]))
            except OSError as error:
                raise OxinbError(f"Could not write '{self._path}': {error.strerror or error}.") from error

    def _resume(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        header = _line(self._header)
        with path.open("a+b") as file:
            file.seek(0)
            first = file.readline(2**20)
            if header.startswith(first) and first != header:  # new, or torn within its first line
                file.write(header[len(first) :])
                return
            try:
                self._check(json.loads(first))
                rest = file.read()
                whole = rest[: rest.rfind(b"\n") + 1]
                self.rows = {key: dict(row) for key, row in map(json.loads, whole.splitlines())}
            except (ValueError, TypeError, LookupError) as error:
                raise OxinbError(
                    f"'{path}' is not a file that oxinb wrote for resuming, or it is damaged. Name a new file."
                ) from error
            file.truncate(len(first) + len(whole))

    def _check(self, found: dict[str, Any]) -> None:
        if found["format"] != _FORMAT:
            raise ValueError(found["format"])
        other = [f"{k} is {found.get(k)!r} there and {v!r} here" for k, v in self._header.items() if found.get(k) != v]
        if other:
            raise OxinbError(
                f"'{self._path}' was begun with other settings or on another machine: {listing(other)}. "
                "Resume it as it was begun, or name a new file."
            )


def _identity(machine: Provenance) -> dict[str, str]:
    return {
        "adapter": listing(f"{each.name}, driver {each.driver}" for each in machine.adapters),
        "processor": machine.processor,
        "runtime": machine.runtime,
        "oxinb": machine.oxinb,
    }


def _line(value: Any) -> bytes:
    return json.dumps(value).encode("ascii") + b"\n"
