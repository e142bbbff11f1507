import _thread
import gc
import io
import subprocess
import sys
import threading
import time
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import psutil
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

import oxinb
from oxinb.backends.directml.execution import EXECUTION
from oxinb.runtime import host as hosts
from oxinb.runtime.worker import serve, wire
from tests.helpers import endless_loop, parse

BOTH = ["cpu", pytest.param("directml", marks=pytest.mark.directml)]


def host_of(provider):
    return hosts.local_host() if provider == "cpu" else hosts.directml_host()


def family(pid):
    assert pid  # psutil takes None for this process
    return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]


def assert_gone(processes):
    def running(process):
        try:
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 10
    while any(map(running, processes)) and time.monotonic() < deadline:
        time.sleep(0.05)
    assert not list(filter(running, processes))


@given(arrays.arrays(arrays.floating_dtypes() | arrays.integer_dtypes(), arrays.array_shapes(min_dims=0, min_side=0)))
def test_values_cross_the_wire_unchanged(array):
    stream = io.BytesIO()
    wire.send(stream, {"a": [array.T, {1: "é\n"}], "b": b"\r\n\x1a"})
    stream.seek(0)
    back = wire.receive(stream)
    np.testing.assert_array_equal(back["a"][0], array.T, strict=True)
    assert (back["a"][1], back["b"]) == ({1: "é\n"}, b"\r\n\x1a")


@pytest.mark.slow
@pytest.mark.parametrize("provider", BOTH)
@pytest.mark.parametrize("fault", ["kill", "hang", "interrupt"])
def test_a_fault_in_mid_run_leaves_nothing_behind_and_the_next_call_works(provider, fault, monkeypatch):
    healthy = oxinb.Session("sample:cnn", provider)
    stuck = oxinb.Session(endless_loop(), provider)
    with host_of(provider).reserved():
        processes = family(host_of(provider).pid)
    expected = {"kill": "ended", "hang": "OXINB_TIMEOUT", "interrupt": None}[fault]
    with (
        monkeypatch.context() as patch,
        pytest.raises(oxinb.OxinbError if expected else KeyboardInterrupt, match=expected),
    ):
        if fault == "hang":
            patch.setenv("OXINB_TIMEOUT", "1")
        else:
            victim = max(processes, key=lambda process: process.memory_info().rss)
            threading.Timer(0.5, victim.kill if fault == "kill" else _thread.interrupt_main).start()
        stuck.run({"x": [1.0]})
    assert_gone(processes)
    assert healthy.run()["scores"].shape == (1, 10)
    assert healthy.ran_on == provider


@pytest.mark.slow
@pytest.mark.parametrize("provider", BOTH)
def test_a_busy_worker_ends_with_its_notebook(provider):
    program = (
        "import oxinb; from tests.helpers import endless_loop;"
        f"s = oxinb.Session(endless_loop(), '{provider}'); print(flush=True); s.run({{'x': [1.0]}})"
    )
    with subprocess.Popen(
        [sys.executable, "-c", program], stdout=subprocess.PIPE, cwd=Path(__file__).parents[2]
    ) as notebook:
        notebook.stdout.readline()
        time.sleep(0.5)
        processes = family(notebook.pid)
        notebook.kill()
    assert len(processes) > 1
    assert_gone(processes)


def test_one_worker_serves_every_call():
    oxinb.Session("sample:cnn", "cpu").run()
    pid = hosts.local_host().pid
    oxinb.compare("sample:transformer", ["cpu", "cpu"], seconds=0)
    assert hosts.local_host().pid == pid


@pytest.mark.slow
@pytest.mark.parametrize("how", ["close", "drop"])
def test_sessions_are_released(how):
    session = oxinb.Session("sample:cnn", "cpu")
    session.run()
    handle = session._runner().session._handle
    if how == "close":
        session.close()
    del session
    gc.collect()
    with pytest.raises(oxinb.OxinbError, match=str(handle)):
        hosts.local_host().call("time", handle=handle, on_device=False, seconds=0)


def test_the_runtimes_printing_does_not_reach_the_channel(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text(
        "import os, threading, time\n"
        "def chatter():\n"
        "    while True: os.write(1, b'noise\\n'); time.sleep(0.001)\n"
        "threading.Thread(target=chatter, daemon=True).start()\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    noisy = hosts.Host([sys.executable])
    try:
        assert all(noisy.call("describe")["runtime"] for _ in range(5))
    finally:
        noisy.stop()


@pytest.mark.parametrize("provider", BOTH)
def test_external_weights_reach_the_worker(provider, tmp_path, monkeypatch):
    monkeypatch.setattr(hosts, "_CHUNK_BYTES", 1000)
    proto = parse("g (float[1, 40] x) => (float[1, 40] y) { y = MatMul(x, w) }")
    weights = np.random.default_rng(0).standard_normal((40, 40), np.float32)
    proto.graph.initializer.append(onnx.numpy_helper.from_array(weights, "w"))
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    result = oxinb.Session(tmp_path / "m.onnx", provider, fallback=False).run({"x": np.ones((1, 40))})
    np.testing.assert_allclose(result["y"][0], weights.sum(0), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "dtype"), [("bfloat16", ml_dtypes.bfloat16), ("float8e4m3fn", ml_dtypes.float8_e4m3fn)]
)
def test_types_that_numpy_lacks_keep_their_values(name, dtype):
    number = onnx.TensorProto.DataType.Value(name.upper())
    model = parse(f"g ({name}[2] x) => (float[2] y, {name}[2] z) {{ y = Cast<to=1>(x) z = Cast<to={number}>(y) }}", 21)
    result = oxinb.Session(model, "cpu").run({"x": np.array([-1, 2.5], dtype)})
    assert result["y"].tolist() == [-1, 2.5]
    assert result["z"].dtype == dtype and result["z"].tolist() == [-1, 2.5]


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("80070057", "arguments"),
        ("8007000E", "memory"),
        ("887A0002", "no such adapter"),
        ("887A0005", "removed"),
        ("887A0006", "hung"),
        ("887A0007", "was reset"),
        ("887A0020", "error of its own"),
    ],
)
def test_failure_codes_are_explained_whatever_the_language_of_windows(code, words):
    raw = f"Name:'n3' Status Message: {code} Paramètre incorrect.".encode("cp1252")
    with pytest.raises(UnicodeDecodeError) as raised:
        raw.decode()
    message = EXECUTION.explain(serve.message_of(raised.value), {"n3": "encoder/conv"})
    assert words in message and "encoder/conv" in message and "incorrect" in message


@pytest.mark.directml
def test_a_session_outlives_those_created_after_it():
    with oxinb.Session("sample:cnn", fallback=False) as older:
        expected = older.run()["scores"]
        with oxinb.Session("sample:cnn", fallback=False) as newer:
            newer.run()
        np.testing.assert_array_equal(older.run()["scores"], expected)
        oxinb.place("sample:cnn", observe=True)
        np.testing.assert_array_equal(older.run()["scores"], expected)
