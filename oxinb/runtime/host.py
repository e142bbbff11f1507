"""A Python that runs models for the notebook. It keeps one worker alive, and replaces it when it is lost."""

import atexit
import hashlib
import os
import shlex
import shutil
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from oxinb.activity import Watcher, stop_if_cancelled, watcher
from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.serialising import pieces
from oxinb.runtime import memory
from oxinb.runtime.addons.record import ADDONS, PACKAGES
from oxinb.runtime.failures import ProviderAbsent, RuntimeFailure, WorkerLost, explain
from oxinb.runtime.process import Process
from oxinb.runtime.providers import WINDOWSML
from oxinb.runtime.wine import launch

Variables = tuple[tuple[str, str], ...]

COMMAND_VARIABLE, WINDOWSML_VARIABLE = "OXINB_DIRECTML_PYTHON", "OXINB_WINDOWSML_PYTHON"
WINDOWSML_WHEEL = "onnxruntime-windowsml"
_DEFAULT_TIME_LIMIT = 300.0
_START_TIME_LIMIT = 60.0
_PATIENCE_SECONDS = 5
_CHUNK_BYTES = 16 * 2**20


def time_limit() -> float:
    setting = os.environ.get("OXINB_TIMEOUT") or _DEFAULT_TIME_LIMIT
    try:
        return float(setting)
    except ValueError:
        raise OxinbError(f"OXINB_TIMEOUT is a number of seconds, not '{setting}'.") from None


class Host:
    def __init__(self, command: Sequence[str], variables: Variables = ()) -> None:
        self.command, self.variables = tuple(command), variables
        self.is_local = self.command == (sys.executable,)
        self.is_here = self.is_local or launch.is_wine(self.command)  # or else it may be on another machine
        self.generation = 0  # counts workers, so that a session can tell that its own has gone
        self.unused_sessions: deque[int] = deque()  # filled by the garbage collector, which must not block
        self._process: Process | None = None
        self._facts: dict[str, Any] = {}
        self._lock = threading.RLock()
        self._holder: Watcher | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker belongs to one process, so a copy finds or starts its own."""
        return host_for, (self.command, self.variables)

    @property
    def facts(self) -> dict[str, Any]:
        """Runtime version, providers, system and the like."""
        if not self._facts:
            self.call("describe")
        return self._facts

    @property
    def is_windowsml(self) -> bool:
        return bool(self.facts["wheel"] == WINDOWSML_WHEEL)

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process and self._process.alive else None

    @contextmanager
    def reserved(self) -> Iterator[None]:
        """Hold a live worker for this thread alone: DirectML is not thread-safe, and timings need quiet."""
        impatient = time.monotonic() + _PATIENCE_SECONDS
        while not self._lock.acquire(timeout=0.05):
            stop_if_cancelled()
            # While a cell waits, the kernel hears no click, so nobody could cancel what it waits for.
            if (holder := self._holder) and not watcher() and time.monotonic() > impatient:
                holder.make_way()
        outer, self._holder = self._holder, watcher()
        try:
            stop_if_cancelled()
            if self.pid is None:
                self._start()
            yield
        finally:
            self._holder = outer
            self._lock.release()

    def call(self, operation: str, doing: str = "answering", extra_seconds: float = 0, **arguments: Any) -> Any:
        with self.reserved():
            assert self._process
            release = [self.unused_sessions.popleft() for _ in range(len(self.unused_sessions))]
            request = {"operation": operation, "arguments": arguments, "release": release}
            try:
                reply = self._process.exchange(request, time_limit() + extra_seconds, doing)
            except BaseException:
                self.stop()
                raise
            if reply.get("no_room"):
                raise OxinbError(reply["failure"])
            if "failure" in reply:
                raise RuntimeFailure(explain(reply["failure"]), reply["failure"])
            return reply["result"]

    def upload(self, graph: ModelGraph) -> dict[str, str | None]:
        """Make sure that the worker has the model and its weights, and return how it knows them."""
        weights = self._upload_weights(graph.weights_folder, graph.weight_files) if graph.weights_folder else None
        if not self.call("has", key=graph.digest):
            offset, chunk = 0, bytearray()
            for piece in pieces(graph.proto):
                chunk += piece
                if len(chunk) >= _CHUNK_BYTES:
                    self._put(graph.digest, "model.onnx", offset, chunk, last=False)
                    offset, chunk = offset + len(chunk), bytearray()
            self._put(graph.digest, "model.onnx", offset, chunk, last=True)
        return {"model": graph.digest, "weights": weights}

    def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            process.finish()
            if self.is_local and self._facts:
                shutil.rmtree(self._facts["folder"], ignore_errors=True)

    def _start(self) -> None:
        self.stop()
        abandoned = self._facts.get("folder")
        self._process = Process(self.command, dict(self.variables), _START_TIME_LIMIT)
        self.generation += 1
        self._facts = self.call("describe", extra_seconds=_START_TIME_LIMIT)
        if not self.is_here:
            self.call("guard_memory", ceiling=memory.configured_ceiling(), share=memory.SHARE_OF_FREE)
        if abandoned:
            self.call("sweep", extra_seconds=_START_TIME_LIMIT, name=PureWindowsPath(abandoned).name)

    def _upload_weights(self, folder: Path, names: list[str]) -> str | None:
        if self.is_local or not names:
            return str(folder) if names else None
        try:
            # Hashing gigabytes would take longer than sending them, so the key is where and when they were written.
            stats = {name: (folder / name).stat() for name in names}
            stamp = [(str(folder), name, stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()]
            key = hashlib.sha256(repr(stamp).encode()).hexdigest()
            if not self.call("has", key=key):
                for name, stat in stats.items():
                    with (folder / name).open("rb") as stream:
                        for offset in range(0, stat.st_size or 1, _CHUNK_BYTES):
                            last = name == names[-1] and offset + _CHUNK_BYTES >= stat.st_size
                            self._put(key, name, offset, stream.read(_CHUNK_BYTES), last=last)
        except OSError as error:
            raise OxinbError(f"Cannot read the weights file '{error.filename}': {error.strerror}.") from error
        return key

    def _put(self, key: str, name: str, offset: int, data: bytes | bytearray, *, last: bool) -> None:
        block = np.frombuffer(data, np.uint8)  # an array crosses the channel without being copied
        self.call("put", "receiving the model", key=key, name=name, offset=offset, data=block, last=last)


_hosts: dict[tuple[int, tuple[str, ...], Variables], Host] = {}


def host_for(command: Sequence[str], variables: Variables = ()) -> Host:
    # By process id too: a forked child must not talk to its parent's worker.
    return _hosts.setdefault((os.getpid(), tuple(command), variables), Host(command, variables))


def local_host(variables: Variables = ()) -> Host:
    return host_for([sys.executable], variables)


def directml_host() -> Host:
    """Where DirectML is, if it is anywhere: the user's command, else the Wine set-up, else this Python."""
    if setting := os.environ.get(COMMAND_VARIABLE, "").strip():
        return host_for(_split_command(COMMAND_VARIABLE, setting))
    return host_for(launch.python_command() or [sys.executable])


def windowsml_host() -> Host:
    """The user's command for it, else DirectML's own Python if that has the wheel, else the set-up."""
    if setting := os.environ.get(WINDOWSML_VARIABLE, "").strip():
        return host_for(_split_command(WINDOWSML_VARIABLE, setting))
    with suppress(WorkerLost):
        if not launch.is_wine((usual := directml_host()).command) and usual.is_windowsml:
            return usual
    if folder := ADDONS[WINDOWSML].folder:
        return windowsml_host_in(folder)
    raise ProviderAbsent(ADDONS[WINDOWSML].how_to_add)


def windowsml_host_in(folder: Path) -> Host:
    """The Python that has DirectML, with the set-up's wheel in front of its own."""
    if sys.platform == "win32":
        return local_host((("PYTHONPATH", str(folder / PACKAGES)),))
    if command := launch.python_command():
        return host_for(command, ((launch.PACKAGES_VARIABLE, str(folder / PACKAGES)),))
    raise ProviderAbsent(f"{ADDONS[WINDOWSML].title} needs Windows. Run 'oxinb setup wine'.")


def _split_command(variable: str, setting: str) -> list[str]:
    if os.path.isfile(setting):  # noqa: PTH113 - Path.is_file raises on a long command
        return [setting]
    lexer = shlex.shlex(setting, posix=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    lexer.escape = ""  # backslashes belong to Windows paths
    try:
        return list(lexer)
    except ValueError as error:
        raise OxinbError(f"{variable} is not a command that can be read ({error}): {setting}") from error


@atexit.register
def stop_workers() -> None:
    for (pid, *_), host in list(_hosts.items()):
        if pid == os.getpid():
            host.stop()
