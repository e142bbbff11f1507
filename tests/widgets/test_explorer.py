"""The explorer's Python side. Setting a control's value is what a click does."""

import markupsafe
import numpy as np
import pytest

import oxinb
from oxinb.widgets.analyses import ANALYSES
from oxinb.widgets.downloads import file_for
from tests.helpers import case, parse

TWO_INPUTS = "g (float[N, ?] a, float[N, 4] b) => (float[N, 4] y) { y = Add(a, b) }"


def quick(model, **options):
    explorer = oxinb.explore(model, **options)
    explorer._seconds.value = 0.1
    explorer._settings._provider.value = "cpu"
    return explorer


def test_results_are_kept_for_each_variant():
    explorer = quick("sample:cnn")
    plain = explorer.measure()
    explorer._settings._threads.value = "1"
    assert "last run" in explorer._pages.summary.html
    assert list(explorer.measure().latency["provider"]) == ["cpu", "cpu (threads=1)"]
    explorer._settings._threads.value = "auto"
    assert explorer.run is plain
    assert list(explorer.runs) == ["cpu", "cpu (threads=1)"]


def test_its_code_gives_the_same_results():
    explorer = quick("sample:transformer", shapes={"batch": 2})
    explorer._settings._pin.value = True
    explorer._slider.value = "1e-2"
    run = explorer.measure()
    names = {}
    exec(explorer.code, names)
    assert names["placement"].nodes.equals(explorer.placement.nodes)
    assert names["run"].inputs.equals(run.inputs)
    assert names["run"].errors[["provider", "tolerance"]].equals(run.errors[["provider", "tolerance"]])


def test_dimensions_follow_their_boxes_and_a_failure_keeps_the_last_run():
    explorer = quick(parse(TWO_INPUTS), shapes={"a": (2, 4)})
    batch, width = explorer._dimensions.box.children
    batch.value = 3
    good = explorer.measure()
    assert list(good.inputs["shape"]) == ["[3, 4]", "[3, 4]"]
    width.value = 5
    assert explorer.measure() is None
    assert "could not run" in explorer._jobs.message.value and explorer.run is good


def test_own_inputs_are_fed():
    explorer = quick(parse(TWO_INPUTS), inputs={"a": np.ones((5, 4), np.float32)})
    assert explorer.measure().inputs["values"][0] == "yours"
    assert explorer.placement.shapes["b"] == (5, 4)


def test_an_absent_provider_is_shown_with_its_reason(no_directml):
    explorer = oxinb.explore(case("conv_opset22"))
    assert "DirectML cannot run here" in explorer._pages.summary.html and "(predicted)" in repr(explorer)
    assert explorer.measure() is None


def test_a_saved_run_is_shown_as_recorded(tmp_path):
    oxinb.compare("sample:cnn", ("cpu", "cpu"), seconds=0.05).save(tmp_path / "run.oxinb")
    explorer = oxinb.explore(tmp_path / "run.oxinb")
    assert explorer.model is None and "recorded" in explorer._pages.summary.html
    assert "data:image/svg+xml" in explorer._repr_mimebundle_()["text/html"]


def test_a_first_model_that_cannot_be_loaded_raises():
    with pytest.raises(oxinb.OxinbError, match="no sample"):
        oxinb.explore("sample:nothing")


@pytest.mark.slow
@pytest.mark.parametrize("name", ANALYSES)
def test_each_analysis_fills_its_tab_the_code_and_the_report(name):
    explorer = quick("sample:transformer")
    explorer._start_analysis(name, explorer._pages.shown.offers[name][0])
    explorer._jobs.wait()
    assert explorer._jobs.message.value == ""
    result = explorer.results[name]
    assert result._kind == name and f"{name} = oxinb." in explorer.code
    report = file_for({"action": "report", "name": "", "format": ""}, explorer.placement, explorer._pages.shown)[1]
    assert markupsafe.escape(result._sentences()[0]) in report.decode()


@pytest.mark.slow
@pytest.mark.directml
def test_applied_advice_stands_beside_the_original():
    explorer = oxinb.explore(case("conv_opset22"))
    explorer._seconds.value = 0.1
    explorer._start_analysis("advice", "Advise")
    explorer._jobs.wait()
    model = file_for({"action": "model", "name": "lower-opset", "format": ""}, explorer.results["advice"], None)[1]
    assert oxinb.load(model).opsets["ai.onnx"] < 22
    explorer._apply("lower-opset")
    explorer._jobs.wait()
    assert explorer.placement.counts["cpu"] == 0
    assert explorer.results["side_by_side"].labels == ("directml", "directml after lower-opset")
    names = {}
    exec(explorer.code, names)
    assert names["placement"].counts["cpu"] == 0


def test_switching_between_targets(no_directml):
    explorer = oxinb.explore("sample:cnn")
    for typed, shown in (("oxionnx", "oxionnx"), ("no such target", "oxionnx"), ("", "")):
        explorer._settings._target.value = typed
        explorer._jobs.wait()
        assert explorer.placement.target == shown
        assert ("no such target" in explorer._jobs.message.value) == (typed != shown)


def test_a_recording_of_any_kind_opens_on_its_own_sentences():
    explorer = oxinb.explore("recorded:conv_stack-advice")
    page = explorer._pages.tabs.children[explorer._pages.tabs.selected_index].html
    assert repr(explorer).startswith("Best: lower-opset") and "through Wine" in page and "recorded" in page
