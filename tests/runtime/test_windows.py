"""What differs on Windows. On Linux, the last test runs the others in the Wine set-up's Windows Python."""

import os
import subprocess
import sys
import tempfile
import venv
from importlib import metadata
from pathlib import Path

import numpy as np
import onnx
import pytest

import oxinb
from oxinb.runtime import host as hosts
from oxinb.runtime.wine import launch
from scripts import windows_suite
from tests.helpers import CASES, awkwardly_named, case, endless_loop, parse
from tests.runtime.test_worker import assert_gone, family

on_windows = pytest.mark.skipif(sys.platform != "win32", reason="Needs a Windows Python.")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """No one code page holds this name. It is also the cache, and the temporary folder of a new worker."""
    folder = tmp_path / "Zoë & 模型 (100%) да"
    folder.mkdir()
    for name in ("TEMP", "TMP", "OXINB_CACHE"):
        monkeypatch.setenv(name, str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    hosts.stop_workers()
    yield folder
    hosts.stop_workers()


@on_windows
def test_the_markers_bring_one_runtime():
    assert metadata.packages_distributions()["onnxruntime"] == ["onnxruntime-directml"]


@on_windows
@pytest.mark.directml
def test_this_python_lists_the_adapters_and_runs_directml():
    assert hosts.directml_host() is hosts.local_host()
    adapters = hosts.local_host().call("adapters")
    assert [each["device_id"] for each in adapters] == list(range(len(adapters)))
    assert all(each["name"].isprintable() and each["name"] for each in adapters)
    assert sum(each["high_performance"] for each in adapters) <= 1
    assert oxinb.devices()["adapter"].tolist()[1:] == [each["name"] for each in adapters]


@on_windows
@pytest.mark.directml
def test_files_with_spaces_and_other_alphabets(folder):
    proto = parse("g (float[1, 40] x) => (float[1, 40] y) { y = MatMul(x, w) }")
    weights = np.random.default_rng(0).standard_normal((40, 40), np.float32)
    tensor = onnx.numpy_helper.from_array(weights, "w")
    onnx.external_data_helper.set_external_data(tensor, "poids é 权重.data")
    tensor.ClearField("raw_data")
    proto.graph.initializer.append(tensor)
    (folder / "poids é 权重.data").write_bytes(weights.tobytes())
    (folder / "modèle 一.ONNX").write_bytes(proto.SerializeToString())

    model = oxinb.load(f'"{folder / "modèle 一.ONNX"}"')  # as Explorer's "Copy as path" gives it
    with oxinb.Session(model, fallback=False) as session:
        np.testing.assert_allclose(session.run({"x": np.ones((1, 40))})["y"][0], weights.sum(0), atol=1e-3)
    assert Path(hosts.local_host().facts["folder"]).parent.samefile(folder)
    assert oxinb.place(model, observe=True).counts["directml"] == 1
    assert "MatMul" in oxinb.profile(model, runs=1).to_json()
    run = oxinb.compare(model, seconds=0, fallback=False)
    run.save(folder / "résultat 二.oxinb")
    assert oxinb.load_run(folder / "résultat 二.oxinb").passed

    model.save(folder / "copie 三.onnx")
    copied = oxinb.Session(folder / "copie 三.onnx", "cpu").run({"x": np.ones((1, 40))})
    np.testing.assert_allclose(copied["y"][0], weights.sum(0), atol=1e-3)


@on_windows
@pytest.mark.directml
def test_a_model_without_large_weights_is_placed_and_profiled_from_such_a_temporary_folder(folder):
    placement = oxinb.place(case("hardswish"), observe=True)
    assert placement.counts == CASES["hardswish"]["counts"]
    assert "Unicode" not in placement.to_json()
    assert not oxinb.place(case("hardswish"), observe=False)._failure
    assert len(oxinb.profile(case("hardswish"), runs=1).table)


@on_windows
@pytest.mark.parametrize("what", ["run", "report", "model"])
def test_saving_over_an_open_file_is_explained_and_loses_nothing(what, tmp_path):
    model = oxinb.load(case("conv_small"))
    placement = oxinb.place(model, observe=False)
    name, save = {
        "run": ("a.oxinb", placement.save),
        "report": ("a.html", placement.report),
        "model": ("a.onnx", model.save),
    }[what]
    target = tmp_path / name
    target.write_bytes(b"earlier")
    with target.open("rb"), pytest.raises(oxinb.OxinbError, match=f"{name}.*open in another program"):
        save(target)
    assert (os.listdir(tmp_path), target.read_bytes()) == ([name], b"earlier")  # noqa: PTH208
    save(target)
    assert target.read_bytes() != b"earlier"


@on_windows
def test_a_loaded_model_and_a_loaded_run_lock_nothing(tmp_path):
    oxinb.load(case("conv_small")).save(tmp_path / "m.onnx")
    run = oxinb.compare(oxinb.load(tmp_path / "m.onnx"), ["cpu"], seconds=0)
    run.save(tmp_path / "r.oxinb")
    oxinb.load_run(tmp_path / "r.oxinb").save(tmp_path / "r.oxinb")
    for file in list(tmp_path.iterdir()):
        file.unlink()
    assert not list(tmp_path.iterdir())


@on_windows
def test_a_stopped_worker_leaves_no_process_and_no_files(folder, monkeypatch):
    stuck = oxinb.Session(endless_loop(), "cpu")
    processes = family(hosts.local_host().pid)
    assert list(folder.glob("oxinb-worker-*"))
    monkeypatch.setenv("OXINB_TIMEOUT", "0.5")
    with pytest.raises(oxinb.OxinbError, match="OXINB_TIMEOUT"):
        stuck.run()
    assert_gone(processes)
    assert not list(folder.glob("oxinb-worker-*"))


@on_windows
def test_the_worker_behind_a_virtual_environments_launcher_is_killed_too(folder):
    venv.create(folder / "env")
    packages = Path(np.__file__).parents[1]
    (folder / "env/Lib/site-packages/outer.pth").write_text(f"import sys; sys.path.append({str(packages)!a})", "ascii")
    host = hosts.Host([str(folder / "env/Scripts/python.exe")])
    assert "DmlExecutionProvider" in host.facts["providers"]
    processes = family(host.pid)
    host._process.kill()
    assert len(processes) > 1
    assert_gone(processes)


@on_windows
def test_the_command_prints_and_exports_names_that_the_code_page_lacks(folder):
    (folder / "模型.onnx").write_bytes(awkwardly_named().SerializeToString())
    files = ["--charts", folder, "--tables", folder, "--report", folder / "报告.html"]
    command = [sys.executable, "-m", "oxinb", "place", folder / "模型.onnx", "--predict", *files]
    done = subprocess.run(command, capture_output=True, env={**os.environ, "PYTHONIOENCODING": "cp437"})
    assert done.returncode == 0, done.stderr
    assert "模型".encode("ascii", "backslashreplace") in done.stdout
    assert all("卷积层" in (folder / name).read_text("utf-8") for name in ("报告.html", "nodes.csv"))
    assert b"\r\r" not in (folder / "nodes.csv").read_bytes()
    assert next(folder.glob("*.png")).read_bytes().startswith(b"\x89PNG\r\n")


@on_windows
def test_a_message_in_the_systems_language_is_read_in_utf8_mode_too():
    script = (
        "from oxinb.runtime.worker.serve import message_of; text = bytes([0xE8, 0xE9]); "
        "assert message_of(UnicodeDecodeError('utf-8', text, 0, 1, '')) == text.decode('mbcs')"
    )
    assert subprocess.run([sys.executable, "-X", "utf8", "-c", script]).returncode == 0


@pytest.mark.slow
@pytest.mark.directml
def test_the_wheel_passes_these_tests_in_a_windows_python():
    if launch.python_command() is None:
        pytest.skip("Needs the Wine set-up.")
    with windows_suite.installed() as setup:
        command = windows_suite.pytest_command(setup, ["-q", "tests/runtime/test_windows.py", "-k", "not the_wheel"])
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "skipped" not in done.stdout, done.stdout + done.stderr
