"""The third opinion against ONNX's node tests and PyTorch 2.13's answers; and where such sources differ."""

import warnings

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import oxinb
from oxinb.backends.directml.kernels import directml_kernels
from oxinb.execution.judging.disputes import dispute
from oxinb.execution.judging.evaluator import evaluate
from oxinb.execution.judging.opinion import Evidence
from oxinb.model.model import graph_of
from tests.helpers import parse

# Its expected values come from the evaluator's own pooling, which counts an overhang. PyTorch and the CPU do not.
NOT_INDEPENDENT = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def site_of(text, opset):
    graph = graph_of(oxinb.load(parse(f"g {text}", opset, ', "com.microsoft" : 1')))
    return graph.site(graph.nodes[0])


def named(declared, values):
    arrays = (numpy_helper.to_array(each) if isinstance(each, TensorProto) else each for each in values)
    return {each.name: np.asarray(v) if np.isscalar(v) else v for each, v in zip(declared, arrays, strict=True)}


@pytest.mark.slow
def test_it_gives_what_onnxs_node_tests_expect_of_directmls_operators():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = [each for each in collect_testcases(None) if len(each.model.graph.node) == 1]
    compared, wrong = 0, set()
    for case in (each for each in cases if each.model.graph.node[0].op_type in directml_kernels().operators):
        graph, (inputs, outputs) = graph_of(oxinb.load(case.model)), case.data_sets[0]
        found = evaluate(graph.site(graph.nodes[0]), named(case.model.graph.input, inputs))
        for name, right in named(case.model.graph.output, outputs).items():
            if name in found and isinstance(right, np.ndarray) and right.dtype.kind not in "OU":
                own, compared = np.asarray(found[name]).astype(right.dtype).astype(float), compared + 1
                if own.shape != right.shape or not np.allclose(own, right.astype(float), 2e-3, 1e-4, equal_nan=True):
                    wrong.add(case.name)
    assert compared > 900 and wrong <= {NOT_INDEPENDENT}


POOL = "kernel_shape = [3], strides = [2], pads = [1, 1], ceil_mode = 1"
ROW = "(float[1, 1, 4] x) => (y)"


@pytest.mark.parametrize(
    ("text", "opset", "right"),
    [
        (f"{ROW} {{y = AveragePool <{POOL}, count_include_pad = 1> (x)}}", 19, [1, 3, 2]),
        (f"{ROW} {{y = AveragePool <{POOL}> (x)}}", 19, [1.5, 3, 4]),
        (f"{ROW} {{y = LpPool <{POOL}, p = 1> (x)}}", 18, [3, 9, 4]),
        (f'{ROW} {{y = MaxPool <kernel_shape = [2], auto_pad = "SAME_LOWER"> (x)}}', 17, [1, 2, 3, 4]),
        ("(float[1, 2, 2] x) => (y) {m, y = MaxPool <kernel_shape = [2]> (x)}", 17, [1, 3]),
        ("(float[1, 2, 2] x) => (y) {y = Softmax(x)}", 11, [0.0321, 0.0871, 0.2369, 0.6439]),
        ("(float[1, 2, 2] x) => (y) {y = Hardmax(x)}", 11, [0, 0, 0, 1]),
        (f"{ROW} <float[1] s = {{1}}> {{y = BatchNormalization(x, s, s, s, s)}}", 9, [1, 2, 3, 4]),
        (
            "(float[1, 1, 1, 4] x) => (y) <float[1, 4] r = {0, 0, 2, 0}, int64[1] b = {0}> {y = RoiAlign(x, r, b)}",
            10,
            [2],
        ),
        (
            "(float[1, 1, 1, 4] x) => (y) <float[1, 1, 1, 2] g = {-1.125, 0}> "
            '{y = GridSample <mode = "bicubic", padding_mode = "border"> (x, g)}',
            16,
            [0.9648],
        ),
        # By ONNX's definition, since PyTorch lacks these two.
        (f"{ROW} <int64[1] s = {{-9}}, int64[1] a = {{-1}}> {{y = Slice(x, s, s, a, a)}}", 13, [1]),
        (
            '(float[7] x) => (y) <float[1] s = {0.5}> {y = Resize <mode = "linear", '
            'coordinate_transformation_mode = "half_pixel_symmetric"> (x, "", s)}',
            19,
            [2, 4, 6],
        ),
    ],
)
def test_it_gives_pytorchs_values_where_onnxs_evaluator_does_not(text, opset, right):
    site = site_of(text, opset)
    x = np.arange(1, site.input(0).elements + 1, dtype="f4").reshape(site.input(0).shape)
    np.testing.assert_allclose(evaluate(site, {"x": x})["y"].ravel(), right, atol=1e-4)


def test_a_quotient_too_large_for_float16_saturates():
    site = site_of("(float16[2] x, float16 s) => (y) {y = QuantizeLinear(x, s)}", 21)
    assert evaluate(site, {"x": np.array([9000, 1], "f2"), "s": np.array(0.125, "f2")})["y"].tolist() == [255, 8]


def test_it_gives_no_answer_for_groups_whose_bias_the_evaluator_misreads():
    text = """(float[1, 2, 1] x) => (y) <float[2, 1, 1] w = {1, 1}, float[2] b = {1, 2}>
        {y = ConvTranspose <group = 2> (x, w, b)}"""
    assert not evaluate(site_of(text, 17), {"x": np.zeros((1, 2, 1), "f4")})


CAUSAL = """(float[1, 3, 16] x, float[1, {}, 16] k) => (y)
    {{y = com.microsoft.MultiHeadAttention <num_heads = 1, unidirectional = 1> (x, k, k)}}"""
ALIGN = """(float[1, 1, 8, 8] x) => (y) <float[1, 4] r = {{0.3, 0.3, 6, 6}}, int64[1] b = {{0}}>
    {{y = RoiAlign <mode = "{}", output_height = 2, output_width = 2> (x, r, b)}}"""
SAME = '(float[1, 1, {}] x) => (y) {{y = MaxPool <kernel_shape = [1], strides = [3], auto_pad = "SAME_UPPER"> (x)}}'
GAPS = """(float[1, 1, 4] x, float[1, 1, {}] w) => (y)
    {{y = ConvTranspose <strides = [2], auto_pad = "SAME_UPPER"> (x, w)}}"""
CROP = '(float[{}] x) => (y) <int64[2] p = {{-1, 2}}> {{y = Pad <mode = "reflect"> (x, p)}}'
GROW = '({}[3] x) => (y) <float[1] s = {{3}}> {{y = Resize <mode = "linear"> (x, "", s)}}'
DISPUTED = [(CAUSAL, 5, 3), (ALIGN, "max", "avg"), (SAME, 6, 7), (GAPS, 1, 2), (CROP, 3, 4), (GROW, "uint8", "float")]


@pytest.mark.parametrize(("text", "disputed", "plain"), DISPUTED)
def test_where_sources_differ_it_gives_no_answer(text, disputed, plain):
    for setting in (disputed, plain):
        site = site_of(text.format(setting), 17)
        feeds = {name: np.ones(each.shape, each.name) for name, each in site.graph.inputs.items()}
        assert bool(dispute(site)) == (not evaluate(site, feeds)) == (setting == disputed)


@pytest.mark.directml
@pytest.mark.parametrize(
    ("text", "blamed"), [(CAUSAL.format(3), "directml"), *((t.format(d), None) for t, d, _ in DISPUTED[:3])]
)
def test_where_sources_differ_nobody_is_blamed(text, blamed, opinions):
    run = oxinb.compare(parse(f"g {text}", 17, ', "com.microsoft" : 1'), seconds=0)
    assert run.passed is False and list(run.errors["at_fault"]) == [blamed]
    assert (opinions[0].evidence is Evidence.DISPUTE) == (blamed is None)
    assert opinions[0].text in run.summary.partition("\n")[0]


@pytest.mark.directml
def test_the_rounding_that_a_product_in_int8_asks_for_is_no_fault_of_the_cpu():
    weights = ", ".join(str(at * 37 % 256) for at in range(64))
    text = f"""g (float[4, 64] x, float[2, 8] a, float[8] b) => (y)
        <uint8[2, 2, 16] w = {{{weights}}}, float[4] s = {{0.1, 0.2, 0.3, 0.1}}> {{
        rough = com.microsoft.MatMulNBits <K = 64, N = 2, bits = 4, block_size = 32, accuracy_level = 4> (x, w, s)
        wrong = MatMul(a, b)
        y = Add(rough, wrong)
    }}"""
    assert list(oxinb.compare(parse(text, 17, ', "com.microsoft" : 1'), seconds=0).errors["at_fault"]) == ["directml"]


@pytest.mark.parametrize("keys", [5, 3])
def test_advice_says_that_it_keeps_the_cpus_side_of_a_dispute(no_directml, keys):
    advice = oxinb.advise(parse(f"g {CAUSAL.format(keys)}", 17, ', "com.microsoft" : 1'))
    assert advice.best.fixes == ["causal-bias"] and ("sources differ" in advice.summary) == (keys == 5)
