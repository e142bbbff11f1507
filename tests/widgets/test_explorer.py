"""The explorer's Python side. A Press is what a control sends."""

import re
import shutil
import zipfile
from pathlib import Path

import markupsafe
import numpy as np
import onnx
import pytest

import oxinb
from oxinb.results.result import RECORDED, recording_names
from oxinb.widgets.analyses import ANALYSES
from oxinb.widgets.downloads import file_for
from oxinb.widgets.html_page import Press
from tests.helpers import case, parse
from tests.stateful import GQA

TWO_INPUTS = "g (float[N, ?] a, float[N, 4] b) => (float[N, 4] y) { y = Add(a, b) }"


def press(explorer, action, name="", value="", item=""):
    explorer._pressed(explorer._body, Press(action, name, item, value))
    explorer._jobs.wait()
    return explorer._state.message


def quick(model, provider="cpu", **options):
    explorer = oxinb.explore(model, **options)
    press(explorer, "set", "seconds", "0.1")
    press(explorer, "set", "provider", provider)
    return explorer


def test_results_are_kept_for_each_variant():
    explorer = quick("sample:cnn")
    plain = explorer.measure()
    press(explorer, "set", "threads", "1")
    assert "Made with provider: cpu." in explorer._head.html
    assert list(explorer.measure().latency["provider"]) == ["cpu", "cpu (threads=1)"]
    press(explorer, "set", "threads", "auto")
    assert explorer.run is plain
    assert list(explorer.runs) == ["cpu", "cpu (threads=1)"]


def test_its_code_gives_the_same_results():
    explorer = quick("sample:transformer", shapes={"batch": 2})
    press(explorer, "set", "pin", "true")
    press(explorer, "set", "tolerance", "1e-2")
    run = explorer.measure()
    names = {}
    exec(explorer.code, names)
    assert names["placement"].nodes.equals(explorer.placement.nodes)
    assert names["run"].inputs.equals(run.inputs)
    assert names["run"].errors[["provider", "tolerance"]].equals(run.errors[["provider", "tolerance"]])


def test_dimensions_follow_their_boxes_and_a_failure_keeps_the_last_run():
    explorer = quick(parse(TWO_INPUTS), shapes={"a": (2, 4)})
    press(explorer, "size", "N", "3")
    good = explorer.measure()
    assert list(good.inputs["shape"]) == ["[3, 4]", "[3, 4]"]
    press(explorer, "size", "a[1]", "5")
    assert explorer.measure() is None
    assert "could not run" in explorer._head.html and "shapes=" not in explorer._head.html and explorer.run is good


def test_own_inputs_are_fed():
    explorer = quick(parse(TWO_INPUTS), inputs={"a": np.ones((5, 4), np.float32)})
    assert explorer.measure().inputs["values"][0] == "yours"
    assert explorer.placement.shapes["b"] == (5, 4)


def test_a_run_is_old_once_its_inputs_have_been_written_again(tmp_path):
    explorer = quick(parse(TWO_INPUTS))
    np.savez(file := tmp_path / "fed.npz", a=np.ones((5, 4), np.float32))
    press(explorer, "set", "inputs", f'"{file}"')
    explorer.measure()
    np.savez(file, a=np.zeros((5, 4), np.float32))
    press(explorer, "start", "profile")
    assert "as it was then" in explorer._state.shown["run"].old


def test_steps_are_those_of_the_box():
    explorer = quick(GQA)
    press(explorer, "set", "steps", "3")
    assert explorer.measure().steps["step"].max() == 2


def test_an_absent_provider_is_shown_with_its_reason(no_directml):
    explorer = oxinb.explore(case("conv_opset22"))
    assert "DirectML cannot run here" in explorer._head.html and "(predicted)" in repr(explorer)
    assert explorer.measure() is None


def test_a_saved_run_is_shown_as_recorded(tmp_path):
    oxinb.compare("sample:cnn", ("cpu", "cpu"), seconds=0.05).save(tmp_path / "run.oxinb")
    explorer = oxinb.explore(tmp_path / "run.oxinb")
    assert explorer.model is None and "recorded" in explorer._head.html and explorer.run.provenance.recorded
    assert "data:image/svg+xml" in explorer._pages.draw("still")


def test_a_first_model_that_cannot_be_loaded_raises():
    with pytest.raises(oxinb.OxinbError, match="no sample"):
        oxinb.explore("sample:nothing")


@pytest.mark.slow
@pytest.mark.parametrize("name", [each for each in ANALYSES if each not in ("placement", "run")])
def test_each_analysis_fills_its_tab_the_code_and_the_report(name):
    explorer = quick("sample:transformer")
    assert press(explorer, "start", name) == ""
    result = explorer.results[name]
    assert result._kind == name and f"{name} = oxinb." in explorer.code
    report = file_for(explorer._state, name, "report", explorer._graph)[1].decode()
    assert markupsafe.escape(result._sentences()[0]) in re.sub("</?a[^>]*>", "", report)
    for tab in ("where", "right", "fast", "change", "save"):
        assert press(explorer, "tab", tab) == ""
        assert not re.search(r"\b[a-z_]+=[ .(]|oxinb\.[a-z]", explorer._body.html.partition("<pre>")[0])


@pytest.mark.slow
@pytest.mark.directml
def test_applied_advice_stands_beside_the_original():
    explorer = quick(case("conv_opset22"), "directml")
    press(explorer, "start", "advice")
    press(explorer, "apply", "lower-opset")
    assert explorer.placement.counts["cpu"] == 0
    assert explorer.results["side_by_side"].labels == ("directml", "directml after lower-opset")
    names = {}
    exec(explorer.code, names)
    assert names["placement"].counts["cpu"] == 0


def test_switching_between_targets(no_directml):
    explorer = oxinb.explore("sample:cnn")
    for typed, shown in (("oxionnx", "oxionnx"), ("no such target", "oxionnx"), ("", "")):
        assert ("no such target" in press(explorer, "set", "target", typed)) == (typed != shown)
        assert explorer.placement.target == shown


@pytest.mark.slow
@pytest.mark.parametrize("name", {each.rpartition("-")[2]: each for each in recording_names()}.values())
def test_a_recording_of_any_kind_opens_on_its_own_sentences(name, no_directml):
    explorer = oxinb.explore(RECORDED + name)
    assert repr(explorer) == repr(oxinb.load_run(RECORDED + name)) and "recorded 20" in explorer._body.html
    assert [press(explorer, "tab", tab) for tab in ("where", "right", "fast", "change", "save")] == [""] * 5


def test_a_table_pages_and_sorts_through_all_its_rows(no_directml):
    nodes = " ".join(f"x{at + 1} = Add(x{at}, x0)" for at in range(64))
    explorer = quick(parse(f"g (float[4] x0) => (float[4] x64) {{ {nodes} }}"))
    press(explorer, "tab", "right")
    press(explorer, "start", "layer_errors")
    press(explorer, "page", "layer_errors table", item="6")
    assert "61 to 64 of 64" in explorer._body.html and ">x64<" in explorer._body.html
    press(explorer, "sort", "layer_errors table", item="magnitude")
    assert "1 to 10 of 64" in explorer._body.html and ">x64<" in explorer._body.html


def test_where_a_page_cannot_download_the_file_is_saved_and_none_is_replaced(tmp_path, monkeypatch, no_directml):
    monkeypatch.chdir(tmp_path)
    explorer = oxinb.explore("sample:cnn")
    for _ in range(2):
        press(explorer, "download", "placement", item="graph")
    assert {each.name for each in (tmp_path / "oxinb-files").iterdir()} == {"cnn-graph.svg", "cnn-graph (2).svg"}
    assert "cnn-graph (2).svg" in explorer._head.html


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [("seconds", " 0,5 ", 0.5), ("mean", "[0.485, 0.456,0.406]", (0.485, 0.456, 0.406)), ("mean", "0,5 0,5", None)],
)
def test_numbers_as_people_type_them(name, text, value, no_directml):
    explorer = oxinb.explore("sample:cnn")
    assert bool(press(explorer, "set", name, text)) == (value is None)
    assert getattr(explorer._state.choice.settings, name) == (value or ())


def test_a_scalar_input_and_one_without_a_rank(no_directml):
    model = parse("g (float[N, 4] a, float s, float[] b) => (y) { m = Mul(a, s) y = Add(m, b) }")
    explorer = quick(model)
    assert press(explorer, "size", "b", "1 x 4") == "" and explorer.measure()
    assert press(explorer, "size", "N", "3") == "" and "Made with size of &#39;a&#39;: [1, 4]." in explorer._head.html
    assert list(explorer.measure().inputs["shape"]) == ["[3, 4]", "[]", "[1, 4]"]


def test_text_goes_into_an_input_of_strings(no_directml):
    explorer = quick(parse("g (string[N] s) => (string[N] y) { y = Identity(s) }"))
    assert press(explorer, "set", "inputs", "two words") == "" and explorer.measure().inputs["values"][0] == "yours"


@pytest.mark.slow
def test_a_pipeline_keeps_the_sizes_and_follows_its_files(tmp_path, no_directml):
    one, two = tmp_path / "one.onnx", tmp_path / "two.onnx"
    onnx.save(parse("g (float[N, 4] x) => (float[N, 4] y) { y = Sin(x) }"), one)
    onnx.save(parse("g (float[N, 4] y) => (float[N, 4] z) { z = Neg(y) }"), two)
    explorer = quick(one, shapes={"N": 3})
    assert press(explorer, "next_stage", value=str(two)) == ""
    onnx.save(parse("g (float[N, 4] y) => (float[N, 4] z) { c = Cos(y) z = Neg(c) }"), two)
    assert explorer.measure().inputs["shape"][0] == "[3, 4]" and len(explorer.placement.nodes) == 3
    assert press(explorer, "stage", "two") == "" and explorer.measure().inputs["shape"][0] == "[3, 4]"


def test_a_size_goes_when_its_axis_has_been_renamed(tmp_path, no_directml):
    onnx.save(parse(TWO_INPUTS), file := tmp_path / "m.onnx")
    explorer = quick(file, shapes={"N": 3, "a": (3, 4)})
    onnx.save(parse("g (float[Batch, 4] x) => (float[Batch, 4] y) { y = Sin(x) }"), file)
    assert explorer.measure().inputs["shape"][0] == "[1, 4]"


def test_applying_a_fix_leaves_the_sizes_free(tmp_path, no_directml):
    explorer = oxinb.explore("sample:cnn_opset22")
    press(explorer, "start", "advice")
    press(explorer, "apply", "lower-opset")
    np.savez(file := tmp_path / "two.npz", image=np.ones((2, 3, 64, 64), np.float32))
    press(explorer, "set", "mean", "0.5")
    assert press(explorer, "set", "inputs", str(file)) == "" and explorer.placement.shapes["image"][0] == 2


@pytest.mark.slow
def test_a_prompt_may_be_a_chat_and_gives_way_to_a_file_of_inputs(tmp_path, no_directml):
    folder = shutil.copytree(Path(__file__).parents[1] / "generators" / "llama", tmp_path / "llama")
    (folder / "chat_template.jinja").write_text("user: {{ messages[0].content }} answer:")
    explorer = quick(folder)
    press(explorer, "set", "prompt", "and/or")
    plain = explorer.placement.shapes["input_ids"][1]
    assert press(explorer, "set", "chat", "true") == "" and explorer.placement.shapes["input_ids"][1] > plain
    assert "inputs=[{'role': 'user', 'content': 'and/or'}]" in explorer.code
    assert press(explorer, "set", "prompt", " and/or ") == "" and "'content': ' and/or '" in explorer.code
    (file := tmp_path / "prompt.txt").write_text("Once")
    assert press(explorer, "set", "inputs", str(file)) == "" and "and/or" not in explorer.code + explorer._head.html


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama", "t5"])
def test_a_fixed_cache_is_applied_and_downloaded_as_a_folder(name, tmp_path, no_directml):
    explorer = quick(Path(__file__).parents[1] / "generators" / name)
    for setting, text in (("prompt", "the quick"), ("allowed_length", "48"), ("folder", str(tmp_path))):
        assert press(explorer, "set", setting, text) == ""
    text = explorer.measure().texts["cpu"]
    assert press(explorer, "start", "advice") == ""
    assert press(explorer, "apply", explorer.results["advice"]._best.candidate if name == "llama" else "advice") == ""
    assert list(explorer.run.texts.values()) == [text] * 2 and "max_length=48" in explorer.code
    assert press(explorer, "tab", "change") == press(explorer, "take", "version") == ""
    (download,) = tmp_path.glob("*.zip")
    assert zipfile.ZipFile(download).read("run.py").decode() == explorer._pages.code_of("version").text


def test_advice_from_python_can_be_downloaded(tmp_path, monkeypatch, no_directml):
    monkeypatch.chdir(tmp_path)
    explorer = oxinb.explore(oxinb.advise("sample:cnn_opset22"))
    assert press(explorer, "take", "advice", item="lower-opset") == ""
    file = tmp_path / "oxinb-files" / "cnn_opset22-lower-opset.onnx"
    assert oxinb.load(file).opsets["ai.onnx"] < 22 and repr(str(file)) in explorer._pages.code_of("advice").text
