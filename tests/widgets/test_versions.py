"""The chain of versions in a browser: every card, download and piece of code is about the chosen one."""

import io
import re
import zipfile

import pytest
from playwright.sync_api import expect

import oxinb
from tests.helpers import case
from tests.widgets.visit import DYNAMIC

pytestmark = pytest.mark.slow
LOWER = "tr:has(td:text-is('lower-opset'))"


def advised(visit, model, **options):
    visit.explore(model, **options)
    visit.tab("change")
    visit.do("Advise", "section")


def test_apply_ends_in_success_and_advising_again_finds_nothing_more(visit):
    advised(visit, "sample:cnn_opset22")
    visit.do("Apply", LOWER)
    expect(visit.version).to_have_text("lower-opset")
    expect(visit.answer("change")).to_have_class(re.compile("good"))
    before_and_after = visit.find("section[data-name=applied] tr:has-text('Where') td b")
    expect(before_and_after).to_have_text(["5 nodes fall to the CPU", "On DirectML"])
    expect(visit.find("mark, .oxinb-old")).to_have_count(0)
    visit.choose("CPU threads", "auto")  # or the option would come with it, in a zip file
    visit.settle()
    name, data = visit.download("Download", "section[data-name=applied]")
    assert name == "cnn_opset22-lower-opset.onnx" and oxinb.load(data).opsets["ai.onnx"] < 22

    visit.do("Advise", "section")
    expect(visit.answer("change")).to_contain_text("Nothing more to change")
    expect(visit.find("section[data-name=advice] td").first).to_have_text("this version")
    expect(visit.find("section[data-name=advice]")).not_to_contain_text("keep the original")
    assert visit.download("Download", ".oxinb-answers") == (name, data)

    visit.do("cnn_opset22.onnx", ".oxinb-versions")
    expect(visit.answer("where")).to_contain_text("6 of 11 nodes")
    expect(visit.find(LOWER)).to_be_visible()
    expect(visit.find("mark")).to_have_count(0)
    visit.do("×", ".oxinb-versions")  # noqa: RUF001
    expect(visit.version).to_have_count(0)


@pytest.mark.directml
def test_the_code_is_that_of_the_fix_that_was_applied(visit):
    advised(visit, str(case("split_gate")), directml=True)
    visit.do("Apply", "tr:has(td:text-is('no-fusion'))")
    expect(visit.find("section[data-name=applied] tr:has-text('right') td b")).to_have_text(
        ["No, it differs", "Yes, it agrees"]
    )
    visit.find("summary:has-text('Code that runs')").click()
    visit.choose("Language", "C#")
    expect(visit.find("pre")).to_contain_text('AddSessionConfigEntry("ep.dml.disable_graph_fusion", "1")')
    files = zipfile.ZipFile(io.BytesIO(visit.download("Download", "section[data-name=applied]")[1]))
    assert files.read("Open.cs").decode() == (code := visit.code("version").text_content())
    assert '"split_gate-no-fusion.onnx"' in code and "split_gate-no-fusion.onnx" in files.namelist()
    visit.tab("fast")
    expect(visit.find("tr:has(td:text-is('providers'))")).to_be_visible()
    expect(visit.find("tr:has(td:text-is('model')), tr:has(td:text-is('tolerance'))")).to_have_count(0)

    visit.type("Model", "sample:cnn")
    expect(visit.control("Fusion")).to_have_value("on")


def test_the_code_opens_the_file_that_was_downloaded(visit, tmp_path, monkeypatch):
    advised(visit, visit.export("sine.onnx", opset=22))
    name, data = visit.download("Download", LOWER)
    (tmp_path / name).write_bytes(data)
    monkeypatch.chdir(tmp_path)
    exec(visit.code("advice").text_content().replace("DmlExecution", "CPUExecution"), names := {})
    assert [each.name for each in names["session"].get_outputs()] == ["y"]

    visit.tab("save")
    visit.type("Into the folder", str(tmp_path))
    visit.tab("change")
    visit.press("Download", LOWER)
    expect(visit.code("advice")).to_contain_text("sine-lower-opset (2).onnx")


def test_no_fix_is_given_for_a_file_that_has_been_exported_again(visit):
    advised(visit, visit.export("twice.onnx", opset=22))
    visit.export("twice.onnx", opset=22)  # the same content
    assert visit.download("Download", LOWER)[0] == "twice-lower-opset.onnx"
    visit.export("twice.onnx", DYNAMIC.replace("Softmax(s)", "Cos(s)"), opset=22)
    visit.do("Download", LOWER)
    expect(visit.notice).to_contain_text(re.compile("'twice.onnx' had changed on disk.*Nothing was downloaded"))
    expect(visit.answer("where")).to_contain_text("2 nodes fall")
    expect(visit.find(LOWER)).to_have_count(0)


def test_layers_find_the_node_where_a_copy_parts_from_the_original(visit):
    visit.explore(visit.export("whole.onnx"))
    visit.type("Changed copy", visit.export("slip.onnx", DYNAMIC.replace("Sin", "Tanh")))
    expect(visit.version).to_have_text("copy slip.onnx")
    visit.do("Run")
    expect(visit.answer("right")).to_contain_text("No, it differs")
    visit.tab("right")
    visit.do("Measure each layer")
    visit.find("section[data-name=layer_errors] .oxinb-findings .oxinb-link").first.click()
    expect(visit.find(".oxinb-title")).to_have_text("Tanh")
    visit.tab("save")
    code = visit.find("pre").inner_text()
    expect(visit.run(2, f"{code}\nrun.passed, layer_errors.table['op'][0]").last).to_have_text("(False, 'Tanh')")


@pytest.mark.parametrize(
    ("tab", "button", "name"), [("right", "Isolate the fault", "isolation"), ("change", "Advise", "advice")]
)
def test_isolate_and_advise_lead_to_the_node_where_a_copy_parts(visit, tab, button, name):
    visit.explore(visit.export("whole.onnx"))
    visit.type("Changed copy", visit.export("slip.onnx", DYNAMIC.replace("Sin", "Tanh")))
    visit.settle()
    visit.tab(tab)
    visit.do(button, "section")
    section = visit.find(f"section[data-name={name}]")
    expect(section).not_to_contain_text("keep the original")
    section.locator(".oxinb-findings > p:first-child .oxinb-link").click()
    expect(visit.find(".oxinb-title")).to_have_text("Tanh")


@pytest.mark.parametrize(("first", "tone"), [("s = Tanh(x)", "bad"), ("t = Sin(x) s = Identity(t)", "good")])
def test_a_fix_of_a_copy_is_only_as_right_as_the_copy(visit, first, tone):
    visit.explore(visit.export("whole.onnx"))
    visit.type("Changed copy", visit.export("other.onnx", DYNAMIC.replace("s = Sin(x)", first)))
    visit.settle()
    visit.tab("change")
    visit.do("Advise", "section")
    visit.do("Apply", "tr:has(td:text-is('pin'))")
    expect(visit.version).to_have_text("pin")
    for tab in ("right", "change"):
        expect(visit.answer(tab)).to_have_class(re.compile(tone))


@pytest.mark.directml
def test_layers_isolate_and_advice_examine_the_copy(visit):
    graph = "g (float[4, 64] x) => (float[4, 64] y) <float big = {{300}}> {{ a = Mul(x, big) {} }}"
    plain = "s = Mul(a, a) m = ReduceMean<axes = [1]>(s) y = Div(s, m)"
    halved = "h = Cast<to = 10>(a) s = Mul(h, h) m = ReduceMean<axes = [1]>(s) d = Div(s, m) y = Cast<to = 1>(d)"
    visit.explore(visit.export("full.onnx", graph.format(plain)), directml=True)
    visit.type("Changed copy", visit.export("half.onnx", graph.format(halved)))
    visit.settle()
    visit.tab("right")
    for button, name in (("Measure each layer", "layer_errors"), ("Isolate the fault", "isolation")):
        visit.do(button)
        expect(visit.find(f"section[data-name={name}] .oxinb-findings")).to_contain_text(
            re.compile(r"Mul.*half\.onnx ·", re.DOTALL)
        )
    visit.tab("change")
    visit.do("Advise", "section")
    expect(visit.find("section[data-name=advice]")).to_contain_text(
        re.compile(r"does not work on DirectML.*half\.onnx ·", re.DOTALL)
    )


def test_an_old_result_is_that_of_the_chosen_provider_and_is_marked_in_the_report(visit):
    visit.explore(visit.export("sized.onnx"))
    for threads in ("1", "2"):
        visit.choose("CPU threads", threads)
        visit.do("Run")
    visit.choose("CPU threads", "1")
    visit.type("N", "3")
    visit.settle()
    visit.tab("fast")
    run = visit.find("section[data-name=run]")
    expect(run.locator(".oxinb-stale")).to_have_text("old Made with size of 'x': [1, 4].")
    expect(run.locator("table")).to_contain_text("threads=1")

    visit.tab("save")
    report = visit.download("Report (HTML)")[1].decode()
    assert re.search(r"<small>comparison</small></h1>\s*<p><mark>old</mark> Made with size", report)
    expect(visit.notice).to_contain_text("Marked as old in the report")


def test_saved_runs_stay_until_they_are_removed(visit, tmp_path):
    visit.explore("sample:cnn")
    visit.do("Run")
    visit.tab("fast")
    for name in ("one", "two"):
        oxinb.load_run("recorded:cnn-comparison").save(tmp_path / f"{name}.oxinb")
        visit.upload("Saved run", tmp_path / f"{name}.oxinb")
    visit.type("Model", "sample:cnn")
    visit.settle()
    names = visit.find("[data-name='side_by_side overview'] td:first-child")
    expect(names).to_have_text(["cpu (threads=1)", "saved: one", "saved: two"])
    visit.do("Remove", "tr:has(td:text-is('saved: one'))")
    expect(names).to_have_text(["cpu (threads=1)", "saved: two"])
