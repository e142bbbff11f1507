import numpy as np
import onnx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import oxinb
from oxinb.advice.move import Move, State
from oxinb.advice.moves import options
from oxinb.model.model import graph_of
from oxinb.rewrites import (
    convtranspose_1d,
    matmul_rank,
    negative_pads,
    reshape_allowzero,
    reverse_rank,
    slice_axes,
    split_to_slices,
)
from tests.fixing import assert_exact, assert_same_outputs, case_of, fix_of, fixed, outputs_of
from tests.helpers import case, parse

quick = settings(max_examples=12, deadline=None, derandomize=True, database=None)


def listed(values):
    return ", ".join(map(str, values))


def ints(name, values, element="int64"):
    return f"{name} = Constant<value = {element}[{len(values)}] {{{listed(values)}}}>()\n"


def model_of(inputs, body, opset, *, in_branch=False):
    """`body` makes `z`, of any shape."""
    if in_branch:
        inputs += ", bool go"
        branch = f"b () => (float[] z) {{ {body} }}"
        body = f"y = If(go) <then_branch = {branch}, else_branch = {branch}>"
    return parse(f"g ({inputs}) => (float[] {'y' if in_branch else 'z'}) {{ {body} }}", opset)


def check(fix, model, *shape_sets, inputs=None):
    """Fix the model for the first shapes, and compare it at all of them."""
    first = case_of(model, shape_sets[0], inputs)
    after = fixed(fix, first)
    for shapes in shape_sets:
        feeds = case_of(first.model, shapes, inputs).fed.feeds
        assert_same_outputs(outputs_of(first.model, feeds), outputs_of(after, feeds), 1e-4)
    assert fix.propose(case_of(after, shape_sets[0], inputs)) is None
    return after


@pytest.mark.slow
@settings(quick, max_examples=25)
@given(st.data(), st.sampled_from([(5, 5), (6, 5), (5, 6), (4, 5), (5, 4), (5, 3), (5, 2), (2, 5), (5, 1), (1, 6)]))
def test_matmul_keeps_its_outputs_however_the_batch_axes_broadcast(data, ranks):
    def shapes():
        batch = data.draw(st.lists(st.integers(2, 3), min_size=4, max_size=4))
        a, b = ([data.draw(st.sampled_from([size, 1])) for size in batch] for _ in ranks)
        return {"a": [*a, 2, 3][-ranks[0] :], "b": [*b, 3, 4][-ranks[1] :] if ranks[1] > 1 else [3]}

    first, second = shapes(), shapes()
    dynamic = data.draw(st.booleans())
    dims = {
        name: listed(a if a == b or not dynamic else "?" for a, b in zip(first[name], second[name], strict=True))
        for name in first
    }
    opset, in_branch = data.draw(st.sampled_from([9, 13, 21])), data.draw(st.booleans())
    model = model_of(f"float[{dims['a']}] a, float[{dims['b']}] b", "z = MatMul(a, b)", opset, in_branch=in_branch)
    check(fix_of(matmul_rank), model, first, *([second] if dynamic else []))


def test_matmul_still_takes_an_empty_batch():
    model = model_of("float[2, N, 2, 2, 3] a, float[3, 4] b", "z = MatMul(a, b)", 17)
    check(fix_of(matmul_rank), model, {"N": 2}, {"N": 0})


@pytest.mark.slow
@quick
@given(st.integers(1, 4), st.sampled_from([14, 21]), st.booleans(), st.booleans())
def test_reshape_keeps_its_outputs(size, opset, computed, in_branch):
    shape = ints("s", [-1, 2])
    if computed:
        shape = ints("m", [-1]) + ints("i", [0]) + "d = Shape(x) n = Gather(d, i) s = Concat<axis = 0>(m, n)\n"
    model = model_of("float[N, 4, 3] x", shape + "z = Reshape<allowzero = 1>(x, s)", opset, in_branch=in_branch)
    check(fix_of(reshape_allowzero), model, {"N": size}, {"N": size + 1})


def test_reshape_keeps_allowzero_where_a_size_may_be_zero():
    model = model_of("float[N, 3] x", "d = Shape(x) t = Transpose(x) z = Reshape<allowzero = 1>(t, d)", 17)
    assert fix_of(reshape_allowzero).propose(case_of(model)) is None


@pytest.mark.slow
@quick
@given(
    st.integers(2, 3),
    st.integers(1, 2),
    st.sampled_from([1, 2]),
    st.sampled_from(["pads = [1, 0]", "pads = [0, 2]", "kernel_shape = [3]", 'auto_pad = "SAME_UPPER"', None]),
    st.sampled_from([9, 11, 13, 21]),
    st.booleans(),
)
def test_convtranspose_keeps_its_outputs(stride, dilation, group, more, opset, in_branch):
    lengths = [4, 7] if more else [4]
    more = more or f"output_shape = [{3 * stride + 2 * dilation + 1}]"
    attributes = f"strides = [{stride}], dilations = [{dilation}], group = {group}, output_padding = [1], {more}"
    inputs = f"float[2, 4, T] x, float[4, 3, 3] w, float[{3 * group}] c"
    model = model_of(inputs, f"z = ConvTranspose<{attributes}>(x, w, c)", opset, in_branch=in_branch)
    check(fix_of(convtranspose_1d), model, *({"T": length} for length in lengths))


def test_convtranspose_leaves_external_weights_where_they_are(tmp_path):
    onnx.save(
        onnx.load(case("convtranspose_1d_dynamic")), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0
    )
    assert graph_of(check(fix_of(convtranspose_1d), tmp_path / "m.onnx", None)).weight_files


@pytest.mark.slow
@settings(quick, max_examples=25)
@given(
    st.integers(-2, -1),
    st.lists(st.integers(-2, 2), min_size=3, max_size=3),
    st.sampled_from(["constant", "reflect", "edge", "wrap"]),
    st.sampled_from([9, 10, 11, 13, 18, 19]),
    st.booleans(),
    st.booleans(),
)
def test_pad_keeps_its_outputs(first, others, mode, opset, computed, in_branch):
    assume(mode != "wrap" or opset >= 19)
    pads = [first, *others]
    if opset < 11:
        body = f'z = Pad<mode = "{mode}", value = 1.5, pads = [{listed(pads)}]>(x)'
    else:
        body = ints("q", [-pad for pad in pads]) + "p = Neg(q)\n" if computed else ints("p", pads)
        body += "v = Constant<value = float {1.5}>()\n" + (ints("k", [-1, 0]) if opset >= 18 else "")
        body += f'z = Pad<mode = "{mode}">(x, p, v{", k" if opset >= 18 else ""})'
    model = model_of("float[H, 8] x", body, opset, in_branch=in_branch)
    if mode == "reflect":  # advise leaves it alone, since DirectML crops it rightly, but the rule must be exact
        assert_exact(Move("negative-pads", lambda case: negative_pads.RULE.apply(case.inlined)), model, {"H": 7})
    else:
        check(fix_of(negative_pads), model, {"H": 7}, {"H": 9})


@pytest.mark.slow
@quick
@given(
    st.lists(st.sampled_from([-2, -1, 1, 2]), min_size=1, max_size=2),
    st.sampled_from(["int32", "int64"]),
    st.sampled_from([10, 11, 13]),
    st.booleans(),
)
def test_slice_keeps_its_outputs(steps, element, opset, in_branch):
    starts, ends = [1 if step > 0 else -1 for step in steps], [99 * step for step in steps]
    body = ints("a", starts, element) + ints("e", ends, element) + ints("s", steps, element)
    model = model_of("float[N, 5, 2] x", body + 'z = Slice(x, a, e, "", s)', opset, in_branch=in_branch)
    check(fix_of(slice_axes), model, {"N": 4}, {"N": 7})


def test_slice_over_any_number_of_axes():
    model = model_of("float[4, 5] x, int64[K] a, int64[K] e, int64[K] s", 'z = Slice(x, a, e, "", s)', 13)
    two = {"a": np.array([0, 1]), "e": np.array([4, 5]), "s": np.array([2, 3])}
    after = check(fix_of(slice_axes), model, None, inputs=two)
    feeds = case_of(model, inputs={name: value[:1] for name, value in two.items()}).fed.feeds
    assert_same_outputs(outputs_of(model, feeds), outputs_of(after, feeds))


@pytest.mark.slow
@settings(quick, max_examples=20)
@given(st.sampled_from([9, 11, 13, 18]), st.sampled_from(["equal", "stored", "computed"]), st.booleans(), st.booleans())
def test_split_keeps_its_outputs(opset, sizes, dynamic, negative_axis):
    assume(opset >= 13 or sizes != "computed")
    assume(opset >= 11 or not (dynamic or negative_axis))
    attributes, before, inputs = f"axis = {-1 if negative_axis else 1}", "", "x"
    length = 6 if sizes == "equal" and opset < 18 else 5
    if sizes == "equal":
        attributes += ", num_outputs = 3" if opset >= 18 else ""
    elif opset < 13:
        attributes += ", split = [2, 2, 1]"
    else:
        before = ints("q", [-2, -2, -1]) + "p = Neg(q)\n" if sizes == "computed" else ints("p", [2, 2, 1])
        inputs = "x, p"
    body = f"{before} a, b, c = Split<{attributes}>({inputs}) s = Sigmoid(b) m = Mul(a, s) z = Concat<axis = 1>(c, m)"
    model = oxinb.load(model_of(f"float[{'N, L' if dynamic else f'2, {length}'}] x", body, opset))
    fed = case_of(model, {"x": (2, length)}).fed
    placement = oxinb.place(model, shapes=fed.shapes, pin=True, observe=False)
    after = fixed(fix_of(split_to_slices), State(model, oxinb.Provider("directml", pin=True), placement, fed))
    assert "Split" not in set(after.nodes["op"])
    other = case_of(model, {"x": (3, length + 3 if sizes == "equal" else length)}).fed if dynamic else fed
    for feeds in (fed.feeds, other.feeds):
        assert_same_outputs(outputs_of(model, feeds), outputs_of(after, feeds))


def test_no_fusion_is_proposed_for_a_warning_and_offered_without_one():
    change = options.NO_FUSION_IF_WARNED.propose(case_of(case("split_gate")))
    assert (change.proto, change.options) == (None, {"fusion": False})
    healthy = case_of(case("conv_small"))
    assert not options.NO_FUSION_IF_WARNED.gain(healthy) and options.untried(healthy.provider)["no-fusion"] == change


def small(inputs, body):
    return model_of(inputs, body, 18)


@pytest.mark.directml
@pytest.mark.parametrize(
    ("module", "model"),
    [
        (matmul_rank, case("matmul_rank5")),
        (matmul_rank, small("float[N, 2, 3, 4, 5] a, float[2, 1, 1, 5, T] b", "z = MatMul(a, b)")),
        (reshape_allowzero, case("reshape_allowzero")),
        (
            reshape_allowzero,
            small(
                "float[N, 4, 3] x",
                ints("m", [-1]) + "n = Shape<end = 1>(x) s = Concat<axis = 0>(n, m) z = Reshape<allowzero = 1>(x, s)",
            ),
        ),
        (convtranspose_1d, case("convtranspose_1d_dynamic")),
        (negative_pads, case("pad_negative_opset13")),
        (negative_pads, case("pad_negative_opset10")),
        (negative_pads, small("float[4, 5] x", ints("q", [1, -1, -2, 1]) + "p = Neg(q) z = Pad(x, p)")),
        (split_to_slices, case("split_gate")),
        (
            slice_axes,
            small("float[4] x", ints("a", [0]) + ints("e", [4]) + ints("s", [2]) + 'z = Slice(x, a, e, "", s)'),
        ),
    ],
)
def test_directml_then_runs_it_and_agrees(module, model):
    before = case_of(model)
    after = fixed(fix_of(module), before)
    assert_same_outputs(outputs_of(model, before.fed.feeds), outputs_of(after, before.fed.feeds, "directml"), 1e-4)
    placement = oxinb.place(after, observe=True)
    assert set(placement.nodes.query("device == 'cpu'")["reason"]) <= {"shape-arithmetic"}
    assert set(placement.warnings["kind"]) <= {"unfused"}


@pytest.mark.directml
def test_a_split_with_an_unread_part_needs_fusion_off_since_its_slice_is_refused_too():
    before = case_of(small("float[1, 8] x", "r = Relu(x) a, b = Split<axis = 1, num_outputs = 2>(r) z = Neg(a)"))
    assert fix_of(split_to_slices).propose(before) is None
    provider = oxinb.Provider("directml", **options.NO_FUSION_IF_WARNED.propose(before).options)
    assert_same_outputs(*(outputs_of(before.model, before.fed.feeds, device) for device in ("cpu", provider)))


@pytest.mark.parametrize("opset", [10, 17])
@pytest.mark.parametrize("batch", [0, 1])
@pytest.mark.parametrize("rest", ["C", "2, C"])
def test_reversing_keeps_its_outputs(opset, batch, rest):
    body = ints("n", [3, 1, 2]) + f"z = ReverseSequence <batch_axis = {batch}, time_axis = {1 - batch}> (x, n)"
    check(fix_of(reverse_rank), model_of(f"float[3, 3, {rest}] x", body, opset), {"C": 2}, {"C": 5})
