"""What must not pass, and what must not fail."""

import re

import numpy as np
import onnx
import pytest

import oxinb
from oxinb.execution.judging.judge import Judge, Untested
from oxinb.execution.judging.noise import Noise
from oxinb.execution.judging.precision import Precision
from oxinb.model.model import graph_of
from oxinb.results.findings import Kind
from scripts.make_saved_samples import FOLDER
from tests.findings import kinds, said
from tests.helpers import fault, parse

RANDOM = np.random.default_rng(0)
PLAIN = ["cpu", oxinb.Provider("cpu", optimization="none")]


def normal(*shape):
    return RANDOM.standard_normal(shape, np.float32)


def passes(reference, value, tolerance=None):
    return Judge(Precision("float32"), tolerance).output("y", reference, value).passed


def judged(model, feeds, change):
    """The verdict on the model's own output after `change`, with the model's noise to go by."""
    model = oxinb.load(model)
    (name, value), *_ = oxinb.Session(model, "cpu").run(feeds).items()
    return Judge.of(model).output(name, value, change(value.copy()), Noise(graph_of(model), feeds))


@pytest.mark.parametrize("mask", [-1e4, -1e9, np.finfo(np.float32).min, -np.inf])
@pytest.mark.parametrize("share", [0.01, 0.5, 0.99])
def test_a_mask_hides_nothing(mask, share):
    values, masked = normal(64, 64), RANDOM.random((64, 64)) < share
    reference, near, wrong = (np.where(masked, np.float32(mask), values * each) for each in (1, 1 + 1e-6, 1.05))
    assert passes(reference, near) and not passes(reference, wrong)


@pytest.mark.parametrize("mask", [-1e4, -1e9])
def test_masks_that_add_up_hide_nothing(mask):
    values, masks = normal(256), np.float32(mask) * RANDOM.integers(0, 6, 256).astype(np.float32)
    assert not passes(values + masks, values * 1.05 + masks)


def test_items_of_a_sequence_do_not_hide_each_other():
    large, small = normal(50) * 1e5, normal(3)
    assert passes([large, small], [large, small]) and not passes([large, small], [large, small * 0])


@pytest.mark.parametrize("classes", [1, 80])
@pytest.mark.parametrize("order", [(0, 1, 2), (0, 2, 1)])
def test_boxes_do_not_hide_scores(classes, order):
    boxes, scores = RANDOM.uniform(0, 640, (1, 4, 500)), RANDOM.random((1, classes, 500)) ** 8
    reference, zeroed = (
        np.concatenate([boxes, each], 1).transpose(order).astype("f4") for each in (scores, scores * 0)
    )
    assert not passes(reference, zeroed, 0.05) and passes(reference, reference * np.float32(1.0001))


@pytest.mark.parametrize("rows", [1, 3])
def test_a_few_boxes_do_not_hide_their_scores(rows):
    reference = np.concatenate([RANDOM.uniform(50, 640, (rows, 4)), np.full((rows, 1), 0.8)], 1).astype("f4")
    assert not passes(reference, reference * np.float32([1, 1, 1, 1, 0]), 0.05)
    assert not passes(reference, reference * np.float32([1, 1, 1, 1, 1.05]))


def with_quantised_input():
    model = onnx.load(fault("dequantize_close_scales")[0])
    nodes = "n = QuantizeLinear(x, step, zero) real = DequantizeLinear(n, step, zero)"
    step = "<float step = {0.02}, int8 zero = {0}>"
    pair = parse(f"g (float x) => (float real) {step} {{ {nodes} }}")
    model.graph.node[-1].input[0] = "real"
    model.graph.node.extend(pair.graph.node)
    model.graph.initializer.extend(pair.graph.initializer)
    return model


@pytest.mark.slow
@pytest.mark.directml
def test_quantising_the_input_does_not_hide_a_wrong_scale():
    model, inputs = with_quantised_input(), fault("dequantize_close_scales")[1]
    run = oxinb.compare(model, inputs=inputs, seconds=0)
    assert run.passed is False and list(run.errors["at_fault"]) == ["directml"] and run.errors["error"][0] < 0.1
    assert oxinb.layer_errors(model, inputs=inputs).first_bad == "dequantizelinear_w"


QUANTISED = parse(
    """g (float[64, 256] x, float[256, 256] w) => (float[64, 256] y) <float s = {0.5}, int8 z = {0}> {
    a = MatMul(x, w)
    n = QuantizeLinear(a, s, z)
    y = DequantizeLinear(n, s, z)
}""",
    19,
)


def test_a_quantised_model_may_be_a_step_off_here_and_there_but_not_all_along_a_channel():
    feeds = {"x": normal(64, 256), "w": normal(256, 256)}

    def step_off(where):
        def change(value):
            value[where] += 0.5
            return value

        return judged(QUANTISED, feeds, change)

    assert step_off(np.s_[3, 7]).passed and not step_off(np.s_[:, 7]).passed


@pytest.mark.parametrize(
    ("graph", "given", "why"),
    [
        ("g (float[4] x) => (int64[1, N] y) { y = NonZero(x) }", np.zeros(4), Untested.EMPTY),
        ("g (float[4] x) => (float[4] y) { y = Log(x) }", -np.ones(4), Untested.NOT_FINITE),
        ("g (float16[2] x) => (float16[2] y) { y = Tanh(x) }", np.array([1e5, 1]), Untested.INFINITE_INPUT),
        ("g (float[2] x) => (float16[2] y) { y = Cast<to = 10>(x) }", np.full(2, 1e5), Untested.NOT_FINITE),
    ],
)
def test_where_nothing_was_tested_there_is_no_verdict(graph, given, why):
    run = oxinb.compare(parse(graph), PLAIN, given, seconds=0)
    assert run.passed is None and list(run.errors["finding"]) == [why]
    assert kinds(run)[0] is Kind.NOT_TESTED and Kind.AGREEMENT not in kinds(run)


def test_an_output_that_is_empty_on_one_input_is_judged_on_the_other():
    model = parse("g (float[4] x) => (int64[1, N] y) { y = NonZero(x) }")
    assert oxinb.compare(model, PLAIN, [np.zeros(4), np.ones(4)], seconds=0).passed


NESTED = parse("""g (float[2] x, bool c) => (float[2] y) <float zero = {0}> {
    [outer] y = If(c) <
        then_branch = a () => (float[2] inside) {
            total = ReduceSum<keepdims = 0>(x)
            positive = Greater(total, zero)
            [inner] inside = If(positive) <
                then_branch = b () => (float[2] one) { one = Relu(x) },
                else_branch = c () => (float[2] two) { two = Neg(x) }
            >
        },
        else_branch = d () => (float[2] three) { three = Abs(x) }
    >
}""")


@pytest.mark.parametrize(
    ("sets", "missed"),
    [
        ([(1, False)], ["then_branch of 'outer'"]),
        ([(1, True)], ["else_branch of 'outer'", "else_branch of 'inner'"]),
        ([(1, True), (-1, True), (1, False)], []),
    ],
)
def test_branches_that_no_input_reached_are_named(sets, missed):
    inputs = [{"x": np.full(2, x, np.float32), "c": np.array(c)} for x, c in sets]
    run = oxinb.compare(NESTED, PLAIN, inputs, seconds=0)
    assert re.findall(r"\w+_branch of '\w+'", run.summary) == missed


PICTURE = parse("g (float[32, 32] x) => (uint8[32, 32] y) <float k = {255}> { a = Mul(x, k) y = Cast<to = 2>(a) }")


@pytest.mark.parametrize(("share", "by", "passed"), [(0.3, 1, True), (0.01, 9, False), (1, 1, False)])
def test_a_picture_may_be_off_by_one_from_rounding(share, by, passed):
    feeds = {"x": RANDOM.uniform(0, 0.9, (32, 32)).astype(np.float32)}
    off = (RANDOM.random((32, 32)) < share).astype(np.uint8) * by
    assert judged(PICTURE, feeds, lambda value: value + off).passed is passed


def test_a_whole_channel_may_not():
    model = parse("g (float[3, 32, 32] x) => (uint8[3, 32, 32] y) { y = Cast<to = 2>(x) }")
    feeds = {"x": RANDOM.uniform(0, 250, (3, 32, 32)).astype(np.float32)}
    assert not judged(model, feeds, lambda value: value + np.uint8([0, 1, 0])[:, None, None]).passed


@pytest.mark.parametrize("between", ["Identity", "Cast<to = 1>"])
def test_a_label_may_not(between):
    nodes = f"a = ArgMax<axis = 1>(x) b = {between}(a) y = Cast<to = 2>(b)"
    labels = parse(f"g (float[50, 40] x) => (uint8[50, 1] y) {{ {nodes} }}")
    assert not judged(labels, {"x": normal(50, 40)}, lambda value: value + np.eye(50, 1, dtype=np.uint8)).passed


@pytest.mark.directml
def test_a_resized_picture_agrees():
    model = parse("""g (uint8[1, 3, 20, 20] x) => (uint8[1, 3, 47, 47] y) <int64[4] size = {1, 3, 47, 47}> {
        y = Resize<mode = "linear">(x, "", "", size)
    }""")
    run = oxinb.compare(model, seconds=0)
    assert run.passed and run.errors["max_abs"][0] <= 1


CANCELLING = parse("""g (float[4, 4096] x) => (float[4, 1] y) <int64[1] last = {1}> {
    mean = ReduceMean<axes = [1]>(x)
    centred = Sub(x, mean)
    y = ReduceSum(centred, last)
}""")


@pytest.mark.slow
@pytest.mark.directml
def test_a_sum_that_cancels_agrees_and_says_why():
    run = oxinb.compare(CANCELLING, seconds=0)
    assert (
        run.passed and run.errors["error"][0] > 1e-3 and run.errors["noise_tolerance"][0] == run.errors["tolerance"][0]
    )
    assert "rounding" in run.summary
    assert run.with_tolerance(1e-3).passed is False and run.with_tolerance(1e-3).with_tolerance(None).passed
    assert oxinb.layer_errors(CANCELLING).first_bad is None


def test_a_sum_that_cancels_can_still_be_wrong():
    assert not judged(CANCELLING, {"x": normal(4, 4096)}, lambda value: value + 0.05).passed


def test_float16_in_a_local_function_is_judged_as_float16():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 17, "own" : 1]>
        g (float[8] x) => (float[8] y) { y = own.Halved(x) }
        <domain: "own", opset_import: ["" : 17]>
        Halved (a) => (d) { b = Cast<to = 10>(a) c = Exp(b) d = Cast<to = 1>(c) }
    """)
    assert oxinb.compare(model, PLAIN, seconds=0).errors["tolerance"][0] == 2e-2


def test_a_comparison_of_version_1_keeps_its_measure_and_says_so():
    run = oxinb.load_run(FOLDER / "v1-comparison.oxinb")
    assert "older oxinb" in said(run, Kind.CAVEAT) and list(run.errors["at_fault"]) == [None]
