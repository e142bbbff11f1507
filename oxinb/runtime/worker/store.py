"""The worker's own copies of models and weights, kept by hash."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

_PREFIX = "oxinb-worker-"
_FEWEST_ENTRIES = 12
_TIMES_THE_LARGEST = 4  # room for more entries, so that the pieces of a large model do not push it out
_LEAST_BYTES = 2**20  # that an entry counts as
_PROBE_BYTES = 2**16


class NoRoom(Exception):
    """The temporary folder cannot be written to, which is no fault of the model."""

    def __init__(self, folder: Path, error: OSError) -> None:
        super().__init__(
            f"The model does not fit in the temporary folder '{folder.parent}': {error.strerror}. "
            "Make room there, or set TMPDIR (TEMP on Windows) to another folder."
        )


class Store:
    """A temporary folder of entries. An entry is a folder: a model, or a model's external weights."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
        self._complete: dict[str, int] = {}  # their bytes, least recently used first

    def has(self, key: str) -> bool:
        if key not in self._complete or not (self.folder / key).is_dir():
            return False
        self._complete[key] = self._complete.pop(key)
        return True

    def put(self, key: str, name: str, offset: int, data: Any, last: bool) -> None:
        file = self.folder / key / name
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("ab" if offset else "wb") as stream:
                stream.write(data)
        except OSError as error:
            shutil.rmtree(self.folder / key, ignore_errors=True)
            raise NoRoom(self.folder, error) from error
        if last:
            size = sum(part.stat().st_size for part in (self.folder / key).rglob("*"))
            self._complete[key] = max(size, _LEAST_BYTES)
            self._make_room()

    def model_file(self, setup: dict[str, Any]) -> Path:
        return self.folder / str(setup["model"]) / "model.onnx"

    def model(self, setup: dict[str, Any]) -> str | bytes:
        """What to create a session from: the model's path, as an application would, which spares two copies.

        With external weights it is the model's bytes, since only then does the runtime look in another folder.
        """
        file = self.model_file(setup)
        return file.read_bytes() if setup["weights"] else str(file)

    @contextmanager
    def in_scratch_folder(self) -> Iterator[None]:
        """Have the runtime write by relative names: it fails on a full path with letters that the code page lacks."""
        before = Path.cwd()
        with tempfile.TemporaryDirectory(dir=self.folder, ignore_cleanup_errors=True) as folder:
            os.chdir(folder)
            try:
                yield
            finally:
                os.chdir(before)
                self._require_room(Path(folder))

    def sweep(self, name: str) -> None:
        """Remove the folder of the worker that this one replaces, which had no chance to."""
        if name.startswith(_PREFIX):
            shutil.rmtree(self.folder.with_name(name), ignore_errors=True)

    def _make_room(self) -> None:
        for old in list(self._complete)[:-_FEWEST_ENTRIES]:
            if sum(sizes := self._complete.values()) > _TIMES_THE_LARGEST * max(sizes):
                del self._complete[old]
                shutil.rmtree(self.folder / old, ignore_errors=True)

    def _require_room(self, folder: Path) -> None:
        """On a full disk the runtime cuts its files short, or fails without saying why."""
        try:
            (folder / "probe").write_bytes(bytes(_PROBE_BYTES))
        except OSError as error:
            raise NoRoom(self.folder, error) from error

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
