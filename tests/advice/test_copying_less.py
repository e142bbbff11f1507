"""Outputs that are reduced on the device, and endings that are left to the CPU."""

from dataclasses import replace

import numpy as np
import pytest

import oxinb
from oxinb.advice.move import Lab
from oxinb.advice.moves import ending_on_cpu, reduce_outputs
from oxinb.rewrites import reductions
from tests.advice.helpers import advise_allowed
from tests.fixing import case_of, outputs_of
from tests.helpers import parse
from tests.rewrites.test_forms import weighted

RESIZE = 'Resize<mode="linear">(scores, , scales)'


def segmenter(ending="y = Identity(large)", outputs="y"):
    graph = f"""g (float[N,3,H,W] x) => ({outputs}) <float[4] scales = {{1, 1, 4, 4}}> {{
        scores = Conv(x, w) large = {RESIZE} {ending}}}"""
    return weighted(graph, w=(6, 3, 1, 1))


def painter(ending):
    graph = f"g (float[N,3,H,W] x) => (y) <float white = {{255}}, float five = {{5}}> {{c = Conv(x, w) {ending}}}"
    return weighted(graph, w=(3, 3, 1, 1))


X = {"x": np.random.default_rng(1).normal(size=(1, 3, 16, 20)).astype(np.float32)}


def advised(model, outputs, **more):
    advice = advise_allowed(model, outputs=outputs, inputs=X, seconds=0, **more)
    return advice, outputs_of(model, X), outputs_of(advice.best, X)


@pytest.mark.parametrize(
    ("ending", "axis"),
    [
        ("y = Identity(large)", 1),
        ("t = Transpose<perm=[0,2,3,1]>(large) y = Sigmoid(t)", 3),
        ("mean = ReduceMean<axes=[1]>(large) gate = Softmax<axis=3>(mean) y = Mul(gate, large)", 1),
        ("p = Softmax<axis=1>(large) mask = ReduceMean<axes=[1]>(large) y = Mul(mask, p)", 1),
    ],
)
def test_classes_are_taken_along_the_axis_that_the_graph_shows(ending, axis):
    advice, whole, small = advised(segmenter(ending), {"y": "classes"})
    assert advice.best.fixes == ["reduce-outputs"] and small["y"].dtype == np.uint8
    np.testing.assert_array_equal(small["y"], whole["y"].argmax(axis))


@pytest.mark.parametrize(
    ("ending", "wish", "low", "high"),
    [
        ("y = Sigmoid(c)", "picture", 0, 1),
        ("y = Tanh(c)", "picture", -1, 1),
        ("s = Sigmoid(c) y = Mul(s, white)", "picture", 0, 255),
        ("y = Tanh(c)", "picture:0,0.5", 0, 0.5),
    ],
)
def test_a_picture_is_scaled_from_its_range_rounded_and_clipped(ending, wish, low, high):
    _, whole, small = advised(painter(ending), {"y": wish})
    assert small["y"].dtype == np.uint8
    assert np.abs(small["y"] - np.clip((whole["y"] - low) / (high - low) * 255, 0, 255)).max() < 0.501


def test_a_float16_picture_may_have_a_range_whose_scale_is_beyond_float16():
    model, x = parse("g (float16[1,5] x) => (y) {y = Abs(x)}"), {"x": np.float16([[0, 4e-4, 8e-4, 2e-3, 1]])}
    best = advise_allowed(model, outputs={"y": "picture:0,0.002"}, inputs=x, seconds=0).best
    assert outputs_of(best, x)["y"].tolist() == [[0, 51, 102, 255, 255]]


def test_other_outputs_are_kept_or_dropped_and_still_read_the_whole_value():
    model = segmenter("y = Identity(large) z = Neg(y) gone = Abs(y)", "z, y, gone")
    _, whole, small = advised(model, {"y": "classes", "z": None})
    assert list(small) == ["z", "y"]
    np.testing.assert_array_equal(small["z"], whole["z"])


def test_classes_whose_number_is_not_fixed_do_not_overflow():
    model, x = parse("g (float[N,C] x) => (y) {y = Neg(x)}"), np.zeros((1, 300), np.float32)
    best = advise_allowed(model, outputs={"y": "classes"}, shapes={"x": (2, 5)}, seconds=0).best
    x[0, 299] = -1
    assert outputs_of(best, {"x": x})["y"].tolist() == [299]


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize(("model", "wish"), [(segmenter(), "classes"), (painter("y = Sigmoid(c)"), "picture")])
def test_every_candidate_has_the_reduction_and_float16_passes_despite_ties(model, wish):
    advice = advise_allowed(model, outputs={"y": wish}, inputs=X, allow=("pin", "float16"), seconds=0)
    assert {"reduce-outputs", "float16"} <= set(advice.best.fixes) and advice._best.directml == "agrees"


@pytest.mark.parametrize(("kind", "wish"), [(reductions.Classes, "classes"), (reductions.Picture, "picture")])
def test_a_wrong_reduction_is_caught(kind, wish, monkeypatch):
    add = kind.add
    monkeypatch.setattr(kind, "add", lambda self, patch, value, of: add(self, patch, patch.add("Abs", value), of))
    with pytest.raises(oxinb.OxinbError, match="not verified"):
        advise_allowed(painter("y = Tanh(c)"), outputs={"y": wish}, inputs=X, seconds=0)


def test_only_a_near_tie_is_restored_to_nearly_the_original():
    scores = np.array([[1, 1.0001, -3], [5, 1, 0]], np.float32)
    errors = np.abs(reductions.Classes(1, 3).restored(scores, np.array([0, 1], np.uint8)) - scores).max(1)
    np.testing.assert_allclose(errors, [1e-4, 4], rtol=1e-2)


@pytest.mark.parametrize(
    ("graph", "wish", "message"),
    [
        ("g (float[1,4] x) => (y) {y = Neg(x)}", "class", "It can be"),
        ("g (float[1,4] x) => (y) {y = Neg(x)}", "classes:2", "no axis 2"),
        ("g (float[4,1] x) => (y) {y = Neg(x)}", "classes", "fewer than two"),
        ("g (float[1,4,5,6] x) => (y) {y = Neg(x)}", "classes", "which axis"),
        ("g (int64[1,4] x) => (y) {y = Neg(x)}", "picture", "floats"),
        ("g (float[1,4] x) => (y) {y = Neg(x)}", "picture:1,0", "black first"),
    ],
)
def test_a_reduction_that_does_not_fit_is_refused(graph, wish, message):
    with pytest.raises(oxinb.OxinbError, match=message):
        oxinb.advise(parse(graph), outputs={"y": wish}, seconds=0)


def timed_case(model, size):
    case = case_of(model, {"x": (1, 3, size, size)})
    return replace(case, lab=type("Timed", (Lab,), {"ms": 2.0, "outputs": outputs_of(case.model, case.fed.feeds)})())


def test_a_large_output_is_offered_reduced_and_its_resize_goes_to_the_cpu():
    case = timed_case(segmenter(), 64)
    assert reduce_outputs.SUGGESTED.gain(case) > 1 and ending_on_cpu.MOVE.gain(case) > 1
    assert reduce_outputs.SUGGESTED.propose(case).reduced == {"y": reductions.Classes(1, 6)}
    assert ending_on_cpu.MOVE.propose(case).on_cpu == {"large", "y"}


def test_a_small_output_or_an_ending_that_enlarges_nothing_is_left():
    assert not reduce_outputs.SUGGESTED.gain(small := timed_case(segmenter(), 8)) and not ending_on_cpu.MOVE.gain(small)
    assert not ending_on_cpu.MOVE.gain(timed_case(painter("y = Sigmoid(c)"), 320))


def test_a_pictures_range_comes_from_all_inputs_or_from_its_last_operator():
    bright, same = np.abs(X["x"]) * 100, parse("g (float[N,3,H,W] x) => (y) {y = Abs(x)}")
    best = advise_allowed(same, outputs={"y": "picture"}, inputs=[{"x": bright / 500}, {"x": bright}], seconds=0).best
    assert best._reduced == {"y": reductions.Picture(0, 255)}
    signed = parse("g (float[N,3,H,W] x) => (y) {y = Tanh(x)}")
    best = advise_allowed(signed, outputs={"y": "picture"}, inputs={"x": bright}, seconds=0).best
    assert best._reduced == {"y": reductions.Picture(-1, 1)}


def test_top1_is_taken_along_the_axis_of_the_classes():
    model = weighted("g (float[1,12,12,256] x) => (y) {y = MatMul(x, w)}", 21, w=(256, 64))
    x = {"x": np.random.default_rng(0).normal(size=(1, 12, 12, 256)).astype(np.float32)}
    asked = {"outputs": {"y": "classes"}, "metric": "top1", "threshold": 0.5, "allow": ("int4",), "goal": "memory"}
    advice = advise_allowed(model, inputs=x, trials=1, seconds=0, **asked)
    same = np.mean(outputs_of(advice.best, x)["y"] == outputs_of(model, x)["y"].argmax(3))
    assert same < 1 and (advice._best.score, advice._best.top1) == pytest.approx((same, same), abs=0.02)


def test_a_product_with_the_weights_first_does_not_show_the_axis():
    model = weighted("g (float[4,6] x) => (y) {y = MatMul(w, x)}", w=(5, 4))
    with pytest.raises(oxinb.OxinbError, match="which axis"):
        advise_allowed(model, outputs={"y": "classes"}, seconds=0)


def test_a_softmax_that_may_be_a_gate_or_the_scores_does_not_show_the_axis():
    with pytest.raises(oxinb.OxinbError, match="which axis"):
        advised(segmenter("gate = Softmax<axis=3>(large) y = Mul(gate, large)"), {"y": "classes"})


def test_features_are_not_offered_as_classes():
    model = weighted("g (float[N,3,H,W] x) => (features) {features = Conv(x, w)}", w=(64, 3, 1, 1))
    assert not reduce_outputs.SUGGESTED.gain(timed_case(model, 80))
