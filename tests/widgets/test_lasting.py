"""What is left of the explorer after a reload, a restart, and a new day."""

import re

import nbformat
import pytest
from playwright.sync_api import expect

from tests.helpers import case
from tests.widgets.hub_server import hub_server

pytestmark = pytest.mark.slow


def expect_in_the_saved_notebook(visit, text):
    expect(visit.page.locator(".oxinb-lasting")).to_contain_text(text)  # it is drawn just after the cards
    assert text in nbformat.read(visit.save(), 4).cells[1].outputs[-1]["data"]["text/html"]


def test_the_notebook_has_the_last_result_whatever_became_of_the_page_and_the_kernel(own_visit, browser, tmp_path):
    visit = own_visit
    with hub_server(case("conv_small").read_bytes()) as endpoint:
        hub = {"HF_ENDPOINT": endpoint, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"}
        expect(
            visit.run(2, f"os.environ.update({hub!r}, HF_HUB_OFFLINE='0'); 'huggingface_hub' in sys.modules")
        ).to_have_text("False")
        visit.explore("hf://org/repo/conv.onnx")
    expect(visit.page.locator(".jp-OutputArea .widget-hprogress")).to_be_visible()
    expect(visit.page.locator(".oxinb-lasting")).to_be_hidden()

    visit.reload()
    visit.do("Run")
    expect_in_the_saved_notebook(visit, "Yes, it agrees")

    name = visit.save().stem
    visit.page.close()
    visit.page = visit.lab.reopen(browser, name).page
    visit.choose("CPU threads", "2")
    visit.do("Run")
    expect_in_the_saved_notebook(visit, "threads=2")
    output = visit.run(2, "oxinb.compare('sample:cnn', ['cpu'], seconds=5); print('done')")  # outlasts a slow poll
    expect(output.locator("progress")).to_be_visible()
    expect(output.last).to_have_text("done")

    visit.page.evaluate("jupyterapp.shell.currentWidget.sessionContext.restartKernel()")
    for is_reopened in (False, True):
        if is_reopened:
            visit.reload()
            expect(visit.page.get_by_text("model not found")).to_have_count(2)
        notebook = visit.page.locator(".jp-Notebook")
        expect(notebook.locator(".oxinb-lasting").get_by_text("Yes, it agrees")).to_be_visible()
        expect(notebook.get_by_text("Run the cell")).to_be_visible()
        expect(notebook.locator(".jp-OutputArea :is(button, progress):visible")).to_have_count(0)
        assert not re.search("model not found|Timing|Loading", notebook.inner_text())
