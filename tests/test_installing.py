"""What someone meets before oxinb runs at all."""

import os
import subprocess
import sys
import tomllib

import pytest

import oxinb
from oxinb.runtime.host import Host
from oxinb.runtime.installers import uv_pip

run = pytest.importorskip("run")


@pytest.mark.parametrize(
    ("version", "platform", "words"),
    [((3, 14), "win-arm64", "Arm"), ((3, 11), "win32", "32 bits"), ((3, 15), "linux-x86_64", "3.11 to 3.14")],
)
def test_a_python_without_wheels_is_told_so(version, platform, words):
    assert words in run.why_unsupported(version, platform)
    assert not any(run.why_unsupported((3, 14), each) for each in ("win-amd64", "macosx-14.0-arm64", "linux-aarch64"))


@pytest.mark.slow
def test_a_user_gets_no_tools_of_development(tmp_path, monkeypatch):
    installs = []
    monkeypatch.setattr(run, "VENV", tmp_path)
    monkeypatch.setattr(run.venv, "create", lambda *_, **__: None)
    monkeypatch.setattr(run, "PYTHON", sys.executable)
    monkeypatch.setattr(
        run.subprocess, "call", lambda command, **_: installs.extend(command[-1:] * ("pip" in command)) or 0
    )
    for command in ("--version", "--version", "test", "check", "--version"):
        run.main([command])
    assert installs == [".", ".[dev]"]


@pytest.mark.parametrize("package", ["onnx", "onnxruntime"])
def test_a_missing_visual_cpp_runtime_is_named(package, tmp_path, monkeypatch):
    message = f"DLL load failed while importing {package}: Das angegebene Modul wurde nicht gefunden."
    (tmp_path / f"{package}.py").write_text(f"raise ImportError({message!r})")
    monkeypatch.setenv("PYTHONPATH", os.fspath(tmp_path))
    if package == "onnx":
        assert (
            "Visual C++"
            in subprocess.run([sys.executable, "-c", "import oxinb"], capture_output=True, text=True).stderr
        )
    else:
        with pytest.raises(oxinb.OxinbError, match=r"Visual C\+\+"):
            Host([sys.executable]).call("describe")


@pytest.mark.slow
@pytest.mark.parametrize("beside", ["transformers>=4.50,<5 optimum-onnx>=0.1 torch", "transformers>=5,<6 torch"])
def test_it_resolves_beside_the_tools_that_export_models(beside, tmp_path):
    """Only metadata is fetched. It is for Windows, where torch does not bring CUDA's packages."""
    own = tomllib.loads((run.ROOT / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    (tmp_path / "wanted.in").write_text("\n".join([*own, *beside.split()]))
    options = ["--python-platform", "windows", "--only-binary", ":all:", "--cache-dir", "cache"]
    assert any(
        line.startswith("onnxruntime-directml==") for line in uv_pip("compile", ["wanted.in", *options], tmp_path)
    )
