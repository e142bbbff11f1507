"""What real Windows machines do, on made-up replies and folders."""

import ctypes
import os
import stat
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

import oxinb
from oxinb.backends.plugins.execution import PluginExecution
from oxinb.backends.plugins.known import Library
from oxinb.runtime import installers
from oxinb.runtime.addons import setup
from oxinb.runtime.addons.record import AddOn
from oxinb.runtime.worker import machine

PRIVATE = AddOn("private", "A company's wheel", "oxinb-test-private==1.0")


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """An index in a folder, with one wheel. Neither pip nor uv is told of any other."""
    (project := tmp_path / "mirror/oxinb-test-private").mkdir(parents=True)
    name = "oxinb_test_private-1.0-py3-none-any.whl"
    with zipfile.ZipFile(project / name, "w") as wheel:
        wheel.writestr("private.py", "")
        about = {"METADATA": "Metadata-Version: 2.1\nName: oxinb-test-private\nVersion: 1.0\n", "RECORD": ""}
        for file, text in {**about, "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n"}.items():
            wheel.writestr(f"oxinb_test_private-1.0.dist-info/{file}", text)
    (project / "index.html").write_text(f'<a href="{name}">{name}</a>')
    for variable in [each for each in os.environ if each.startswith(("PIP_", "UV_"))]:
        monkeypatch.delenv(variable)
    settings = {"UV_OFFLINE": "1", "PIP_CONFIG_FILE": tmp_path / "pip.ini", "OXINB_ADDONS": tmp_path / "add ons"}
    for variable, value in settings.items():
        monkeypatch.setenv(variable, str(value))
    return project.parent


@pytest.mark.parametrize(
    ("file", "variables"),
    [
        ("[global]\nindex-url = {index}", {}),
        ("[global]\nindex-url = {empty}\n[install]\nindex-url = {index}", {}),
        ("[global]\nindex-url = {empty}\nextra-index-url =\n  {empty}2\n  {index}", {}),
        ("[global]\nno-index = true\nfind-links = missing {index}/oxinb-test-private", {}),
        ("[global]\nindex-url = {empty}", {"PIP_INDEX_URL": "{index}"}),
        ("[global]\nindex-url = {empty}", {"UV_DEFAULT_INDEX": "{index}"}),
    ],
)
def test_the_set_up_downloads_from_where_pip_does(file, variables, mirror, tmp_path, monkeypatch):
    places = {"index": mirror.as_uri(), "empty": (tmp_path / "empty").as_uri()}
    (tmp_path / "empty").mkdir(), (tmp_path / "empty2").mkdir()
    (tmp_path / "pip.ini").write_text(file.format(**places))
    for name, value in variables.items():
        monkeypatch.setenv(name, value.format(**places))
    setup.install(PRIVATE, lambda folder: "")
    assert (PRIVATE.folder / "packages/private.py").exists()


def test_uv_gets_the_systems_certificates_and_pips(mirror, tmp_path, monkeypatch):
    (tmp_path / "pip.ini").write_text("[global]\ncert = C:\\it's\\ca.pem\ntrusted-host =\n  a\n  b")
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.setattr(installers, "run", lambda *_, env, **__: env)
    wanted = {"UV_SYSTEM_CERTS": "true", "SSL_CERT_FILE": "C:\\it's\\ca.pem", "UV_INSECURE_HOST": "a b"}
    assert installers.uv_pip("install", [], tmp_path).items() >= wanted.items()


@pytest.mark.skipif(os.name == "nt", reason="A link stands in for the redirection, and modes for access lists.")
def test_a_set_up_inherits_its_access_and_is_known_by_its_real_path(mirror, tmp_path, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", mirror.as_uri())
    (real := tmp_path.resolve() / "LocalCache").mkdir()
    (tmp_path / "add ons").symlink_to(real)
    checked = Path(setup.install(PRIVATE, str))
    assert checked == PRIVATE.folder and checked.is_relative_to(real)
    assert stat.S_IMODE(checked.stat().st_mode) == stat.S_IMODE(real.stat().st_mode)


def test_a_set_up_that_cannot_be_read_counts_as_absent(tmp_path, monkeypatch):
    def denied(path, *arguments, real=os.stat, **options):
        if "setup_qb6h9yie" in str(path):
            raise PermissionError(13, "Access is denied")
        return real(path, *arguments, **options)

    monkeypatch.setenv("OXINB_ADDONS", str(tmp_path))
    (PRIVATE.home / "setup_qb6h9yie").mkdir(parents=True)
    PRIVATE.record.write_text(f"setup_qb6h9yie {PRIVATE.wheel}")
    monkeypatch.setattr(os, "stat", denied)
    assert PRIVATE.folder is None and not PRIVATE.is_current


def test_the_worker_turns_throttling_off():
    calls = []
    machine.stop_throttling(SimpleNamespace(SetProcessInformation=lambda *arguments: calls.append(arguments)))
    ((process, kind, state, size),) = calls
    assert (process.value, kind, list(state), size) == (ctypes.c_void_p(-1).value, 4, [1, 1, 0], 12)


def test_the_worker_imports_a_plug_ins_package_before_it_loads_the_library(tmp_path):
    (package := tmp_path / "onnxruntime_ep_vendor").mkdir()
    (package / "__init__.py").write_text("open(__file__ + '.imported', 'w').close()")
    (package / "vendor.dll").write_text("no library")
    with pytest.raises(oxinb.OxinbError, match="cannot be loaded"):
        PluginExecution("vendor", Library(str(package / "vendor.dll"), package.name)).find_host()
    assert (package / "__init__.py.imported").exists()
