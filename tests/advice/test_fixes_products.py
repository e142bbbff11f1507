"""MatMul's rewrites, on its quantised forms."""

import numpy as np
import pytest

import oxinb
from oxinb.rewrites import empty_sum, matmul_rank, matmul_vector
from tests.advice.helpers import advise_allowed
from tests.fixing import assert_exact, assert_same_outputs, case_of, fix_of, outputs_of
from tests.helpers import parse

STORED = "uint8 p = {9}, uint8 q = {3}, float s = {0.25}, float t = {64}, float[2] c = {1, 2}"
# The first operand's type, the node, and what it gives for a sum of no terms.
FORMS = {
    "MatMulInteger": ("uint8", "MatMulInteger(a, b, p, q)", 0),
    "no zero points": ("uint8", "MatMulInteger(a, b)", 0),
    "QLinearMatMul": ("uint8", "QLinearMatMul(a, s, p, b, s, q, t, p)", 9),
    "ToFloat": ("uint8", "com.microsoft.MatMulIntegerToFloat(a, b, s, s, p, q)", 0),
    "Dynamic": ("float", "com.microsoft.DynamicQuantizeMatMul(a, b, s, q)", 0),
    "with a bias": ("float", "com.microsoft.DynamicQuantizeMatMul(a, b, s, q, c)", [1, 2]),
}
each_form = pytest.mark.parametrize("form", FORMS)


def product(form, a, b, opset=17):
    kind, node, _ = FORMS[form]
    return parse(f"g ({kind}[{a}] a, uint8[{b}] b) => (y) <{STORED}> {{ y = {node} }}", opset, ', "com.microsoft" : 1')


@each_form
def test_batch_axes_are_merged(form):
    assert_exact(fix_of(matmul_rank), product(form, "N, 1, 2, 4, 3", "2, 2, 3, 2"), {"N": 3})


@pytest.mark.parametrize("form", list(FORMS)[:-1])
@pytest.mark.parametrize("opset", [10, 17])
def test_a_vector_becomes_a_column(form, opset):
    assert_exact(fix_of(matmul_vector), product(form, "N, 4, 3", "3", opset), {"N": 2})


def test_zero_points_with_batch_axes_keep_their_operand_as_it_is():
    inputs = "uint8[2, 2, 2, 4, 3] a, uint8[2, 2, 2, 3, 2] b, uint8[2, 2, 2, 1, 2] z"
    text = f'g ({inputs}) => (y) {{ y = MatMulInteger(a, b, "", z) }}'
    assert matmul_rank.RULE.apply(case_of(parse(text)).graph) is None


@pytest.mark.slow
@each_form
@pytest.mark.parametrize("provider", ["cpu", pytest.param("directml", marks=pytest.mark.directml)])
def test_a_sum_of_no_terms_is_zero_after_advice_and_others_stay(form, provider, request):
    if provider == "cpu":
        request.getfixturevalue("no_directml")
    best = advise_allowed(model := product(form, "4, K", "K, 2"), shapes={"K": 0}).best
    assert "no-empty-sum" in best.fixes
    empty, full = (case_of(model, {"K": size}).fed.feeds for size in (0, 3))
    with oxinb.Session(best, provider, fallback=False) as session:
        found = session.run(full)  # which leaves other values in its memory
        np.testing.assert_array_equal(session.run(empty)["y"], np.broadcast_to(FORMS[form][2], (4, 2)))
    assert_same_outputs(outputs_of(model, full), found, 1e-3)


@pytest.mark.parametrize(
    ("a", "b", "node", "shape"),
    [
        ("4, K", "3, K, 5", "MatMul", (3, 4, 5)),
        ("1, 4, K", "3, K, 5", "MatMul", (3, 4, 5)),
        ("3, 4, K", "K", "MatMul", (3, 4)),
        ("3, K, 4", "3, 5, K", "com.microsoft.FusedMatMul <transA = 1, transB = 1, alpha = 2.0>", (3, 4, 5)),
    ],
)
def test_so_is_one_that_the_cpu_takes_for_several_matrices(no_directml, a, b, node, shape):
    model = parse(f"g (float[{a}] a, float[{b}] b) => (y) {{ y = {node} (a, b) }}", 17, ', "com.microsoft" : 1')
    best = advise_allowed(model, shapes={"K": 0}).best
    empty, full = (case_of(model, {"K": size}).fed.feeds for size in (0, 3))
    assert "no-empty-sum" in best.fixes
    assert_same_outputs({"y": np.zeros(shape, np.float32)}, outputs_of(best, empty))
    assert_same_outputs(outputs_of(model, full), outputs_of(best, full))


def test_the_cpu_is_not_blamed_for_a_plain_empty_product(no_directml):
    model = parse("g (float[3, 4, K] a, float[3, K, 5] b) => (y) { y = MatMul(a, b) }")
    assert "no-empty-sum" not in advise_allowed(model, shapes={"K": 0}).best.fixes


def test_the_cpu_is_blamed_for_one_that_it_fuses_into_a_quantised_product(no_directml):
    model = parse("""g (uint8[4, K] a, uint8[K, 2] b) => (y) <float s = {0.5}, uint8 p = {9}> {
        c = DequantizeLinear(a, s, p) d = DequantizeLinear(b, s, p) m = MatMul(c, d) y = QuantizeLinear(m, s, p) }""")
    best = advise_allowed(model, shapes={"K": 0}).best
    assert "no-empty-sum" in best.fixes and (outputs_of(best, case_of(model, {"K": 0}).fed.feeds)["y"] == 9).all()


def test_an_open_rank_is_not_taken_for_the_one_that_was_fed():
    case = case_of(product("MatMulInteger", "", ""), {"a": [4, 0], "b": [0, 2]})
    assert empty_sum.RULE.apply(case.graph) is None
