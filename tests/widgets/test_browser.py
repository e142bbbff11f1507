"""Ordinary tasks in the explorer, as a user meets them."""

import io
import re

import numpy as np
import onnx
import pytest
from PIL import Image
from playwright.sync_api import expect

import oxinb
from tests.helpers import AWKWARD_NAMES, awkwardly_named, case, parse
from tests.long_model import long_model
from tests.widgets.visit import DYNAMIC

pytestmark = pytest.mark.slow
LONGER = DYNAMIC.replace("y = Softmax(s)", "c = Cos(s) y = Softmax(c)")


@pytest.mark.directml
def test_a_whole_visit(visit):
    visit.explore("sample:cnn_opset22", directml=True)
    expect(visit.answer("where")).to_contain_text("6 of 11 nodes on DirectML (observed)")
    visit.do("Run")
    expect(visit.answer("right")).to_contain_text("Yes, it agrees")
    visit.choose("Tolerance", "1e-9")
    expect(visit.answer("right")).to_contain_text("No, it differs")

    visit.tab("right")
    visit.do("Measure each layer")
    visit.find(
        "section[data-name=layer_errors] td .oxinb-link",
    ).filter(has_text="pool").first.click()
    expect(visit.find(".oxinb-details")).to_contain_text("MaxPool is version 22")
    expect(visit.run(2, "explorer.node['op'], list(explorer.runs), explorer.run.passed")).to_have_text(
        "('MaxPool', ['directml'], False)"
    )

    visit.tab("fast")
    visit.do("Profile")
    expect(visit.find("section[data-name=profile]")).to_contain_text("GPU ms")
    assert visit.download("PNG")[1].startswith(b"\x89PNG") and visit.download("PDF")[1].startswith(b"%PDF")
    visit.tab("save")
    assert b"disagrees with cpu" in visit.download("Report (HTML)")[1]


def test_the_first_screen_has_the_answers_and_the_graph(visit):
    visit.explore("sample:transformer")
    visit.press("Options (1)")
    top, canvas = (visit.find(each).bounding_box() for each in (".oxinb-top", ".oxinb-canvas"))
    assert canvas["y"] + canvas["height"] - top["y"] < 610  # what 1280x800 leaves under a cell of two lines


def test_a_model_that_is_exported_again_is_read_again(visit):
    visit.explore(visit.export("again.onnx"))
    visit.do("Run")
    visit.export("again.onnx", LONGER)
    visit.type("Model", "again.onnx")
    expect(visit.answer("where")).to_contain_text("3 of 3 nodes")
    expect(visit.answer("right")).not_to_contain_text("agrees")
    visit.export("again.onnx")
    visit.do("Run")
    expect(visit.answer("where")).to_contain_text("2 of 2 nodes")
    expect(visit.find(".oxinb-notice")).to_contain_text("was read again")


def test_after_a_bad_path_it_is_clear_which_model_is_run(visit):
    visit.explore("sample:cnn")
    visit.type("Model", "<i>missing</i>.onnx")
    visit.settle()
    visit.do("Run")
    expect(visit.message).to_contain_text(re.compile("Cannot load '<i>missing</i>.onnx'.* is still 'sample:cnn'"))
    expect(visit.control("Model")).to_have_value("sample:cnn")


def test_old_figures_are_marked_after_a_cancel_or_a_failed_placement(visit):
    visit.explore(visit.export("sized.onnx"))
    visit.do("Run")
    visit.type("Seconds", "600")
    visit.press("Run")
    visit.type("N", "7")
    visit.do("Cancel")
    for tab in ("where", "right", "fast"):
        expect(visit.answer(tab)).to_contain_text(re.compile(r"old.*Made with size of 'x': \[1, 4\]", re.DOTALL))
    visit.type("N", "1")
    expect(visit.find("mark")).to_have_count(0)
    visit.press("DirectML (unavailable)")
    visit.type("Target", "no such target")
    expect(visit.message).to_contain_text("no such target")
    expect(visit.answer("where")).to_contain_text("old")


@pytest.mark.parametrize("text", ["-1", "0", "1.5", "many"])
def test_a_bad_size_gets_a_sentence(visit, text):
    visit.explore(visit.export("sized.onnx"))
    visit.type("N", text)
    expect(visit.message).to_have_text(f"The size 'N' is a whole number from 1 up, not '{text}'.")
    expect(visit.control("N")).to_have_value("1")


def test_cancel_works_while_another_cell_uses_oxinb(visit):
    visit.explore("sample:cnn")
    visit.type("Seconds", "600")
    visit.press("Run")
    expect(visit.find(".oxinb-status")).to_contain_text(re.compile("Warming up|Timing"))
    output = visit.run(2, "print('begun'); print(oxinb.compare('sample:cnn', ['cpu'], seconds=0).model)")
    expect(output.first).to_contain_text("begun")
    visit.press("Cancel")
    expect(visit.message).to_contain_text("Stopped, because a cell was waiting")
    expect(output.last).to_contain_text("cnn.onnx")


def test_a_double_click_is_one_run(visit):
    visit.explore("sample:cnn")
    counting = "runs = []; submit = explorer._jobs.submit"
    expect(
        visit.run(2, f"{counting}; explorer._jobs.submit = lambda *a: (runs.append(a[0]), submit(*a)); 1")
    ).to_have_text("1")
    visit.find(".oxinb-top .oxinb-primary").dblclick()
    expect(visit.answer("right")).to_contain_text("Yes")
    expect(visit.run(2, "runs")).to_have_text("['run']")


def test_a_slow_click_straight_after_typing_counts(visit):
    visit.explore("sample:cnn")
    visit.tab("fast")
    visit.control("batch").fill("many")  # the message moves the button down
    visit.find("button:text-is('Profile')").click(delay=400)
    expect(visit.find("section[data-name=profile]")).to_contain_text("The slowest node is")


def test_the_code_of_an_upload_loads_that_model(visit, tmp_path):
    visit.explore(visit.export("twin.onnx"))
    onnx.save(parse(LONGER), tmp_path / "twin.onnx")
    visit.upload("Model", tmp_path / "twin.onnx")
    visit.tab("save")
    code = visit.find("pre").inner_text().rpartition("\nrun =")[0]
    expect(visit.run(2, f"{code}\nlen(model.nodes)").last).to_have_text("3")


@pytest.mark.directml
def test_isolate_and_advice_use_the_tolerance(visit):
    visit.explore(visit.export("sine.onnx"), directml=True)
    visit.choose("Tolerance", "1e-9")
    visit.tab("right")
    visit.do("Isolate the fault")
    expect(visit.find("section[data-name=isolation]")).to_contain_text("The fault shows with")
    visit.tab("change")
    visit.do("Advise")
    expect(visit.find("section[data-name=advice]")).to_contain_text("The original does not work on DirectML")
    visit.choose("Tolerance", "default")
    expect(visit.answer("change")).to_contain_text("Made with tolerance: 1e-09")


def test_an_analysis_is_kept_and_marked_when_a_setting_changes(visit):
    visit.explore("sample:cnn")
    visit.tab("fast")
    visit.do("Profile")
    visit.choose("CPU threads", "2")
    section = visit.find("section[data-name=profile]")
    expect(section.locator(".oxinb-stale")).to_have_text("old Made with provider: cpu (threads=1).")
    expect(section).to_contain_text("The slowest node is")


def test_a_saved_sweep_offers_no_graph(visit):
    visit.run(1, "oxinb.explore('recorded:cnn-sweep')")
    visit.tab("save")
    assert visit.download("Result (.oxinb)")[0] == "cnn-sweep.oxinb"
    expect(visit.find("button:text-is('Graph (SVG)')")).to_have_count(0)


def test_a_sweep_is_no_dead_end(visit):
    visit.explore(visit.export("fixed.onnx", DYNAMIC.replace("N", "2")))
    visit.tab("fast")
    expect(visit.find("section[data-name=sweep]")).to_contain_text("Export it with a dynamic axis")
    visit.explore(visit.export("sized.onnx"))
    visit.tab("fast")
    visit.type("Sizes", "1, two")
    expect(visit.message).to_contain_text("as in 1, 4, 16")
    visit.type("Sizes", "1 3")
    visit.do("Sweep")
    expect(visit.find("section[data-name=sweep] table").first).to_contain_text("N=3")


def test_keys_go_to_the_list_that_has_the_focus(visit):
    visit.explore("sample:transformer")
    (colour := visit.control("Colour by")).focus()
    visit.page.keyboard.press("ArrowDown")
    expect(colour).to_have_value("reason")
    visit.page.keyboard.type("ddb")
    expect(colour).to_be_focused()
    expect(visit.page.locator(".jp-Cell")).to_have_count(3)


def test_the_table_of_nodes_sorts(visit):
    visit.explore("sample:cnn")
    visit.control("Colour by").select_option("estimated arithmetic")
    visit.find("th button:text-is('estimated arithmetic')").click()
    numbers = [float(each.replace(",", "")) for each in visit.find("tr[data-node] td:last-child").all_inner_texts()]
    assert numbers == sorted(numbers, reverse=True) and len(set(numbers)) > 3


def fills(visit, selector):
    return visit.find(f"{selector} .tint").evaluate_all("all => all.map(each => each.getAttribute('fill'))")


def test_the_saved_graph_has_the_colours_on_show(visit):
    visit.explore("sample:cnn")
    visit.choose("Optimisation", "none")
    visit.tab("right")
    visit.do("Measure each layer")
    visit.tab("where")
    before = fills(visit, ".box")
    visit.control("Colour by").select_option("accumulated error")
    expect(visit.find(".by-value")).to_be_visible()
    on_show = fills(visit, ".box")
    visit.tab("save")
    svg = visit.download("Whole graph (SVG)")[1].decode()
    assert re.findall(r'class="tint"[^>]*? fill="(#\w+)"', svg) == on_show != before and "accumulated error" in svg


def test_coloured_by_reason_shape_nodes_look_harmless(visit):
    visit.explore("sample:transformer")
    visit.control("Colour by").select_option("reason")
    expect(visit.find(".oxinb-legend")).to_contain_text("only shapes: harmless")
    (calm,), (loud,) = (set(fills(visit, f".box:has(text:text-is('{each}'))")) for each in ("cpu, shapes", "CPU"))
    assert np.ptp(list(bytes.fromhex(calm[1:]))) < 50 < np.ptp(list(bytes.fromhex(loud[1:])))


def test_files_are_named_after_their_model(visit):
    names = set()
    for folder in ("one", "two"):
        (visit.lab.folder / folder).mkdir()
        visit.explore(visit.export(f"{folder}/model.onnx"))
        visit.tab("save")
        names |= {visit.download(each)[0] for each in ("Graph (SVG)", "Report (HTML)")}
    assert names == {f"{folder}-model-{each}" for folder in ("one", "two") for each in ("graph.svg", "report.html")}


def test_a_saved_run_is_uploaded_beside_the_present_one(visit, tmp_path):
    oxinb.load_run("recorded:cnn-comparison").save(tmp_path / "theirs.oxinb")
    visit.explore("sample:cnn")
    visit.do("Run")
    visit.upload("Model", tmp_path / "theirs.oxinb")
    expect(visit.find("section[data-name=side_by_side] table").first).to_contain_text("saved: theirs")
    expect(visit.control("Model")).to_have_value("sample:cnn")


def test_pictures_a_changed_copy_and_a_next_stage(visit, tmp_path):
    Image.new("RGB", (40, 30), "red").save(tmp_path / "red.png")
    visit.explore("sample:cnn")
    visit.upload("Inputs", tmp_path / "red.png")
    visit.type("Mean", "0.5")
    visit.type("Changed copy", "sample:cnn_opset22")
    visit.settle()
    visit.do("Run")
    visit.tab("right")
    expect(visit.find("section[data-name=run]")).to_contain_text(re.compile("changed on cpu.*red.png", re.DOTALL))
    visit.explore(visit.export("first.onnx"))
    visit.type("Next stage", visit.export("second.onnx", "g (float[N, 4] y) => (float[N, 4] z) { z = Neg(y) }"))
    visit.settle()
    visit.do("Run")
    visit.tab("fast")
    expect(visit.find("section[data-name=run]")).to_contain_text("Stage 'second'")
    visit.do("second", "section[data-name=profile]")
    expect(visit.answer("where")).to_contain_text("1 of 1 node")


def test_awkward_names_stay_text(visit):
    onnx.save(awkwardly_named(), visit.lab.folder / "&amp;=名.onnx")
    visit.explore("&amp;=名.onnx")
    for name in AWKWARD_NAMES[:5]:
        expect(visit.find("tr[data-node]").filter(has_text=name).first).to_be_attached()
    visit.tab("fast")
    visit.do("Profile")
    expect(visit.find("section[data-name=profile]")).to_contain_text("&amp;=名.onnx")
    assert visit.page.locator(".jp-OutputArea :is(script, mjx-container)").count() == 0


def test_the_operator_browser_names_the_basic_levels(visit):
    visit.run(1, "oxinb.explore_operators('Conv')")
    headings = visit.find("details[open] th")
    expect(headings.filter(has_text="basic-1.0")).to_have_count(1)
    expect(headings.filter(has_text=re.compile(r"^[\s\d]+$"))).to_have_count(0)


@pytest.mark.directml
def test_a_profile_names_the_fallbacks_first(visit):
    visit.explore(str(case("det_between_relus")), directml=True)
    visit.tab("fast")
    visit.do("Profile")
    findings = visit.find("section[data-name=profile] .oxinb-findings")
    expect(findings.locator("p").first).to_contain_text("Det 'det_1'")
    expect(findings).not_to_contain_text("Fusion")


def test_one_group_closes_by_its_frame_and_the_svg_is_of_the_view(visit):
    onnx.save(long_model(1200), visit.lab.folder / "long.onnx")
    visit.explore("long.onnx")
    search = visit.find("input[type=search]")
    for name in ("/b20/matmul", "/b100/matmul"):
        search.fill(name)
        search.press("Enter")
        expect(visit.find(".box.selected.node")).to_contain_text(name)
    expect(visit.find(".frame")).to_have_count(2)
    visit.page.wait_for_timeout(300)  # the view is sent once it has come to rest
    svg = visit.download("SVG", ".oxinb-findings")[1].decode()
    assert "/b100/matmul" in svg and "/b20/matmul" not in svg
    visit.find("button:text-is('Fit')").click()
    visit.find(".closer").last.dispatch_event("click")
    expect(visit.find(".frame")).to_have_count(1)
    expect(visit.find(".box.node").filter(has_text=re.compile("/b(20|100)/matmul"))).to_have_text([re.compile("/b20/")])


def test_search_finds_tensors_and_inputs_and_an_exact_name_first(visit):
    graph = "g (float[4] x, float[4] bias) => (float[4] y) { sum_1 = Sin(x) sum = Cos(sum_1) y = Add(sum, bias) }"
    visit.explore(visit.export("names.onnx", graph))
    for text, op in (("sum", "Cos"), ("bias", "Add"), ("SUM_", "Sin")):
        (search := visit.find("input[type=search]")).fill(text)
        search.press("Enter")
        expect(visit.find(".oxinb-title")).to_have_text(op)
    visit.find("button:text-is('Full screen')").click()
    expect(visit.find(".oxinb-graph:fullscreen")).to_be_visible()
    assert visit.find(".oxinb-canvas").bounding_box()["height"] > 0.8 * visit.page.viewport_size["height"]
    visit.find("button:text-is('Full screen')").click()
    expect(visit.find(".oxinb-graph:fullscreen")).to_have_count(0)


def test_a_chart_in_a_cell_follows_the_theme(visit):
    chart = visit.run(1, "oxinb.place('sample:cnn_opset22', observe=False).plot_operators();").locator("img")
    for theme in ("Dark", "Light"):
        visit.page.evaluate(f"jupyterapp.commands.execute('apputils:change-theme', {{theme: 'JupyterLab {theme}'}})")
        expect(chart).to_have_css("color-scheme", theme.lower())
        expect(visit.page.locator("#jupyterlab-splash")).to_have_count(0)
        assert (np.mean(Image.open(io.BytesIO(chart.screenshot()))) > 128) == (theme == "Light")


def test_no_card_cuts_off_its_answer_and_charts_follow_the_theme(visit):
    visit.explore("sample:cnn_opset22")
    visit.do("Run")
    visit.tab("fast")
    size, chart = visit.page.viewport_size, visit.find("figure img").first
    visit.page.set_viewport_size({"width": 1024, "height": 900})
    is_cut = "all => all.some(each => each.scrollWidth > each.clientWidth || each.scrollHeight > each.clientHeight + 2)"
    assert not visit.find(".oxinb-short, .oxinb-short b, .oxinb-detail").evaluate_all(is_cut)
    visit.find(".oxinb-detail").first.evaluate("detail => detail.append(' and more'.repeat(40))")
    assert not visit.find(".oxinb-detail").evaluate_all(is_cut)
    add_providers = "one => one.after(...[1, 2, 3].map(() => one.cloneNode(true)))"
    visit.find("[aria-label=Provider] button").last.evaluate(add_providers)
    box, run = visit.control("Model").bounding_box(), visit.find(".oxinb-top > .oxinb-primary").bounding_box()
    assert run["y"] == box["y"] and run["x"] + run["width"] < 1024
    visit.page.set_viewport_size(size)
    for is_light in ("false", "true"):
        visit.page.evaluate(f"document.body.dataset.jpThemeLight = '{is_light}'")
        assert (np.mean(Image.open(io.BytesIO(chart.screenshot()))) > 128) == (is_light == "true")
