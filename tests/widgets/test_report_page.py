"""The report and the saved graph, in a browser."""

import onnx
import pytest
from playwright.sync_api import expect

import oxinb
from scripts.browser import Watched
from tests.helpers import AWKWARD_NAMES, awkwardly_named, parse

pytestmark = pytest.mark.slow


def wide_model(layers):
    """Every layer also reads the first, as a mask is read. One node in the middle falls back."""
    nodes = (
        f"s{i} = {'RandomNormalLike' if i == layers // 2 else 'Sin'}(x{i}) x{i + 1} = Add(s{i}, x0)"
        for i in range(layers)
    )
    model = parse(f"g (float[2, 4] x0) => (float[2, 4] x{layers}) {{ {' '.join(nodes)} }}")
    for node in model.graph.node:
        node.name = f"/layer/{node.output[0]}/{node.op_type}"
    onnx.checker.check_model(model)
    return model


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


@pytest.mark.parametrize("layers", [200, 700])
def test_a_node_that_is_searched_for_is_shown(browser, tmp_path, layers):
    watched = Watched.open(browser, oxinb.place(wide_model(layers), observe=False).report(tmp_path / "r.html").as_uri())
    search = watched.page.locator(".oxinb-graph input[type=search]")
    search.fill("/s171/")
    search.press("Enter")
    watched.page.locator(".oxinb-canvas").scroll_into_view_if_needed()
    expect(watched.page.locator('.oxinb-canvas .selected[data-node="n342"]')).to_be_in_viewport()
    assert watched.problems == []


def test_a_report_draws_all_of_a_nodes_neighbours_as_the_graph_does(browser, tmp_path):
    readers = " ".join(f"r{at} = Elu<alpha = {at}.5>(hub)" for at in range(47))
    total = ", ".join(f"r{at}" for at in range(47))
    model = parse(f"""g (float[N, 4] x) => (float[N, 4] y, z) <int64[1] first = {{0}}> {{
        hub = Cos(x) {readers} y = Sum({total}) s = Shape(hub) n = Gather(s, first) z = Expand(x, n)
    }}""")
    placement = oxinb.place(model, observe=False)
    page = Watched.open(browser, placement.report(tmp_path / "r.html").as_uri()).page
    for tensor, boxes in (("hub", 49), ("n", 3)):
        (search := page.locator(".oxinb-graph input[type=search]")).fill(tensor)
        search.press("Enter")
        if tensor == "hub":
            page.get_by_role("button", name="Neighbourhood").click()
        expect(page.locator(".box.node")).to_have_count(boxes)
    expect(page.locator(".box.selected")).to_contain_text("cpu, shapes")


def test_a_report_has_one_graph_and_its_findings_lead_there(browser, tmp_path):
    model = wide_model(200)
    placement = oxinb.place(model, observe=False)  # as a profile on the CPU has it
    report = placement.report(tmp_path / "r.html", profile := oxinb.profile(model, runs=1), placement)
    watched = Watched.open(browser, report.as_uri())
    page = watched.page
    expect(page.locator(".oxinb-graph")).to_have_count(1)
    expect(page.locator(".findings p", has_text=placement.summary.splitlines()[0])).to_have_count(1)
    page.locator(".oxinb-graph select").select_option("CPU time (ms)")
    page.locator("#result-2 .findings a").first.click()
    expect(page.locator(".oxinb-name")).to_have_text(profile.table["name"][0])
    expect(page.locator(".box.selected.node")).to_be_in_viewport()
    assert watched.problems == []


@pytest.mark.parametrize("layers", [100, 700])
def test_the_saved_graph_of_a_large_model_is_readable_round_its_fallback(browser, tmp_path, layers):
    file = oxinb.place(wide_model(layers), observe=False).save_graph(tmp_path / "graph.svg")
    page = Watched.open(browser, file.as_uri()).page
    assert (box := page.locator("svg").first.bounding_box())["height"] < 2600 and box["width"] <= 1400
    for neighbour in (-1, 0, 1):
        expect(page.locator(f'[data-node="n{layers + neighbour}"]')).to_be_visible()
