import os
import sys

import matplotlib
import pytest
from hypothesis import settings

import oxinb
from scripts.public_models import PUBLIC_MODELS
from tests.helpers import unavailable

matplotlib.use("agg")
settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def directml():
    table = oxinb.devices()
    if not table["default"].any():
        unavailable(table["why_not"].iloc[-1])


@pytest.fixture(autouse=True)
def _directml_where_marked(request):
    if request.node.get_closest_marker("directml"):
        request.getfixturevalue("directml")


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
