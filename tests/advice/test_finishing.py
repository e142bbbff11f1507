"""What "verified" covers, and what a second call goes on from."""

import numpy as np
import onnx
import pytest

import oxinb
from oxinb import progress_bar
from oxinb.activity import Watcher, watched_by
from oxinb.cli import main
from oxinb.results.findings import Kind
from tests.advice.helpers import CHAIN, advise_allowed, rows, with_weights
from tests.findings import kinds
from tests.fixing import assert_same_outputs, outputs_of
from tests.helpers import parse
from tests.stateful import decoder

RANDOM = np.random.default_rng(0)


def reported(model, **arguments):
    said = []
    with watched_by(Watcher(lambda doing, _: said.append(doing))):
        return oxinb.advise(model, **arguments), said


def large():
    model = parse("g (float[N, 1536] x) => (float[N, 1536] y) { h = MatMul(x, w) y = Gelu(h) }", 20)
    return with_weights(model, w=np.random.default_rng(0).standard_normal((1536, 1536), np.float32) / 40)


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize(
    ("text", "shape"),
    [
        (
            "(float[1, 1, L] x) => (y) { y = MaxPool<kernel_shape=[2], strides=[2], pads=[1, 1], ceil_mode=1>(x) }",
            (1, 1, 33),
        ),
        (
            '(float[N, 2, 2, 2, 2] x) => (y) <float[5] s = {1, 1, 2, 2, 2}> { r = Tanh(x) y = Resize(r, "", s) }',
            (2, 2, 2, 2, 2),
        ),
    ],
)
def test_the_best_is_right_on_its_provider_at_other_sizes(text, shape):
    best, feeds = advise_allowed(model := parse(f"g {text}")).best, {"x": RANDOM.standard_normal(shape, np.float32)}
    assert best.provider.name == "directml"
    assert_same_outputs(outputs_of(model, feeds), outputs_of(best, feeds, best.provider))


@pytest.mark.slow
@pytest.mark.directml
def test_float16_leaves_out_a_sum_that_grows_with_the_input_and_states_its_range():
    model = parse("""g (float[1, T, 64] x) => (float[1, 64] y) <int64[1] time = {1}> {
        h = MatMul(x, w) q = Abs(h) s = ReduceSum<keepdims = 0>(q, time) n = ReduceMax<axes = [1]>(s) y = Div(s, n)
    }""")
    best = advise_allowed(with_weights(model, w=RANDOM.standard_normal((64, 64), np.float32) / 2), allow="float16").best
    feeds = {"x": RANDOM.standard_normal((1, 40_000, 64), np.float32)}
    assert best.fixes == ["float16"] and "[1, 512, 64]" in best.changes[0]
    assert_same_outputs(outputs_of(model, feeds), outputs_of(best, feeds, best.provider), 1e-2)


def test_a_second_call_goes_on_from_the_first(no_directml):
    first, _ = reported(parse(CHAIN), allow="pin", budget=0)
    assert first.best.fixes == [] and "pin" in first.untried
    assert kinds(first)[0] is Kind.INTERRUPTED and not first._interrupted
    second, said = reported(parse(CHAIN), allow="pin")
    assert second.best.fixes == ["pin"] and "Checking original" not in said and first.best.fixes == []
    third, said = reported(parse(CHAIN), allow=("pin", "float16"))
    assert third.best.fixes == ["pin", "float16"] and "Checking pin" not in said
    assert oxinb.advise(parse(CHAIN)).best.fixes == []


@pytest.mark.parametrize("other", [{"shapes": {"N": 5}}, {"seed": 1}, {"tolerance": 0.1}, {"keep_dynamic": "N"}])
def test_another_question_starts_afresh(other, no_directml):
    oxinb.advise(parse(CHAIN), allow="pin", budget=0)
    assert "Checking original" not in reported(parse(CHAIN), allow="pin", budget=0)[1]
    assert "Checking original" in reported(parse(CHAIN), allow="pin", budget=0, **other)[1]


@pytest.mark.slow
def test_large_weights_come_back_into_the_file_and_other_weights_are_another_model(tmp_path, no_directml):
    advice = advise_allowed(large(), allow="float16", also=["pin"])
    feeds = {"x": RANDOM.standard_normal((2, 1536), np.float32)}
    changed = large()
    changed.graph.initializer[-1].CopyFrom(onnx.numpy_helper.from_array(np.eye(1536, dtype=np.float32), "w"))
    assert_same_outputs(
        outputs_of(changed, feeds),
        outputs_of(advise_allowed(changed, allow="float16", also=["pin"], budget=0).best, feeds),
        1e-4,
    )
    for name, candidate in advice.candidates.items():
        candidate.save(tmp_path / "saved.onnx")
        assert [file.name for file in tmp_path.iterdir()] == ["saved.onnx"], name
        own = {"x": feeds["x"][: 1 if "pin" in candidate.fixes else 2]}
        assert_same_outputs(outputs_of(large(), own), outputs_of(tmp_path / "saved.onnx", own), 2e-2)


@pytest.mark.slow
@pytest.mark.directml
def test_a_candidate_has_one_time_everywhere(timed):
    advice = advise_allowed(parse(CHAIN), allow="pin")
    table = rows(advice).dropna(subset="median_ms")
    assert (table["baseline_ms"] == table["median_ms"]["original"]).all() and len(table) > 2
    assert np.allclose(table["speedup"], table["baseline_ms"] / table["median_ms"])


def test_the_command_takes_a_metric_and_steps_and_shows_its_progress(tmp_path, capsys, monkeypatch, no_directml):
    monkeypatch.setattr(progress_bar, "_LINE_SECONDS", 0)
    onnx.save(decoder(), tmp_path / "m.onnx")
    assert main(["advise", str(tmp_path / "m.onnx"), "--metric", "top1", "--steps", "2", "--allow", "float16"]) == 0
    printed = capsys.readouterr()
    assert "top1" in printed.out and "Checking original" in printed.err


@pytest.mark.parametrize(("dims", "keep"), [("N, 64", ()), ("T, B, 64", ("T",))])
def test_a_sum_over_any_dynamic_axis_stays_in_float32(dims, keep, no_directml):
    model = parse(f"""g (float[{dims}] x) => (y) <int64[1] first = {{0}}> {{
        h = MatMul(x, w) q = Abs(h) y = ReduceSum<keepdims = 0>(q, first) }}""")
    model = with_weights(model, w=RANDOM.standard_normal((64, 64), np.float32))
    best = advise_allowed(model, allow=("float16", "pin") if keep else "float16", keep_dynamic=keep).best
    assert "float16" in best.fixes and "would overflow on a long enough input" in best.changes[-1]


@pytest.mark.slow
@pytest.mark.directml
def test_a_branch_that_no_input_takes_is_verified_at_other_sizes():
    model = parse("""g (float[1, 1, L] x, bool c) => (float[1, 1, K] y) { y = If(c) <
        then_branch = t () => (float[1, 1, L] p) { p = Neg(x) },
        else_branch = e () => (float[1, 1, K] q) {
            q = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1>(x) }> }""")
    best = advise_allowed(model, inputs={"c": True}).best
    feeds = {"x": RANDOM.standard_normal((1, 1, 33), np.float32), "c": np.array(False)}
    assert_same_outputs(outputs_of(model, feeds), outputs_of(best, feeds, best.provider))


def test_an_interrupt_in_the_first_cure_is_said_first_and_the_next_call_finishes(no_directml):
    def report(doing, _):
        if "known faults" in doing:
            raise KeyboardInterrupt

    with watched_by(Watcher(report)):
        advice = advise_allowed("sample:cnn_opset22")
    assert kinds(advice)[0] is Kind.INTERRUPTED and Kind.FAILURE not in kinds(advice)
    assert advice._interrupted and advice.untried
    assert advise_allowed("sample:cnn_opset22").best.fixes == ["lower-opset"]


def test_an_array_that_is_changed_between_two_calls_leaves_no_stale_reference(no_directml):
    x = RANDOM.standard_normal((2, 8), np.float32)
    before = x.copy()
    oxinb.advise(parse(CHAIN), inputs=x, budget=0)
    x *= 5
    assert oxinb.advise(parse(CHAIN), inputs=before, allow="pin").best.fixes == ["pin"]
