import os
import sys

import matplotlib
import pytest
from hypothesis import settings

import oxinb
from oxinb.advice.memo import Memo
from oxinb.runtime.addons.record import ADDONS, FOLDER_VARIABLE
from oxinb.runtime.host import WINDOWSML_VARIABLE
from scripts.public_models import PUBLIC_MODELS
from tests.helpers import unavailable

matplotlib.use("agg")
settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
# Advice tries every runtime that is set up, so only the tests that ask for `addons` see them.
_SET_UP = {
    FOLDER_VARIABLE: str(ADDONS["webgpu"].home.parent),
    WINDOWSML_VARIABLE: os.environ.pop(WINDOWSML_VARIABLE, ""),
}
os.environ[FOLDER_VARIABLE] = os.path.join(_SET_UP[FOLDER_VARIABLE], "hidden")  # noqa: PTH118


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
