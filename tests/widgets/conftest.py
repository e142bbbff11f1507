import pytest

from scripts.browser import chromium, close_notebook, find_chromium, jupyter_lab, run_cell
from tests.helpers import unavailable
from tests.widgets.visit import WITH_DIRECTML, Visit


@pytest.fixture(scope="package")
def browser():
    if not find_chromium():
        unavailable("No Chromium on PATH or in OXINB_CHROMIUM.")
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def lab(tmp_path_factory):
    with jupyter_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture(scope="package")
def _notebook(browser, lab):
    """One for nearly all the tests, because a kernel takes seconds to start."""
    watched = lab.notebook(browser, WITH_DIRECTML, "", "")
    run_cell(watched.page, 0)
    yield watched
    close_notebook(watched.page)


@pytest.fixture
def own_visit(browser, lab):
    """For a test that reloads its page or ends its kernel."""
    visit = Visit(lab.notebook(browser, WITH_DIRECTML, "", "").page, lab)
    run_cell(visit.page, 0)
    yield visit
    close_notebook(visit.page)


@pytest.fixture
def visit(_notebook, lab):
    watched = _notebook
    watched.problems.clear()
    yield Visit(watched.page, lab)
    if (cancel := watched.page.get_by_role("button", name="Cancel")).count():
        cancel.click()
    assert watched.problems == []
