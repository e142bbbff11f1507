"""The Windows Python of a real set-up: its pipes, its files and its end."""

import contextlib
import json
import subprocess
import sys
import time

import psutil
import pytest

from oxinb.runtime.wine import launch
from oxinb.runtime.wine.state import setup_dir

pytestmark = [
    pytest.mark.directml,
    pytest.mark.skipif(launch.python_command() is None, reason="needs `oxinb setup wine`"),
]

ECHO = "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read())"
WRITE_AND_WAIT = """
import os, sys, tempfile
open(os.path.join(tempfile.gettempdir(), sys.argv[1]), "w").close()
print(*[name for name in os.listdir(tempfile.gettempdir()) if name.endswith(".mark")], flush=True)
sys.stdin.read()
"""


@contextlib.contextmanager
def running(command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.kill()


def eventually(condition):
    deadline = time.monotonic() + 10
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_every_byte_survives_the_pipes():
    data = bytes(range(256)) * 4096
    result = subprocess.run([*launch.python_command(), "-c", ECHO], input=data, capture_output=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, data, b"")


def test_two_workers_run_at_once_with_files_of_their_own():
    command = [*launch.python_command(), "-c", WRITE_AND_WAIT]
    with running([*command, "a.mark"]) as first, running([*command, "b.mark"]) as second:
        assert (first.stdout.readline(), second.stdout.readline()) == ("a.mark\n", "b.mark\n")


def test_nothing_outlives_a_killed_notebook():
    mark = f"{time.time_ns()}.mark"
    worker = [*launch.python_command(), "-c", WRITE_AND_WAIT, mark]
    start = "import json, subprocess, sys; subprocess.run(json.loads(sys.argv[1]), start_new_session=True)"
    with running([sys.executable, "-c", start, json.dumps(worker)]) as notebook:
        assert notebook.stdout.readline().strip() == mark
        (on_disk,) = setup_dir().glob(f"scratch/*/{mark}")
        descendants = psutil.Process(notebook.pid).children(recursive=True)
        assert "wineserver" in [process.name() for process in descendants]
        notebook.kill()
        assert eventually(lambda: all(map(has_ended, descendants)))
        assert eventually(lambda: not on_disk.parent.exists())
