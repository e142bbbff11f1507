"""What could hide a fault is put to the test. Where that cannot be done, there is no verdict."""

import numpy as np
import pytest

import oxinb
from oxinb.results.findings import Kind
from tests.findings import said
from tests.helpers import parse
from tests.stateful import decoder

TWICE, PINNED = ["cpu", "cpu"], ["cpu", oxinb.Provider("directml", pin=True)]
# DirectML gets a product with a vector wrong, and the same as a sum right.
PRODUCTS = {False: "m = MatMul(a, b)", True: "scaled = Mul(a, b) m = ReduceSum<keepdims = 0>(scaled, last)"}
SETTINGS = "<float limit = {50}, int64[1] last = {1}, int64[1] five = {5}>"


def behind_a_threshold(product):
    return parse(f"""g (float[2, 3] a, float[3] b) => (float[2] y) {SETTINGS} {{
        {product} s = Sub(m, limit) y = Relu(s)
    }}""")


def in_a_branch(nodes):
    return parse(f"""g (float[2, 3] a, float[3] b) => (float[2] y) {SETTINGS} {{
        top = ReduceMax<keepdims = 0>(a) is_large = Greater(top, limit)
        [choose] y = If(is_large) <
            then_branch = rare () => (float[2] p) {{ {nodes} }},
            else_branch = usual () => (float[2] q) {{ q = ReduceMean<axes = [1], keepdims = 0>(a) }}
        >
    }}""")


def growing(declared):
    return parse(f"""g (float[1, 2, 1, 4] x, float[1, 2, P, 4] past_key)
        => (float[1, 2, 1, 4] y, float[1, 2, Q, 4] present_key) {declared} {{
        present_key = Concat<axis = 2>(past_key, x) r = Relu(present_key) y = ReduceMean<axes = [2]>(r)
    }}""")


def stale(declared):
    return parse(f"g (float[N, 4] x) => (float[N, 4] y) {declared} {{ r = Relu(x) y = Neg(r) }}")


@pytest.mark.directml
@pytest.mark.parametrize("is_healthy", [False, True])
class TestHiddenFaults:
    def test_behind_an_output_that_the_usual_values_leave_constant(self, is_healthy):
        run = oxinb.compare(behind_a_threshold(PRODUCTS[is_healthy]), seconds=0)
        assert run.passed is is_healthy and run.errors["constant"][0] and run.errors["inputs"][0] > 3
        assert run.errors["at_fault"][0] == (None if is_healthy else "directml")

    def test_in_a_branch_that_no_input_takes(self, is_healthy):
        run = oxinb.compare(in_a_branch(f"{PRODUCTS[is_healthy]} p = Abs(m)"), seconds=0)
        assert run.passed is is_healthy
        assert is_healthy or ("then_branch of 'choose'" in run.errors["where"][0] and run.errors["at_fault"][0])

    def test_at_another_batch_size(self, is_healthy):
        run = oxinb.compare(stale("" if is_healthy else "<float[1, 4] r>"), seconds=0)
        assert run.passed is is_healthy and (is_healthy or "[2, 4]" in run.errors["where"][0])

    def test_at_a_size_that_changes_only_with_a_whole_stride(self, is_healthy):
        model = parse(f"""g (float[1, 1, L] x) => (float[1, 1, K] y) {{
            fewer = MaxPool<kernel_shape = [8], strides = [8]>(x)
            y = MaxPool<kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = {int(not is_healthy)}>(fewer)
        }}""")
        assert oxinb.compare(model, shapes={"L": 32}, seconds=0).passed is is_healthy


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize(("declared", "passed"), [("", True), ("<float[1, 4] r>", False)])
def test_a_pipeline_is_given_other_sizes_as_a_whole(declared, passed):
    first = parse("g (float[N, 4] w) => (float[N, 4] x) { x = Sin(w) }")
    assert oxinb.compare(oxinb.Pipeline({"first": first, "second": stale(declared)}), seconds=0).passed is passed


@pytest.mark.directml
def test_a_pinned_provider_meets_no_other_size():
    assert oxinb.compare(stale("<float[1, 4] r>"), PINNED, seconds=0).passed


@pytest.mark.directml
def test_a_fault_in_a_branch_that_cannot_be_forced_leaves_no_verdict():
    model = in_a_branch("""wide = Cast<to = 7>(top) far = Add(wide, five) row = Gather(a, far)
        m = MatMul(a, b) one = ReduceSum<keepdims = 0>(row) p = Add(m, one)""")
    run = oxinb.compare(model, seconds=0)
    assert run.passed is None and run.errors["passed"].all() and "MatMul" in said(run, Kind.NOT_TESTED)


@pytest.mark.slow
@pytest.mark.directml
def test_steps_that_a_pinned_provider_cannot_run_leave_no_verdict():
    faulty = growing("<float[1, 2, 1, 4] r>")
    assert oxinb.compare(faulty, seconds=0).passed is False and oxinb.compare(growing(""), seconds=0).passed
    assert oxinb.compare(faulty, PINNED, seconds=0).passed is None
    assert oxinb.compare(decoder(), PINNED, seconds=0, steps=1).passed


def test_steps_that_the_reference_cannot_run_leave_no_verdict():
    model = parse("""g (float[1, 2, 1, 4] x, float[1, 2, P, 4] past_key) => (float[8] y, float[1, 2, Q, 4] present_key)
        <int64[1] eight = {8}> { present_key = Concat<axis = 2>(past_key, x) y = Reshape(present_key, eight) }""")
    assert oxinb.compare(model, TWICE, seconds=0).passed is None
    assert oxinb.compare(model, TWICE, seconds=0, steps=1).passed


def test_two_files_are_compared_in_a_branch_that_no_input_takes():
    original, changed = (in_a_branch(f"p = {op}<axes = [1], keepdims = 0>(a)") for op in ("ReduceMax", "ReduceMin"))
    assert oxinb.compare_models(original, original, ["cpu"], seconds=0).passed
    assert oxinb.compare_models(original, changed, ["cpu"], seconds=0).passed is False


@pytest.mark.parametrize(
    ("graph", "passed"),
    [
        ("(float[9] x) => (float[9] y) { y = Sub(x, x) }", None),
        ("(float[9] x) => (float[9] y) <float k = {20}> { s = Sub(x, k) y = Relu(s) }", True),
        ("(int32[9] x) => (bool[9] y) <int32 k = {500}> { y = Greater(x, k) }", True),
        ("(float[9] x) => (int64[1] y) { y = Shape(x) }", True),
        ("(float[9] x) => (float[9] y) { s = Shape(x) y = ConstantOfShape(s) }", True),
        ("(float[9] x) => (float[2] y, float[9] z) <float[2] k = {1, 1}> { y = Neg(k) z = Neg(x) }", True),
        ("(float[9] x, int64[1, 9] mask) => (int64[1, 9] y, float[9] z) { y = Neg(mask) z = Neg(x) }", True),
    ],
)
def test_an_output_that_should_change_and_never_does_has_no_verdict(graph, passed):
    assert oxinb.compare(parse(f"g {graph}"), TWICE, seconds=0).passed is passed


def test_silence_that_the_user_gives_does_not_make_two_files_equal():
    first, second = (parse(f"g (float[9] x) => (float[9] y) {{ y = {op}(x) }}") for op in ("Relu", "Abs"))
    silence = np.zeros(9, np.float32)
    assert oxinb.compare_models(first, first, ["cpu"], silence, seconds=0).passed
    assert oxinb.compare_models(first, second, ["cpu"], silence, seconds=0).passed is False


def test_the_users_metric_sees_only_the_users_inputs():
    seen, model = [], parse("g (float[9] x) => (float[9] y) { y = Relu(x) }")

    def metric(reference, other):
        seen.append(reference["y"].max())
        return 1

    run = oxinb.compare(model, TWICE, np.zeros(9, np.float32), seconds=0, metric=metric, threshold=1)
    assert run.passed and seen == [0]


@pytest.mark.directml
@pytest.mark.parametrize("is_healthy", [False, True])
def test_silence_before_a_bias_hides_no_fault(is_healthy):
    model = parse(f"""g (float[2, 3] a) => (float[2] y) <float[3] b = {{1, 2, 3}}, float[2] k = {{1, 2}},
        int64[1] last = {{1}}> {{ {PRODUCTS[is_healthy]} y = Add(m, k) }}""")
    assert oxinb.compare(model, inputs=np.zeros((2, 3), np.float32), seconds=0).passed is is_healthy


@pytest.mark.directml
def test_a_forced_branch_that_gives_only_zeros_leaves_no_verdict():
    assert oxinb.compare(in_a_branch("m = MatMul(a, b) s = Sub(m, limit) p = Relu(s)"), seconds=0).passed is None


def test_an_if_inside_an_if_inside_a_loop_is_forced():
    def looping(op):
        return parse(f"""g (float[4] x) => (float[4] y) <int64 n = {{2}}, bool go = {{1}}, float far = {{99}}> {{
            y = Loop(n, go, x) <body = body (int64 i, bool c, float[4] v) => (bool d, float[4] w) {{
                d = Identity(c) top = ReduceMax<keepdims = 0>(v) rare = Greater(top, far)
                w = If(rare) <else_branch = e () => (float[4] p) {{ p = Tanh(v) }},
                then_branch = t () => (float[4] q) {{
                    q = If(rare) <
                        then_branch = tt () => (float[4] r) {{ r = {op}(v) }},
                        else_branch = te () => (float[4] s) {{ s = Neg(v) }}>
                }}>
            }}>
        }}""")

    assert oxinb.compare_models(looping("Sin"), looping("Sin"), ["cpu"], seconds=0).passed
    assert oxinb.compare_models(looping("Sin"), looping("Cos"), ["cpu"], seconds=0).passed is False


def test_a_label_that_never_changes_and_a_loops_counter_cost_no_verdict():
    labelled = parse("""g (float[1, 3] x) => (float[1, 3] scores, int64[1, 1] label) <float[3] bias = {9, 0, 0}> {
        t = Tanh(x) scores = Add(t, bias) label = ArgMax<axis = 1>(scores) }""")
    counting = parse("""g (float[4] x) => (float[4] y, float total) <int64 n = {2}, bool go = {1}, float one = {1}> {
        y, total = Loop(n, go, x, one) <body = b (int64 i, bool c, float[4] v, float k)
            => (bool d, float[4] w, float m) {
            d = Identity(c) w = Tanh(v) m = Add(k, one) }> }""")
    assert all(oxinb.compare(each, TWICE, seconds=0).passed for each in (labelled, counting))


def test_a_stage_without_a_verdict_leaves_the_pipeline_without_one():
    first = parse("g (float[4] x) => (float[4] a, float[4] b) { a = Sub(x, x) b = Neg(x) }")
    second = parse("g (float[4] a, float[4] b) => (float[4] y) { y = Add(a, b) }")
    plain = oxinb.Provider("cpu", optimization="none")
    assert oxinb.compare(oxinb.Pipeline({"first": first, "second": second}), ["cpu", plain], seconds=0).passed is None
