"""One worker process: starting it, exchanging messages under a time limit, and ending it."""

import base64
import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
import zlib
from collections.abc import Callable, Mapping, Sequence
from concurrent import futures
from importlib import resources
from typing import IO, Any

import psutil

from oxinb.activity import stop_if_cancelled
from oxinb.errors import missing_library
from oxinb.runtime import ssh
from oxinb.runtime.failures import Ending, WorkerLost
from oxinb.runtime.memory import MemoryWatch, configured_ceiling, over_ceiling
from oxinb.runtime.worker import wire
from oxinb.wording import shorten

_POLL_SECONDS = 0.025  # also how often memory is checked
_STARTING = "starting"

# Makes the sources importable as the package `oxinb_worker`, with nothing written to disk.
_LOADER = """
import importlib.util, os, sys, traceback
class Finder:
    def find_spec(self, name, path, target=None):
        if name.partition(".")[0] == "oxinb_worker":
            return importlib.util.spec_from_loader(name, self, is_package="." not in name)
    def create_module(self, spec):
        return None
    def exec_module(self, module):
        file = module.__file__ = (module.__name__.partition(".")[2] or "__init__") + ".py"
        exec(compile(SOURCES[file], file, "exec"), vars(module))
sys.meta_path.insert(0, Finder())
sys.path[:] = filter(None, sys.path)
try:
    importlib.import_module("oxinb_worker.serve").main()
except BaseException:
    traceback.print_exc()
os._exit(1)
"""

# Ends the worker once the notebook has gone. The worker cannot, while the runtime holds its interpreter's lock.
_GUARD = """
import contextlib, psutil, sys
worker = psutil.Process(int(sys.argv[1]))
sys.stdin.read()
for left in psutil.wait_procs([worker], 2)[1]:
    for member in [*left.children(recursive=True), left]:
        with contextlib.suppress(psutil.Error):
            member.kill()
"""


def _start(
    command: Sequence[str], stdout: int, stderr: IO[bytes] | int, variables: Mapping[str, str]
) -> "subprocess.Popen[bytes]":
    """A variable that is a search path goes before what the user has there."""
    searched = (name for name in variables if name.endswith("PATH") and os.environ.get(name))
    paths = {name: variables[name] + os.pathsep + os.environ[name] for name in searched}
    return subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=stdout,
        stderr=stderr,
        env={**os.environ, **variables, **paths, "PYTHONSTARTUP": ""},
        # A group of its own, so that interrupting an unrelated cell does not reach it.
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
    )


def _bootstrap() -> bytes:
    """One line for Python's prompt. A `-c` argument would be taken apart by the shell behind ssh."""
    files = resources.files("oxinb.runtime.worker").iterdir()
    sources = {file.name: file.read_text("utf-8") for file in files if file.name.endswith(".py")}
    program = base64.b64encode(zlib.compress(f"SOURCES = {json.dumps(sources)}{_LOADER}".encode()))
    return b"import base64, zlib; exec(zlib.decompress(base64.b64decode(b'%b')))\n" % program


class Process:
    def __init__(self, command: Sequence[str], variables: Mapping[str, str], time_limit: float) -> None:
        configured_ceiling()  # refuses a bad setting before anything starts
        self._command, self._variables, self._title = command, variables, shorten(" ".join(command), 80)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the process
        # Pipes cannot be read with a time limit on Windows, so a thread does it. It also starts the
        # process, because on Linux a sandbox ends with the thread that started it.
        self._thread = futures.ThreadPoolExecutor(1, thread_name_prefix="oxinb-worker")
        try:
            self._child = self._thread.submit(self._spawn).result()
        except OSError as error:
            self._thread.shutdown()
            self._log.close()
            raise WorkerLost(f"Could not start '{' '.join(command)}': {error.strerror}.") from error
        self._guard = _start(
            [sys.executable, "-P", "-c", _GUARD, str(self.pid)], subprocess.DEVNULL, subprocess.DEVNULL, {}
        )
        self._memory = MemoryWatch(self.pid)
        self._wait_for(self._greet, time_limit, _STARTING)
        self._memory.list_family()

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def alive(self) -> bool:
        return self._child.poll() is None

    def exchange(self, request: dict[str, Any], time_limit: float, doing: str) -> Any:
        def talk() -> Any:
            assert self._child.stdin and self._child.stdout
            wire.send(self._child.stdin, {**request, "time_limit": time_limit})
            return wire.receive(self._child.stdout)

        return self._wait_for(talk, time_limit, doing)

    def kill(self) -> None:
        """End the process and all that it started: on Windows a virtual environment's python.exe is a launcher."""
        for member in self._memory.list_family() if self.alive else ():
            with contextlib.suppress(psutil.Error):
                member.kill()
        for process in (self._child, self._guard):
            process.kill()
            process.wait()
        self._thread.shutdown(wait=False)
        for stream in (self._child.stdin, self._child.stdout, self._guard.stdin, self._log):
            with contextlib.suppress(OSError):
                assert stream
                stream.close()

    def finish(self) -> None:
        """Give an idle worker a moment to remove its files, then end it."""
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):
            assert self._child.stdin
            self._child.stdin.close()
            self._child.wait(2)
        self.kill()

    def _spawn(self) -> "subprocess.Popen[bytes]":
        return _start([*ssh.unattended(self._command), "-u", "-q", "-i"], subprocess.PIPE, self._log, self._variables)

    def _greet(self) -> None:
        assert self._child.stdin and self._child.stdout
        self._child.stdin.write(_bootstrap())
        self._child.stdin.flush()
        if wire.READY not in self._child.stdout:  # skips whatever a login shell prints first
            raise EOFError

    def _wait_for(self, task: Callable[[], Any], time_limit: float, doing: str) -> Any:
        deadline = time.monotonic() + time_limit
        try:
            future = self._thread.submit(task)
            while not futures.wait([future], _POLL_SECONDS).done:
                stop_if_cancelled()
                self._memory.check(doing)
                if time.monotonic() > deadline:
                    raise WorkerLost(self._timeout_message(time_limit, doing), Ending.TIMED_OUT)
            try:
                return future.result()
            except (EOFError, OSError, json.JSONDecodeError) as error:
                raise self._lost(doing) from error
            except MemoryError as error:
                raise WorkerLost("The outputs do not fit in this process's memory.", Ending.OVER_CEILING) from error
        except BaseException:
            # Also on an interruption: a call into the runtime cannot be stopped in any other way.
            self.kill()
            raise

    def _timeout_message(self, time_limit: float, doing: str) -> str:
        stopped = f"The worker gave no answer for {time_limit:g} s while {doing}, and was stopped."
        if doing == _STARTING:
            return f"{stopped} Check that '{self._title}' starts Python without asking anything.{self._last_log_line()}"
        return f"{stopped} If the model is just slow, set OXINB_TIMEOUT to more seconds."

    def _lost(self, doing: str) -> WorkerLost:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(1)
        if found := re.search(rf"{wire.OVER_CEILING} (\d+)", self._log_tail()):
            return over_ceiling(int(found[1]), doing)
        code = self._child.returncode
        if remedy := missing_library(self._log_tail()):
            return WorkerLost(f"The worker ({self._title}) cannot load a library.{self._last_log_line()} {remedy}")
        return WorkerLost(
            f"The worker ({self._title}) ended or lost its connection while {doing} (exit code {code}). "
            f"The next call starts a new one.{ssh.remedy(self._command, code)}{self._last_log_line()}",
            exit_code=code,
        )

    def _log_tail(self) -> str:
        self._log.seek(max(0, self._log.seek(0, os.SEEK_END) - 2000))
        return self._log.read().replace(b"\0", b"").decode(errors="replace").replace(">>> ", "")

    def _last_log_line(self) -> str:
        lines = reversed(self._log_tail().split("\n"))
        return next((f" Its last words: {shorten(line, 300)}" for line in lines if line.strip()), "")
