"""What is allowed follows the arithmetic that reaches each output."""

import numpy as np
import onnx
import pytest

import oxinb
from oxinb.execution.judging.metric import SIMILARITY, Metric
from tests.helpers import parse

TWICE, RANDOM = ["cpu", "cpu"], np.random.default_rng(0)
HALVED = "h = Cast<to = 10>(x) e = Exp(h)"


def stored(model, **weights):
    model.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    return model


def tolerances(run):
    return dict(zip(run.errors["output"], run.errors["tolerance"], strict=True))


@pytest.mark.parametrize(
    ("nodes", "tolerance"),
    [
        ("y = Tanh(x)", 1e-3),
        ("k = Cast<to = 1>(w) y = Mul(x, k)", 1e-3),
        ("t = Transpose(w) k = Cast<to = 1>(t) y = Mul(x, k)", 1e-3),
        (f"{HALVED} s = Shape(e) y = Reshape(x, s)", 1e-3),
        (f"{HALVED} c = Greater(e, w) n = Neg(x) y = Where(c, x, n)", 1e-3),
        (f"{HALVED} y = Cast<to = 1>(e)", 2e-2),
        ("h = Cast<to = 10>(x) y = Cast<to = 1>(h)", 2e-2),
        ("e = Exp(w) k = Cast<to = 1>(e) y = Mul(x, k)", 2e-2),
    ],
)
def test_only_float16_arithmetic_that_reaches_an_output_loosens_it(nodes, tolerance):
    model = stored(parse(f"g (float[8] x) => (float[8] y) {{ {nodes} }}"), w=np.ones(8, np.float16))
    assert tolerances(oxinb.compare(model, TWICE, seconds=0)) == {"y": tolerance}


def test_each_output_keeps_its_own_through_a_branch_a_save_and_a_new_judgement(tmp_path):
    branch = "() => (float[8] a{0}, float[8] b{0}) {{ a{0} = Cast<to = 1>(e) b{0} = Sin(x) }}"
    model = parse(f"""g (float[8] x, bool c) => (float[8] rough, float[8] fine) {{ {HALVED}
        rough, fine = If(c) <then_branch = one {branch.format(1)}, else_branch = two {branch.format(2)}>
    }}""")
    oxinb.compare(model, TWICE, seconds=0).save(tmp_path / "run.oxinb")
    again = oxinb.load_run(tmp_path / "run.oxinb").with_tolerance(1).with_tolerance(None)
    assert tolerances(again) == {"rough": 2e-2, "fine": 1e-3}
    table = oxinb.layer_errors(model, TWICE).with_tolerance(None).table.set_index("tensor")
    assert table["tolerance"][["rough", "fine"]].tolist() == [2e-2, 1e-3]


def test_float16_reaches_an_output_through_the_state_and_through_a_stage():
    model = parse(f"""g (float[8] x, float[8] state) => (float[8] y, float[8] stateN) {{
        {HALVED} stateN = Cast<to = 1>(e) y = Add(x, state)
    }}""")
    assert tolerances(oxinb.compare(model, TWICE, seconds=0))["y"] == 2e-2
    first = parse(f"g (float[8] x) => (float[8] a, float[8] b) {{ {HALVED} a = Cast<to = 1>(e) b = Sin(x) }}")
    second = parse("g (float[8] a, float[8] b) => (float[8] rough, float[8] fine) { rough = Neg(a) fine = Neg(b) }")
    found = tolerances(oxinb.compare(oxinb.Pipeline({"first": first, "second": second}), TWICE, seconds=0))
    assert sorted(found.values()) == [1e-3, 2e-2]


@pytest.mark.directml
@pytest.mark.parametrize(("opset", "passed"), [(10, False), (13, True)])
def test_an_unused_float16_weight_hides_no_fault(opset, passed):
    x = (1 + 0.2 * np.add.outer(np.sin(np.arange(64) / 4), np.cos(np.arange(64) / 4))).astype("f4")[None, None]
    resize = f"""y = Resize<mode = "linear">(x, {"s" if opset == 10 else '"", s'})"""
    model = parse(f"g (float[1,1,64,64] x) => (float[1,1,128,128] y) <float[4] s = {{1,1,2,2}}> {{ {resize} }}", opset)
    assert oxinb.compare(stored(model, unused=np.ones(1, np.float16)), inputs=x, seconds=0).passed is passed


def two_heads(weight=np.float32, first="", factor=1.0):
    model = parse(f"""g (float[50, 16] x) => (float[50, 6] a, float[50, 16] b)
        <float f = {{{factor}}}, float step = {{0.05}}, int8 zero = {{0}}> {{
        k = Cast<to = 1>(w) {first or "a = MatMul(x, k)"} b = Mul(x, f)
    }}""")
    return stored(model, w=np.random.default_rng(0).standard_normal((16, 6)).astype(weight) / 4)


@pytest.mark.parametrize(
    "change",
    [
        {"weight": np.float16},
        {"first": "m = MatMul(x, k) q = QuantizeLinear(m, step, zero) a = DequantizeLinear(q, step, zero)"},
    ],
)
def test_a_conversion_excuses_only_the_outputs_that_it_reaches(change):
    assert oxinb.compare_models(two_heads(), two_heads(**change), ["cpu"], seconds=0).passed
    run = oxinb.compare_models(two_heads(), two_heads(**change, factor=1.01), ["cpu"], seconds=0)
    assert run.errors["passed"].tolist() == [True, False] and run.with_tolerance(None).passed is False


def detector(step):
    ending = "q = QuantizeLinear(m, step, zero) y = DequantizeLinear(q, step, zero)" if step else "y = Identity(m)"
    model = parse(f"""g (float[100, 16] x) => (float[100, 6] y)
        <float[6] k = {{640, 640, 640, 640, 1, 1}}, uint8[6] zero = {{0, 0, 0, 0, 0, 0}}> {{
        h = MatMul(x, w) s = Sigmoid(h) m = Mul(s, k) {ending}
    }}""")
    weight = np.random.default_rng(0).standard_normal((16, 6), np.float32) * np.float32(0.3)
    return stored(model, w=weight, step=np.float32([2.51] * 4 + [step] * 2))


@pytest.mark.parametrize(("step", "passed"), [(2.51, False), (1 / 255, True)])
def test_a_quantised_detectors_boxes_do_not_outweigh_its_scores(step, passed):
    assert oxinb.compare_models(detector(0), detector(step), ["cpu"], seconds=0).passed is passed


@pytest.mark.parametrize("rows", [1, 3, 500])
def test_zeroed_scores_are_seen_beside_any_number_of_boxes(rows):
    found = np.concatenate([RANDOM.uniform(50, 640, (rows, 4)), RANDOM.uniform(0.3, 1, (rows, 1))], 1)
    for layout in (np.asarray, np.transpose):
        assert Metric(SIMILARITY, 0.99).score({"y": layout(found)}, {"y": layout(found * [1, 1, 1, 1, 0])}) < 0.5


def test_small_probabilities_and_quiet_channels_may_round_to_zero():
    logits = RANDOM.standard_normal((16, 100)) + 9 * np.eye(1, 100)
    features = np.maximum(RANDOM.standard_normal((1, 512, 4, 4)) - 1.3, 0) * 3
    for value, step in ((np.exp(logits) / np.exp(logits).sum(1, keepdims=True), 1 / 255), (features, 0.05)):
        assert Metric(SIMILARITY, 0.99).score({"y": value}, {"y": np.round(value / step) * step}) > 0.99


def test_a_part_that_is_lost_or_an_offset_that_dominates_hides_nothing():
    def score(reference, value):
        return Metric(SIMILARITY, 0.99).score({"y": reference}, {"y": value})

    boxes, scores = RANDOM.random((500, 4)), RANDOM.random((500, 1)) ** 40
    for size, layout in ((1, np.asarray), (14, np.asarray), (640, np.ravel)):
        found, lost = (layout(np.concatenate([boxes * size, each], 1)) for each in (scores + 1e-3, scores * 0))
        assert score(found, lost) < 0.5 and score(found, found * 1.001) > 0.99
    assert score([boxes * 640, scores], [boxes * 640, scores * 0]) < 0.5
    first, second = RANDOM.standard_normal((2, 8, 1000)) / 2 - 7
    assert score(first, second) < 0.5 and score(first, first + second / 1000) > 0.99


def test_a_loops_variables_keep_their_own_precision():
    model = parse("""g (float[4] x) => (float[4] rough, float[4] fine) <int64 n = {2}, bool go = {1}> {
        rough, fine = Loop(n, go, x, x) <body = b (int64 i, bool c, float[4] u, float[4] v)
            => (bool d, float[4] p, float[4] q) {
            d = Identity(c) h = Cast<to = 10>(u) e = Tanh(h) p = Cast<to = 1>(e) q = Tanh(v) }> }""")
    assert tolerances(oxinb.compare(model, TWICE, seconds=0)) == {"rough": 2e-2, "fine": 1e-3}
