import numpy as np
import onnx
import pytest

import oxinb
from oxinb.execution import workload as feeding
from oxinb.execution.workload import Workload
from oxinb.model.inputs.request import make_inputs
from oxinb.model.model import graph_of
from oxinb.widgets.choice import Choice
from oxinb.widgets.settings import Settings
from oxinb.widgets.subject import Subject
from oxinb.widgets.versions import Version
from tests.helpers import parse

# Runs only at a length of 16.
PICKY = "g (float[1, L] x) => (float[4, 4] y) <int64[2] to = {4, 4}> { y = Reshape(x, to) }"
DECODER = """g (int64[B, seq] ids, int64[B, total] attention_mask, int64[B, seq] position_ids,
    float[B, 2, past_len, 4] past_key, bool[1] use_cache_branch) => (int64[?, ?] y) { y = Abs(ids) }"""


def load(graph, **weights):
    proto = parse(graph)
    for name, shape in weights.items():
        proto.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(shape, np.float32), name))
    return oxinb.load(proto)


def made(graph, shapes=None, **weights):
    return make_inputs(graph_of(load(graph, **weights)), None, shapes, 0)


def test_channels_come_from_the_weights_in_either_layout():
    first = "g (float[?, ?, ?, ?] x) => (float[?, ?, ?, ?] y) { y = Conv(x, w) }"
    last = "g (float[?, ?, ?, ?] x) => (float[?, ?, ?, ?] y) { t = Transpose<perm=[0, 3, 1, 2]>(x) y = Conv(t, w) }"
    assert made(first, w=(2, 5, 3, 3)).shapes["x"] == (1, 5, 224, 224)
    assert made(last, w=(2, 5, 3, 3)).shapes["x"] == (1, 224, 224, 5)


def test_sides_are_a_multiple_of_the_strides():
    graph = """g (float[N, 3, H, W] x) => (float[?, ?, ?, ?] y) {
        a = Conv<strides=[8, 8]>(x, w) y = MaxPool<kernel_shape=[8, 8], strides=[8, 8]>(a) }"""
    assert made(graph, w=(2, 3, 8, 8)).shapes["x"] == (1, 3, 256, 256)


def test_a_position_table_sets_the_length():
    graph = """g (float[N, F, T] x) => (float[?, ?, ?] y) {
        a = Conv<strides=[2]>(x, w) b = Transpose<perm=[0, 2, 1]>(a) y = Add(b, table) }"""
    assert made(graph, w=(4, 10, 2), table=(75, 4)).shapes["x"] == (1, 10, 150)


def test_sound_gets_a_second_of_it():
    graph = "g (float[N, 1, T] x) => (float[?, ?, ?] y) { y = Conv<strides=[5]>(x, w) }"
    assert made(graph, w=(4, 1, 10)).shapes["x"] == (1, 1, 16000)


def test_a_decoder_starts_with_an_empty_cache():
    feeds = made(DECODER).feeds
    assert feeds["past_key"].shape == (1, 2, 0, 4) and not feeds["use_cache_branch"]
    assert feeds["attention_mask"].tolist() == [[1] * 32] and feeds["position_ids"].tolist() == [list(range(32))]


def test_the_mask_and_the_positions_follow_the_cache():
    feeds = made(DECODER, {"past_len": 5, "seq": 2}).feeds
    assert feeds["attention_mask"].shape == (1, 7) and feeds["position_ids"].tolist() == [[5, 6]]
    assert feeds["use_cache_branch"] and not feeds["past_key"].any()


def test_a_name_that_is_a_formula_is_worked_out():
    graph = 'g (float[1, "T / 2"] a, float[1, T] x) => (float[?, ?] y) { y = Abs(x) }'
    assert made(graph, {"T": 10}).shapes["a"] == (1, 5)


def test_a_state_follows_the_batch_and_a_switch_takes_its_constant():
    graph = """g (float[?, ?] x, float[2, ?, 4] state, int64 rate) => (float[2, ?, 4] next, bool same)
        <int64 usual = {22050}> { next = Abs(state) same = Equal(rate, usual) }"""
    feeds = made(graph, {"x": (3, 9)}).feeds
    assert feeds["state"].shape == (2, 3, 4) and not feeds["state"].any() and feeds["rate"] == 22050


def test_lengths_match_and_noise_is_turned_off():
    graph = """g (float[N, T] x, int64[N] x_lengths, float[3] knobs) => (float[?, ?] y) <int64 two = {2}> {
        r = RandomNormalLike(x) k = Gather(knobs, two) n = Mul(r, k) y = Add(x, n) }"""
    feeds = made(graph, {"T": 11}).feeds
    assert feeds["x_lengths"].tolist() == [11] and feeds["knobs"].tolist() == [1, 1, 0]


def test_an_image_size_is_that_of_the_image():
    graph = "g (float[N, 3, 40, 60] x, int64[N, 2] orig_sizes) => (float[?, ?, ?, ?] y) { y = Abs(x) }"
    assert made(graph).feeds["orig_sizes"].tolist() == [[40, 60]]


def test_huge_inputs_are_refused_before_they_are_made():
    with pytest.raises(oxinb.OxinbError, match="the limit is"):
        made(PICKY, {"L": 10**12})


def test_a_failed_run_moves_on_and_the_choice_is_shown():
    run = oxinb.compare(load(PICKY), ("cpu", "cpu"), seconds=0)
    assert run.passed and run.inputs["shape"][0] == "[1, 16]"
    assert "'x' [1, 16]. Pass shapes=" in " ".join(run._sentences())


def test_outputs_that_are_not_finite_move_on():
    with oxinb.Session(load("g (float[64] x) => (float[64] y) { y = Sqrt(x) }"), "cpu") as session:
        assert np.isfinite(session.run()["y"]).all()


def test_a_size_that_was_asked_for_is_never_changed():
    with pytest.raises(oxinb.OxinbError, match=r"oxinb fed 'x' \[1, 5\]"):
        oxinb.compare(load(PICKY), ("cpu", "cpu"), shapes={"L": 5}, seconds=0)


def test_the_search_is_remembered_and_skipped_for_own_values(monkeypatch):
    model = load(PICKY)
    Workload.of(model)
    monkeypatch.delattr(feeding, "_search_for_guess")
    assert Workload.of(model, None, seed=1).first.shapes == {"x": (1, 16)}
    assert Workload.of(model, np.ones((1, 3)), seed=1).first.shapes == {"x": (1, 3)}


def test_the_explorer_places_the_sizes_that_are_fed():
    sizing = Choice(Version(Subject.of(load(PICKY))), Settings()).sizing()
    assert sizing.sizes == sizing.told == {"x": (1, 16)}
