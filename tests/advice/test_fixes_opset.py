import dataclasses

import numpy as np
import onnx
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import oxinb
from oxinb.advice.move import State
from oxinb.advice.moves.lower_opset import MOVE
from oxinb.graph import walk
from oxinb.model.inputs.request import make_inputs
from oxinb.model.model import graph_of
from oxinb.rewrites.rule import CannotFix
from tests.fixing import assert_exact, assert_same_outputs, case_of, fixed, outputs_of
from tests.helpers import case, parse

few = settings(max_examples=8)
# It has a kernel up to opset 17 only, so the rest of the model must go all the way down.
SCATTER = "at = Constant<value = int64[1, 1] {0}>()\nnew = Constant<value = float[1] {7}>()\ns = ScatterND(z, at, new)"


def with_scatter(inputs, outputs, body, opset, weights=""):
    return parse(f"g (float[3] z, {inputs}) => (float[3] s, {outputs}) <{weights}> {{ {SCATTER}\n{body} }}", opset)


def opset_of(model):
    return model.opsets["ai.onnx"]


def reasons(model):
    return set(oxinb.place(model, observe=False).nodes["reason"])


def numbers(values):
    return ", ".join(map(str, values))


@pytest.mark.parametrize(
    ("model", "opset"), [(case("conv_opset22"), 21), ("sample:cnn_opset22", 21), (case("constantofshape_opset20"), 19)]
)
def test_picks_the_highest_opset_with_the_most_kernels(model, opset):
    after = assert_exact(MOVE, model)
    assert opset_of(after) == opset
    assert "opset" not in reasons(after)
    assert graph_of(after).file_names == graph_of(oxinb.load(model)).file_names


def test_goes_lower_where_that_removes_shape_arithmetic():
    weights = "int64 first = {0}, int64[1] zero = {0}, int64[1] six = {6}"
    body = "s = Shape(x)\n n = Gather(s, first)\n u = Unsqueeze(n, zero)\n to = Concat<axis = 0>(u, six)"
    model = parse(f"g (float[N, 2, 3] x) => (float[N, 6] y) <{weights}> {{ {body}\n y = Reshape(x, to) }}", 23)
    after = assert_exact(MOVE, model)
    assert opset_of(after) == 18
    assert oxinb.place(after, observe=False).counts == {"directml": 1, "cpu": 0}


def test_leaves_a_model_without_such_fallbacks():
    assert MOVE.propose(case_of("sample:cnn")) is None


@few
@given(
    op=st.sampled_from(["L1", "L2", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare", "LogSumExp"]),
    axes=st.sampled_from([[0], [-1], [0, 2], [2, -2]]),
    keep=st.integers(0, 1),
    element=st.sampled_from(["float", "double"]),
    opset=st.integers(18, 25),
)
def test_reductions(op, axes, keep, element, opset):
    assume(element == "float" or op in ("Mean", "Sum"))
    body = f"a = Constant<value_ints = [{numbers(axes)}]>()\ny = Reduce{op}<keepdims = {keep}>(x, a)"
    assert opset_of(assert_exact(MOVE, with_scatter(f"{element}[2, 3, 4] x", f"{element}[] y", body, opset))) == 17


@few
@given(length=st.integers(5, 9), parts=st.integers(2, 3), dynamic=st.booleans())
def test_split_into_uneven_parts(length, parts, dynamic):
    names = [f"y{index}" for index in range(parts)]
    model = with_scatter(
        f"float[2, {'N' if dynamic else length}] x",
        numbers(f"float[2, ?] {name}" for name in names),
        f"{numbers(names)} = Split<axis = -1, num_outputs = {parts}>(x)",
        21,
    )
    assert opset_of(assert_exact(MOVE, model, {"x": (2, length)})) == 17


@few
@given(axes=st.sampled_from([[1], [-1, 0], [0, 2]]), mode=st.sampled_from(["constant", "edge", "reflect"]))
def test_pad_with_axes(axes, mode):
    pads = [1, 2, 0, 1][: 2 * len(axes)]
    weights = f"int64[{len(pads)}] p = {{{numbers(pads)}}}, int64[{len(axes)}] a = {{{numbers(axes)}}}"
    model = with_scatter("float[3, 4, 5] x", "float[] y", f'y = Pad<mode = "{mode}">(x, p, , a)', 23, weights)
    assert opset_of(assert_exact(MOVE, model)) == 17


@pytest.mark.slow
@few
@given(
    op=st.sampled_from(["MaxPool", "AveragePool"]),
    size=st.integers(3, 8),
    kernel=st.integers(2, 3),
    pad=st.integers(0, 1),
    stride=st.integers(1, 3),
)
def test_pools_that_round_up(op, size, kernel, pad, stride):
    attributes = f"ceil_mode = 1, kernel_shape = [{kernel}], pads = [{pad}, {pad}], strides = [{stride}]"
    model = parse(f"g (float[1, 2, {size}] x) => (float[1, 2, ?] y) {{ y = {op}<{attributes}>(x) }}", 22)
    after = assert_exact(MOVE, model)
    assert case_of(after).graph.declared["y"] == case_of(model).graph.declared["y"]


@pytest.mark.parametrize("mode", ["", '<mode = "linear">', '<mode = "cubic">', '<mode = "nearest">'])
def test_grid_sample(mode):
    model = parse(f"g (float[1, 2, 4, 4] x, float[1, 3, 3, 2] at) => (float[] y) {{ y = GridSample{mode}(x, at) }}", 22)
    assert opset_of(assert_exact(MOVE, model)) == 19


@pytest.mark.parametrize(
    "body",
    [
        "y = Mish(x)",
        "y = Gelu(x)",
        "y = Swish(x)",
        "y = RMSNormalization(x, w)",
        "y = GroupNormalization<num_groups = 2>(x, w, w)",
        "y = DFT(one)",
        'h = Cast<to = 10, round_mode = "down">(x)\ny = Cast<to = 1>(h)',
    ],
)
def test_newer_operators_and_attributes(body):
    model = with_scatter("float[2, 4, 4] x, float[4] w, float[1, 2, 4, 1] one", "float[] y", body, 24)
    after = assert_exact(MOVE, model)
    assert opset_of(after) <= 22


def test_subgraphs_functions_and_metadata():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 22, "my" : 1], metadata_props: ["a": "b"]>
        g (float[4] x, bool c) => (float[4] y) {
            [choice] y = If(c) <
                then_branch = t () => (float[4] p) { [call] p = my.Wave(x) },
                else_branch = e () => (float[4] q) { q = Cos(x) }>
        }
        <domain: "my", opset_import: ["" : 22]> Wave (a) => (b) { s = Sin(a)\n b = Elu(s) }""")
    after = assert_exact(MOVE, model, inputs={"c": np.array(True)})
    assert opset_of(after) == 20
    assert "opset" not in reasons(after)
    assert {name.partition("/")[0] for name in graph_of(after).file_names.values()} == {"choice", "call", ""}
    assert graph_of(after).proto.metadata_props == model.metadata_props


def test_external_weights_stay_outside(tmp_path):
    onnx.save(onnx.load(case("conv_opset22")), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    after = assert_exact(MOVE, tmp_path / "m.onnx")
    assert all(tensor.external_data for tensor in walk.stored_tensors(graph_of(after).proto))


def test_an_opset_too_new_to_load():
    text = "g (float[2, 3] x) => (float[3, 2] y) { s = Sin(x)\n y = Transpose(s) }"
    new = parse(text, onnx.defs.onnx_opset_version())
    new.ir_version = onnx.IR_VERSION
    model = oxinb.load(new)
    fed = make_inputs(graph_of(model), None, None, 0)
    after = fixed(MOVE, State(model, oxinb.Provider("directml"), None, fed))
    assert_same_outputs(outputs_of(parse(text), fed.feeds), outputs_of(after, fed.feeds))
    assert opset_of(after) == 21


def test_steps_up_where_it_cannot_step_down():
    model = parse(
        """g (float[N] x, string[1] a) => (float[N] y, string[1] b) {
        n = Shape(x)\n y = ConstantOfShape(n)\n b = StringConcat(a, a) }""",
        20,
    )
    assert opset_of(fixed(MOVE, case_of(model, inputs={"a": np.array(["a"], object)}))) == 21


@pytest.mark.parametrize(
    ("body", "why"),
    [
        ('[stuck] y = Pad<mode = "wrap">(x, p)', "Pad 'stuck' cannot move to opset 17: it has no mode 'wrap'"),
        ("[stuck] y = ReduceMean(x, a)", "ReduceMean 'stuck' cannot move to opset 17: its input 1 must be a constant"),
    ],
)
def test_names_the_node_that_blocks_it(body, why):
    model = with_scatter("float[4] x, int64[1] a", "float[] y", body, 19, "int64[2] p = {1, 1}")
    with pytest.raises(CannotFix, match=why):
        MOVE.propose(case_of(model, inputs={"a": np.array([0])}))


def test_settles_for_the_next_best_opset():
    body = 'w = Sin(x)\ny = Pad<mode = "wrap">(w, p)'
    assert opset_of(assert_exact(MOVE, with_scatter("float[4] x", "float[6] y", body, 22, "int64[2] p = {1, 1}"))) == 21


@pytest.mark.directml
@pytest.mark.parametrize("model", [case("conv_opset22"), case("constantofshape_opset20"), "sample:cnn_opset22"])
def test_on_directml(model):
    before = case_of(model)
    after = fixed(MOVE, dataclasses.replace(before, placement=oxinb.place(model)))
    assert oxinb.place(after).counts["cpu"] == 0
    assert_same_outputs(outputs_of(model, before.fed.feeds), outputs_of(after, before.fed.feeds, "directml"), 1e-4)
