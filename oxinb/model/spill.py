"""Keeps arrays in a temporary file until they are used, so that memory does not grow with the number of inputs.

The file has no name, and goes with the last value that is in it. Mapping it would leave every page that was read in
the process's resident memory.
"""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from oxinb.errors import OxinbError
from oxinb.graph.values import Array

_FEWEST_BYTES = 2**15  # a smaller array stays in memory
_FILE_BYTES = 2**28  # then a new file is started, so that a value that lives long holds little of the disk


class Spilled(Mapping[str, Any]):
    """Values by name, whose large arrays are read back when they are asked for; also those in lists and tuples.

    An array that is still in use elsewhere comes back as the same object, and so does the dict of `load`.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        written: dict[int, _Written] = {}

        def write(value: Any) -> Any:
            if not isinstance(value, np.ndarray) or value.dtype.hasobject or value.nbytes < _FEWEST_BYTES:
                return value
            return written.get(id(value)) or written.setdefault(id(value), _Written(value))

        alive = dict(values)  # or else an id could be used twice
        self._values = {name: _mapped(write, value) for name, value in alive.items()}
        self._loaded: Callable[[], _Loaded | None] = lambda: None

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> "Spilled":
        """Values that came from `load` are not written again."""
        return values.source if isinstance(values, _Loaded) else cls(values)

    def load(self) -> dict[str, Any]:
        """All the values. They stay in memory for as long as the caller keeps them."""
        if (loaded := self._loaded()) is None:
            loaded = _Loaded(self)
            loaded.source, self._loaded = self, weakref.ref(loaded)
        return loaded

    def __getitem__(self, name: str) -> Any:
        return _mapped(lambda value: value.read() if isinstance(value, _Written) else value, self._values[name])

    def __contains__(self, name: object) -> bool:
        return name in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)


class _Loaded(dict[str, Any]):
    source: Spilled


class _File:
    def __init__(self) -> None:
        self.stream = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as its arrays
        self.lock, self.size = threading.Lock(), 0
        weakref.finalize(self, self.stream.close)


_latest: weakref.WeakValueDictionary[int, _File] = weakref.WeakValueDictionary()  # by process, since a fork shares it


class _Written:
    def __init__(self, array: Array) -> None:
        self._shape, self._dtype, self._array = array.shape, array.dtype, weakref.ref(array)
        with _explained():
            if (file := _latest.get(os.getpid())) is None or file.size > _FILE_BYTES:
                file = _latest[os.getpid()] = _File()
            with file.lock:
                self._file, self._offset = file, file.stream.seek(file.size)
                file.size += file.stream.write(_bytes(np.ascontiguousarray(array)))
                file.stream.flush()

    def read(self) -> Array:
        if (array := self._array()) is None:
            array = np.empty(self._shape, self._dtype)
            with _explained(), self._file.lock:
                self._file.stream.seek(self._offset)
                self._file.stream.readinto(_bytes(array))
            self._array = weakref.ref(array)
        return array


def _bytes(array: Array) -> memoryview:
    return array.reshape(-1).view(np.uint8).data


def _mapped(change: Callable[[Any], Any], value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_mapped(change, item) for item in value)
    return change(value)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OxinbError(
            f"Cannot keep the inputs and outputs in the temporary folder: {error.strerror or error}. "
            "Free some space there, set TMPDIR to another folder, or pass fewer inputs."
        ) from error
