"""The worker's own copies of models and weights, kept by hash."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

_PREFIX = "oxinb-worker-"
_MOST_ENTRIES = 12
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
        self._complete: dict[str, None] = {}  # least recently used first

    def has(self, key: str) -> bool:
        if key not in self._complete or not (self.folder / key).is_dir():
            return False
        self._complete[key] = self._complete.pop(key)
        return True

    def put(self, key: str, name: str, offset: int, data: bytes, last: bool) -> None:
        file = self.folder / key / name
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with file.open("ab" if offset else "wb") as stream:
                stream.write(data)
        except OSError as error:
            shutil.rmtree(self.folder / key, ignore_errors=True)
            raise NoRoom(self.folder, error) from error
        if last:
            self._complete[key] = None
            for old in list(self._complete)[:-_MOST_ENTRIES]:
                del self._complete[old]
                shutil.rmtree(self.folder / old, ignore_errors=True)

    def model_file(self, key: str) -> Path:
        return self.folder / key / "model.onnx"

    def model(self, key: str) -> bytes:
        return self.model_file(key).read_bytes()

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

    def _require_room(self, folder: Path) -> None:
        """On a full disk the runtime cuts its files short, or fails without saying why."""
        try:
            (folder / "probe").write_bytes(bytes(_PROBE_BYTES))
        except OSError as error:
            raise NoRoom(self.folder, error) from error

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
