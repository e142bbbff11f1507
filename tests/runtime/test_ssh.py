"""The Windows Python behind an ssh server that these tests start on the loopback address."""

import getpass
import os
import shlex
import shutil
import socket
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import psutil
import pytest

import oxinb
from oxinb.model.model import graph_of
from oxinb.runtime import ssh
from oxinb.runtime.failures import WorkerLost
from oxinb.runtime.host import directml_host
from oxinb.runtime.wine import launch
from tests.helpers import endless_loop, unavailable
from tests.runtime.test_memory import HUNGRY, TOO_MANY

pytestmark = [pytest.mark.slow, pytest.mark.directml]

LOOPBACK = "127.0.0.1"


def until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if os.name == "nt":
        pytest.skip("The server is set up for POSIX.")
    sshd, python = shutil.which("sshd", path="/usr/sbin:/usr/bin"), launch.python_command()
    if not (sshd and python and shutil.which("ssh")):
        unavailable("Needs OpenSSH's server and client, and 'oxinb setup wine'.")
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(0o755, exist_ok=True)  # the empty folder that a root sshd confines itself to
    folder = tmp_path_factory.mktemp("ssh")
    for key in ("host", "user", "other"):
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True)
    with socket.create_server((LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    files = {
        "banner": "Authorised users only\n",
        "known": f"[{LOOPBACK}]:{port} {(folder / 'host.pub').read_text()}",
        "python": f'printf "Welcome\\nNo newline here"\nexec {shlex.join(python)} "$@"\n',
        "client": f"HostName {LOOPBACK}\nPort {port}\nUser {getpass.getuser()}\nIdentitiesOnly yes\n"
        f"IdentityAgent none\nUserKnownHostsFile {folder}/known\nGlobalKnownHostsFile none\n",
        "server": f"ListenAddress {LOOPBACK}:{port}\nHostKey {folder}/host\nAuthorizedKeysFile {folder}/user.pub\n"
        f"Banner {folder}/banner\nPidFile none\nStrictModes no\nUsePAM no\nPermitUserRC no\n"
        "PasswordAuthentication no\nKbdInteractiveAuthentication no\n",
    }
    for name, text in files.items():
        (folder / name).write_text(text)
    log = folder / "log"
    log.touch()
    with subprocess.Popen([sshd, "-D", "-f", folder / "server", "-E", log]) as process:
        try:
            until(lambda: "listening" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield SimpleNamespace(folder=folder, process=psutil.Process(process.pid))
        finally:
            process.terminate()


@pytest.fixture
def connect(server, monkeypatch):
    def use(options="", key="user"):
        folder = server.folder
        command = f"ssh -F {folder}/client -i {folder}/{key} {options} {LOOPBACK} sh {folder}/python"
        monkeypatch.setenv("OXINB_DIRECTML_PYTHON", command)

    use()
    yield use
    remote = server.process.children(recursive=True)
    directml_host().stop()
    until(lambda: all(map(gone, remote)))


def test_place_and_compare_share_no_files(connect, tmp_path):
    file = tmp_path / "cnn.onnx"
    onnx.save(oxinb.load("sample:cnn").to_proto(), file, save_as_external_data=True, size_threshold=512)
    assert graph_of(oxinb.load(file)).weight_files
    run = oxinb.compare(file, seconds=0.02, fallback=False)
    assert run.passed and list(run.latency["ran_on"]) == ["cpu", "directml"] and run.provenance.wine
    assert oxinb.place(file, observe=True).counts["directml"] > 0


def test_a_dropped_link_is_an_error_and_the_next_call_works(connect, server):
    session = oxinb.Session(endless_loop(), "directml")
    remote = server.process.children(recursive=True)
    link = [each for each in remote if each.name().startswith("sshd")]
    threading.Timer(0.5, lambda: [each.kill() for each in link]).start()
    with pytest.raises(oxinb.OxinbError, match="lost its connection"):
        session.run({"x": np.ones(1, np.float32)})
    until(lambda: all(map(gone, remote)))
    assert oxinb.place("sample:cnn", observe=True).source == "observed"


def test_a_refused_connection_is_explained(connect):
    with socket.socket() as closed:
        closed.bind((LOOPBACK, 0))
        connect(f"-p {closed.getsockname()[1]}")
        with pytest.raises(oxinb.OxinbError, match="Connection refused"):
            oxinb.place("sample:cnn", observe=True)


@pytest.mark.parametrize(
    ("options", "key", "words"),
    [("-oUserKnownHostsFile=none", "user", "Host key verification failed"), ("", "other", "Permission denied")],
)
def test_ssh_asks_nothing(connect, monkeypatch, tmp_path, options, key, words):
    ask = tmp_path / "ask"
    ask.write_text(f"#!/bin/sh\ntouch {tmp_path}/asked\n")
    ask.chmod(0o700)
    monkeypatch.setenv("SSH_ASKPASS", str(ask))
    monkeypatch.setenv("SSH_ASKPASS_REQUIRE", "force")
    connect(options, key)
    with pytest.raises(WorkerLost, match=f"Check in a terminal.*{words}"):
        directml_host().call("describe")
    assert not (tmp_path / "asked").exists()


def test_the_memory_ceiling_holds_on_the_other_machine(connect, monkeypatch):
    monkeypatch.setenv("OXINB_MEMORY_GB", "1.2")
    with pytest.raises(oxinb.OxinbError, match=r"memory ceiling of 1\.2 GB"):
        oxinb.compare(HUNGRY, inputs=TOO_MANY, seconds=0)
    assert oxinb.Session(HUNGRY, fallback=False).run({"n": [5]})["y"] == 5


@pytest.mark.parametrize("quote", "\"'")
def test_a_python_whose_path_has_spaces(connect, server, quote, tmp_path, monkeypatch):
    (python := tmp_path / "Program Files (x86)" / "python").parent.mkdir()
    python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)
    command = f"ssh -F {server.folder}/client {LOOPBACK} -i {server.folder}/user {quote}{python}{quote}"
    monkeypatch.setenv("OXINB_DIRECTML_PYTHON", command)
    assert "CPUExecutionProvider" in directml_host().facts["providers"]


@pytest.mark.parametrize(
    ("words", "sent"),
    [
        ([r"C:\Program Files\Python 3\python.exe", "-B"], r'"C:\Program Files\Python 3\python.exe" -B'),
        (["~/my env/bin/python"], '~/"my env/bin/python"'),
        ([r"C:\R&D O'Neil\python.exe"], '"' + r"C:\R&D O'Neil\python.exe" + '"'),
        (["/home/me/run.sh", "venv/bin/python"], None),
        (["/usr/bin/env venv/bin/python"], None),
        ([r"/home/my\ env/bin/python"], None),
        (["conda run -n x python"], None),
        (["/usr/bin/env A=1 /opt/python"], None),
        ([r"C:\tools\uv.exe", "run", r"env\python.exe"], None),
    ],
)
def test_only_a_path_is_quoted(words, sent):
    assert " ".join(ssh.unattended(["ssh", "pc", *words])).partition(" pc ")[2] == (sent or " ".join(words))
