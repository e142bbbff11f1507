import os
import sys

import matplotlib
import pytest
from hypothesis import settings

import oxinb
from oxinb.advice.memo import Memo
from oxinb.runtime.addons.record import ADDONS, FOLDER_VARIABLE
from oxinb.runtime.host import COMMAND_VARIABLE, WINDOWSML_VARIABLE
from scripts.public_models import PUBLIC_MODELS
from tests.helpers import unavailable

matplotlib.use("agg")
settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
_SET_UP = {
    FOLDER_VARIABLE: str(ADDONS["webgpu"].home.parent),
    WINDOWSML_VARIABLE: os.environ.get(WINDOWSML_VARIABLE, ""),
}
_DIRECTML_COMMAND, _SEES_DIRECTML = os.environ.get(COMMAND_VARIABLE, ""), pytest.StashKey()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep DirectML's tests in one process, so that one Wine runs at a time, and the others with their fixtures."""
    for item in items:
        if "directml" in item.fixturenames:
            item.add_marker("directml")
        shares = item.path.parent if "lab" in item.fixturenames else item.path
        item.add_marker(pytest.mark.xdist_group("directml" if item.get_closest_marker("directml") else shares.stem))
    items.sort(key=lambda item: not item.get_closest_marker("directml"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """Hide Wine from an unmarked test. This is a hook, because it must come before the fixtures of any scope."""
    is_marked = bool(item.get_closest_marker("directml"))
    if item.config.stash.get(_SEES_DIRECTML, True) != is_marked:  # or else a module's own setting would be undone
        item.config.stash[_SEES_DIRECTML] = is_marked
        os.environ[COMMAND_VARIABLE] = _DIRECTML_COMMAND if is_marked else sys.executable


@pytest.fixture(scope="session", autouse=True)
def _hide_addons():
    """Advice tries every runtime that is set up, so only the tests that ask for `addons` see them."""
    os.environ[FOLDER_VARIABLE] = os.path.join(_SET_UP[FOLDER_VARIABLE], "hidden")  # noqa: PTH118
    os.environ.pop(WINDOWSML_VARIABLE, None)


@pytest.fixture(scope="session")
def directml():
    table = oxinb.devices()
    if not table["default"].any():
        unavailable(table["why_not"].iloc[-1])


@pytest.fixture
def addons(monkeypatch):
    for name, value in _SET_UP.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def webgpu(addons):
    if not ADDONS["webgpu"].folder:
        unavailable(ADDONS["webgpu"].how_to_add)


@pytest.fixture
def windowsml(addons, directml):
    if not (ADDONS["windowsml"].folder or _SET_UP[WINDOWSML_VARIABLE]):
        unavailable(ADDONS["windowsml"].how_to_add)


@pytest.fixture(autouse=True)
def _directml_where_marked(request):
    if request.node.get_closest_marker("directml"):
        request.getfixturevalue("directml")


@pytest.fixture(autouse=True)
def _forget_advice():
    """Or a test would go on from the search of the one before."""
    Memo._last = None


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def no_directml(monkeypatch):
    """A real Python without DirectML, which on Windows this one is not."""
    if os.name == "nt":
        monkeypatch.setenv("OXINB_DIRECTML_PYTHON", "no-such-python")
    else:
        monkeypatch.setenv("OXINB_DIRECTML_PYTHON", f'"{sys.executable}" -B')


@pytest.fixture(scope="session")
def public():
    def fetch(name):
        try:
            return oxinb.load(PUBLIC_MODELS[name].fetch())
        except oxinb.OxinbError as error:
            unavailable(str(error))

    return fetch
