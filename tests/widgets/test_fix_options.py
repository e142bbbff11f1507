"""A fix's options: its runs, its download and its code all have those that are on show."""

import json
import zipfile

import onnx
import pytest

import oxinb
from oxinb.advice.candidate import Candidate
from oxinb.widgets.choice import Choice
from oxinb.widgets.downloads import file_for
from oxinb.widgets.fix_options import verified_settings
from oxinb.widgets.fixes import Fix
from oxinb.widgets.settings import Settings
from oxinb.widgets.subject import Subject
from oxinb.widgets.versions import Version
from tests.helpers import parse
from tests.widgets.test_explorer import press, quick

pytestmark = pytest.mark.usefixtures("no_directml")
NO_FUSION = "ep.dml.disable_graph_fusion"


def applied(folder, *settings):
    explorer = quick(parse("g (float[N, 4] x) => (float[N, 4] y, float[N, 4] z) { y = Sin(x) z = Cos(x) }", 22))
    for name, value, item in (("folder", str(folder), ""), *settings):
        assert press(explorer, "set", name, value, item) == ""
    assert press(explorer, "start", "advice") == ""
    assert press(explorer, "apply", explorer.results["advice"]._best.candidate) == ""
    return explorer


@pytest.mark.slow
def test_the_download_follows_an_option_that_is_changed_after_apply(tmp_path):
    explorer = applied(tmp_path)
    assert NO_FUSION not in explorer._pages.code_of("version").text and explorer._pages.is_as_verified
    assert press(explorer, "set", "fusion", "off") == press(explorer, "take", "version") == ""
    (download,) = tmp_path.glob("*.zip")
    code = zipfile.ZipFile(download).read("open.py").decode()
    assert NO_FUSION in code and code == explorer._pages.code_of("version").text
    assert not explorer._pages.is_as_verified and explorer.model.provider.fusion is True


def test_reset_goes_back_to_the_options_of_the_fix(tmp_path):
    explorer = applied(tmp_path, ("fusion", "off", ""))
    assert press(explorer, "set", "fusion", "on") == press(explorer, "reset") == ""
    assert explorer._state.settings.fusion is False


def test_a_fix_from_python_opens_with_its_options():
    fix = Candidate(oxinb.load("sample:cnn"), oxinb.Provider("directml", fusion=False))
    assert "oxinb.Provider('directml', fusion=False)" in oxinb.explore(fix).code


@pytest.mark.slow
def test_outputs_are_reduced_and_dropped_once(tmp_path):
    explorer = applied(tmp_path, ("outputs", "the best class", "y"), ("outputs", "not needed", "z"))
    assert press(explorer, "take", "version") == press(explorer, "start", "advice") == ""
    (download,) = tmp_path.glob("*.onnx")
    (output,) = onnx.load(download).graph.output
    assert (output.name, output.type.tensor_type.elem_type) == ("y", onnx.TensorProto.INT32)
    assert explorer.code.count("outputs={'y': 'classes'}") == 1


@pytest.mark.parametrize(("moved", "fused"), [({}, [True, False]), ({"fusion": False}, [False, False])])
def test_each_stage_keeps_the_options_that_advice_gave_it(tmp_path, moved, fused):
    one = oxinb.load(parse("g (float[4] x) => (float[4] y) { y = Sin(x) }"))
    two = oxinb.load(parse("g (float[4] y) => (float[4] z) { z = Neg(y) }"))
    plain, unfused = oxinb.Provider("directml"), oxinb.Provider("directml", fusion=False)
    pipeline = oxinb.Pipeline({"one": Candidate(one, plain), "two": Candidate(two, unfused)})
    choice = Choice(Version(Subject.of(pipeline)), Settings(**verified_settings(pipeline) | moved))
    run_on = choice.providers[-1]
    assert [each.fusion for each in (run_on.values() if isinstance(run_on, dict) else [run_on] * 2)] == fused
    plan = json.loads(zipfile.ZipFile(Fix.of(choice).write(tmp_path / "fix", "python")).read("pipeline.json"))
    assert [NO_FUSION not in each["config"] for each in plan["stages"]] == fused


@pytest.mark.slow
def test_threads_and_pinned_sizes_that_are_set_after_apply_are_in_the_download(tmp_path):
    explorer = applied(tmp_path)
    for action, name, value in (("set", "threads", "2"), ("size", "N", "3"), ("set", "pin", "true")):
        assert press(explorer, action, name, value) == ""
    assert press(explorer, "take", "version") == "" and not explorer._pages.is_as_verified
    (download,) = map(zipfile.ZipFile, tmp_path.glob("*.zip"))
    assert "intra_op_num_threads = 2" in download.read("open.py").decode()
    (name,) = (each for each in download.namelist() if each.endswith(".onnx"))
    assert oxinb.load(download.read(name)).inputs["shape"][0] == "[3, 4]" != explorer.model.inputs["shape"][0]


@pytest.mark.slow
@pytest.mark.parametrize(("op", "passed"), [("Tanh", False), ("Sin", True)])
def test_a_fix_of_a_copy_has_the_copys_verdict_everywhere(tmp_path, op, passed):
    original, copy = (parse(f"g (float[N, 4] x) => (float[N, 4] y) {{ y = {each}(x) }}", 22) for each in ("Sin", op))
    onnx.save(copy, tmp_path / "copy.onnx")
    explorer = quick(original)
    press(explorer, "set", "threads", "1")  # so that the fix has something to be compared with
    assert press(explorer, "changed", "", str(tmp_path / "copy.onnx")) == press(explorer, "start", "advice") == ""
    assert press(explorer, "apply", explorer.results["advice"]._best.candidate) == ""
    press(explorer, "set", "provider", "cpu")
    assert explorer.measure().passed is passed and list(explorer.runs.values())[-1].passed is passed
    assert explorer.results["side_by_side"].overview["verdict"].iloc[-1] == ("agrees" if passed else "disagrees")
    assert ("outputs agree" in file_for(explorer._state, "run", "report", explorer._graph)[1].decode()) is passed
