"""Other forms of the same arithmetic give the same values."""

import numpy as np
import onnx
import pytest

import oxinb
from oxinb.execution.exposing.float32 import has_float16, widen
from oxinb.model.model import graph_of
from oxinb.rewrites import fusion, gathered_grid_sample, partial_sums, repeated_rows, sibling_products
from tests.fixing import assert_same_outputs, case_of, outputs_of
from tests.helpers import parse

PARTS = partial_sums.rule("parts", 2**20)
PROVIDERS = ["cpu", pytest.param("directml", marks=pytest.mark.directml)]


def weighted(graph, opset=17, **shapes):
    model, random = parse(graph, opset), np.random.default_rng(0)
    for name, shape in shapes.items():
        values = random.normal(0, max(shape) ** -0.5, shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(values, name))
    return model


def checked(rewrite, model, provider="cpu", inputs=None):
    """Returns the operators of the rewritten model."""
    case = case_of(model, inputs=inputs)
    after = case.model._derive(rewrite(case.graph).proto, "after")
    assert_same_outputs(outputs_of(case.model, case.fed.feeds), outputs_of(after, case.fed.feeds, provider), 1e-4)
    return [node.op_type for node in graph_of(after).nodes]


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("opset", [9, 17])
def test_products_are_summed_in_parts(opset, provider):
    graph = """g (float[2,3,384] x, float[5,384] m, float[384] v) => (float[2,3,7] y, float[5,9] z, float[7] u) {
        y = MatMul(x, w) z = Gemm<transB=1>(m, t, b) u = MatMul(v, w)}"""
    model = weighted(graph, opset, w=(384, 7), t=(9, 384), b=(9,))
    assert checked(PARTS.apply, model, provider).count("ReduceSum") == 3


@pytest.mark.parametrize(
    "graph",
    [
        "g (float[N,384] x) => (y) {y = MatMul(x, w)}",
        "g (float[200000,384] x) => (y) {y = MatMul(x, w)}",
        "g (float[0,384] x) => (y) {y = MatMul(x, w)}",
        "g (float[2,384] x) => (y) {y = Gemm<alpha=2.0>(x, w)}",
        "g (float[384,2] x) => (y) {y = Gemm<transA=1>(x, w)}",
        "g (float[2,384] x, float[384,7] z) => (y) {y = MatMul(x, z)}",
    ],
)
def test_a_product_that_is_dynamic_large_empty_scaled_or_without_weights_stays(graph):
    assert PARTS.apply(graph_of(oxinb.load(weighted(graph, w=(384, 7))))) is None


@pytest.mark.parametrize("provider", PROVIDERS)
def test_sibling_products_become_one_but_for_that_whose_weight_is_made_later(provider):
    graph = """g (float[N,4,8] x) => (q, k, v, late) {
        q = MatMul(x, a) k = MatMul(x, b) v = MatMul(x, a) turned = Transpose(c) late = MatMul(x, turned)}"""
    model = weighted(graph, a=(8, 5), b=(8, 3), c=(2, 8))
    assert checked(sibling_products.merged, model, provider).count("MatMul") == 2


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("padding", ["zeros", "border"])
@pytest.mark.parametrize(("corners", "channels", "opset"), [(0, 3, 17), (1, 1, 20)])
def test_grid_sample_is_gathered_inside_on_and_beyond_the_edges(corners, channels, opset, padding, provider):
    graph = f"""g (float[2,{channels},5,2] x, float[2,6,7,2] grid) => (y) {{
        y = GridSample<align_corners={corners}, padding_mode="{padding}">(x, grid)}}"""
    grid = np.random.default_rng(0).uniform(-2, 2, (2, 6, 7, 2)).astype(np.float32)
    grid[0, 0] = np.array([-1, 1, 0, -1e6, 1e6, 0.5, -1.2])[:, None]
    assert "GridSample" not in checked(gathered_grid_sample.RULE.apply, parse(graph, opset), provider, {"grid": grid})


@pytest.mark.parametrize("provider", PROVIDERS)
def test_attention_and_its_norm_are_fused_and_stay_on_directml(provider):
    graph = """g (float[1,2,6,8] q, float[1,2,6,8] k, float[1,2,6,8] v, float[1,6,16] x) => (float[1,6,16] y)
        <float scale = {0.35355338}, int64[3] joined = {1, 6, 16}> {
        turned = Transpose<perm=[0,1,3,2]>(k) scores = MatMul(q, turned) scaled = Mul(scores, scale)
        shares = Softmax<axis=-1>(scaled) mixed = MatMul(shares, v) heads = Transpose<perm=[0,2,1,3]>(mixed)
        flat = Reshape(heads, joined) sum = Add(flat, x) y = LayerNormalization<axis=-1>(sum, g, b)}"""
    model = weighted(graph, g=(16,), b=(16,))
    assert {"MultiHeadAttention", "SkipLayerNormalization"} <= set(checked(fusion.fused, model, provider))
    after = fusion.fused(case_of(model).graph).proto
    assert oxinb.place(after, observe=False).counts["cpu"] == 0


def test_widening_reaches_a_type_that_only_an_attribute_states():
    model = parse("g (int64 n) => (float[N] y) { w = HannWindow<output_datatype=10>(n) y = Cast<to=1>(w) }")
    assert has_float16(model)
    widen(model)
    assert not has_float16(model)
    np.testing.assert_allclose(outputs_of(model, {"n": np.array(7)})["y"], np.hanning(8)[:-1], atol=1e-6)


def test_a_model_without_attention_or_norms_is_not_fused():
    assert fusion.fused(case_of("sample:cnn").graph) is None


@pytest.mark.parametrize("provider", PROVIDERS)
@pytest.mark.parametrize("rule", [repeated_rows.NORMS, repeated_rows.SOFTMAXES])
def test_short_rows_are_repeated_and_other_axes_stay(rule, provider):
    graph = """g (float[2,160,200] x) => (y, z, u, v) {
        y = LayerNormalization(x, s, b) z = Softmax(x) u = Softmax<axis=1>(x) v = LayerNormalization<axis=1>(x, s)}"""
    assert checked(rule.apply, weighted(graph, s=(200,), b=(200,)), provider).count("Slice") == 1


def test_grid_sample_bears_a_point_that_is_nan_and_an_infinite_pixel_that_it_does_not_read():
    model = parse("g (float[1,1,3,3] x, float[1,1,2,2] grid) => (y) {y = GridSample(x, grid)}")
    x, grid = np.ones((1, 1, 3, 3), np.float32), np.array([[[[np.nan, 0], [5, -5]]]], np.float32)
    x[0, 0, 0] = np.inf
    after = gathered_grid_sample.RULE.apply(case_of(model).graph).proto
    assert outputs_of(after, {"x": x, "grid": grid})["y"].ravel()[1] == 0


def test_products_of_open_rank_and_rows_inside_a_loop_stay():
    open_rank = weighted("g (float[] x) => (q, k) {q = MatMul(x, a) k = MatMul(x, a)}", a=(8, 5))
    assert sibling_products.merged(case_of(open_rank, {"x": (2, 8)}).graph) is None
    loop = parse("""g (float[2,200] x, int64 n) => (y) {y = Loop(n, , x) <body = b (int64 i, bool c, float[2,200] v) =>
        (bool d, float[2,M] w) {d = Identity(c) s = Softmax(v) w = Concat<axis=1>(s, x)}>}""")
    assert repeated_rows.SOFTMAXES.apply(graph_of(oxinb.load(loop))) is None
