"""The explorer and the report, as a user meets them."""

import re

import onnx
import pytest
from playwright.sync_api import expect

import oxinb
from scripts.browser import Watched, chromium, close_notebook, find_chromium, jupyter_lab, run_cell
from tests.helpers import AWKWARD_NAMES, awkwardly_named, case, unavailable

pytestmark = pytest.mark.slow

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    if not find_chromium():
        unavailable("No Chromium on PATH or in OXINB_CHROMIUM.")
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def lab(browser, tmp_path_factory):
    with jupyter_lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture
def notebook(browser, lab):
    opened = []

    def open_notebook(*cells):
        opened.append(lab.notebook(browser, *cells))
        run_cell(opened[-1].page, 0)
        return opened[-1].page

    yield open_notebook
    for watched in opened:
        problems = list(watched.problems)
        close_notebook(watched.page)
        assert problems == []


def press(page, name):
    page.locator(".oxinb-explorer").get_by_role("button", name=re.compile(name)).first.click()


def open_tab(page, title):
    page.locator(".oxinb-explorer .lm-TabBar-tab", has_text=title).click()


def download(page, selector):
    with page.expect_download() as started:
        page.locator(selector).first.click()
    return started.value.path().read_bytes()


def output_of(page, index):
    run_cell(page, index)
    return page.locator(".jp-CodeCell").nth(index).locator(".jp-OutputArea-output")


@pytest.mark.directml
def test_a_whole_visit(notebook):
    page = notebook(
        "import oxinb; explorer = oxinb.explore('sample:cnn_opset22'); explorer",
        "6 * 7",
        "explorer.node['op'], list(explorer.runs), explorer.run.passed",
    )
    findings, seconds = page.locator(".oxinb-findings"), page.get_by_label("Seconds")
    expect(findings).to_contain_text("DirectML takes 6 of 11 nodes")
    seconds.fill("0.3")
    press(page, "^CPU")
    press(page, "Run")
    expect(findings).to_contain_text("cpu takes")
    press(page, "DirectML")
    press(page, "Run")
    expect(findings).to_contain_text("The outputs agree with cpu")
    expect(page.get_by_role("button", name="Cancel")).to_be_hidden()

    seconds.fill("600")
    press(page, "Run")
    expect(page.locator(".oxinb-explorer")).to_contain_text(re.compile("Warming up|Timing"))
    expect(output_of(page, 1)).to_have_text("42")
    press(page, "Cancel")
    expect(page.locator(".oxinb-message")).to_have_text("Cancelled.")
    expect(findings).to_contain_text("The outputs agree with cpu")

    press(page, "Fit")
    page.locator('.oxinb-graph svg [data-node="n2"]').click()
    expect(page.locator(".oxinb-details")).to_contain_text("MaxPool is version 22")
    expect(page.locator("tr.selected")).to_have_attribute("data-node", "n2")

    page.locator(".oxinb-explorer .noUi-handle").press("ArrowRight")
    expect(findings).to_contain_text("directml disagrees with cpu")
    expect(output_of(page, 2)).to_have_text("('MaxPool', ['cpu', 'directml'], False)")

    open_tab(page, "Speed")
    assert download(page, '[data-action="chart"][data-format="png"]').startswith(b"\x89PNG")
    assert download(page, '[data-action="chart"][data-format="pdf"]').startswith(b"%PDF")
    open_tab(page, "Variants")
    expect(page.locator(".oxinb-page img:visible").first).to_be_visible()
    open_tab(page, "Export")
    assert b"disagrees with cpu" in download(page, '[data-action="report"]')


def test_picking_models_with_awkward_names_and_a_missing_one(notebook, lab):
    onnx.save(awkwardly_named(), lab.folder / "&amp;=名.onnx")
    page = notebook("import oxinb; oxinb.explore()")
    explorer, address = page.locator(".oxinb-explorer"), page.get_by_placeholder("A path, hf:")
    address.fill("&amp;=名.onnx")
    address.press("Enter")
    expect(page.locator(".oxinb-findings")).to_contain_text("&amp;=名.onnx")
    for name in AWKWARD_NAMES[:5]:
        expect(explorer.locator("tr[data-node]", has_text=name).first).to_be_attached()
    assert explorer.locator("script, mjx-container").count() == 0

    address.fill("<i>missing</i>.onnx")
    address.press("Enter")
    expect(page.locator(".oxinb-message")).to_contain_text("Cannot load '<i>missing</i>.onnx'")
    expect(page.locator(".oxinb-findings")).to_contain_text("&amp;=名.onnx")

    with page.expect_file_chooser() as chooser:
        press(page, "Upload")
    chooser.value.set_files(case("resize_cubic"))
    expect(page.locator(".oxinb-findings")).to_contain_text("DirectML takes 2 of 3 nodes")


def test_the_report_works_offline(browser, tmp_path):
    report = oxinb.compare(awkwardly_named(), ("cpu", "cpu"), seconds=0.05).report(tmp_path / "report.html")
    watched = Watched.open(browser, report.as_uri())
    page = watched.page
    page.on("dialog", lambda dialog: watched.problems.append("a name ran as a script"))
    node = page.locator('.oxinb-graph svg [data-node="n0"]')
    width = node.bounding_box()["width"]
    node.hover()
    page.keyboard.down("Control")
    page.mouse.wheel(0, 300)
    page.keyboard.up("Control")
    page.wait_for_function(
        "([node, width]) => node.getBoundingClientRect().width < width", arg=[node.element_handle(), width]
    )
    search = page.locator(".oxinb-graph input[type=search]")
    for name in AWKWARD_NAMES[:5]:
        search.fill(name)
        search.press("Enter")
        expect(page.locator(".oxinb-details")).to_contain_text(name)
    assert watched.problems == []
