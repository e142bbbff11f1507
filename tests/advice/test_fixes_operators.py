import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx.reference import ReferenceEvaluator

import oxinb
from oxinb.advice.move import State
from oxinb.advice.moves import function_bodies, gelu, spectral_phase
from oxinb.model.inputs.request import make_inputs
from oxinb.model.model import graph_of
from oxinb.rewrites import batch_first, layer_norm
from oxinb.rewrites.folding import folded
from tests.fixing import assert_exact, assert_same_outputs, case_of, fix_of, fixed, outputs_of
from tests.helpers import case, parse

few = settings(max_examples=10)
TOLERANCES = {"float": 1e-5, "float16": 1e-2}
ELEMENTS = st.sampled_from(list(TOLERANCES))
ERF_FORMULA = "d = Div(x, root)\ne = Erf(d)\np = Add(e, one)\nm = Mul(x, p)\ny = Mul(m, half)"


def assert_cured(fix, model, element="float", reason="no-kernel"):
    before = case_of(model)
    assert before.falling_back(reason)
    after = fixed(fix, before)
    assert_same_outputs(outputs_of(model, before.fed.feeds), outputs_of(after, before.fed.feeds), TOLERANCES[element])
    assert not case_of(after).falling_back(reason)
    return after


def gelu_model(body, element="float", shape="N, 8", opset=21, stuck=False):
    """`stuck` adds a node that needs opset 21."""
    weights = "float root = {1.4142135}, float one = {1}, float half = {0.5}, int16[2] k = {1, 2}"
    more = "DequantizeLinear(k, half)" if stuck else "Neg(half)"
    tensor = f"{element}[{shape}]"
    return parse(f"g ({tensor} x) => ({tensor} y, float[] q) <{weights}> {{ {body}\nq = {more} }}", opset)


@few
@given(st.sampled_from(["none", "tanh"]), st.sampled_from(["5", "N, 8", "2, 3, 4"]), st.integers(21, 25), st.booleans())
def test_gelu(approximate, shape, opset, stuck):
    model = gelu_model(f'y = Gelu<approximate = "{approximate}">(x)', "float", shape, opset, stuck)
    assert assert_cured(gelu.MOVE, model).opsets["ai.onnx"] == (opset if stuck else 19)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_in_float16_goes_with_the_rest(approximate):
    body = f'y = Gelu<approximate = "{approximate}">(x)\nf = Cast<to = 1>(x)\nz = Gelu(f)'
    assert_cured(gelu.MOVE, parse(f"g (float16[8] x) => (float16[8] y, float[8] z) {{ {body} }}", 20), "float16")


@pytest.mark.parametrize("stuck", [False, True])
def test_a_formula_that_the_runtime_fuses_into_gelu(stuck):
    assert_cured(gelu.MOVE, gelu_model(ERF_FORMULA, stuck=stuck))


@few
@given(ELEMENTS, st.integers(-3, 2), st.sampled_from(["m", "m, i", ", i"]), st.booleans(), st.sampled_from([17, 21]))
def test_layer_norm(element, axis, extra, used, opset):
    size = ", ".join(["2", "3", "4"][axis:])
    outputs = "".join(f", float[] {name}" for name in "mi" if used and name in extra)
    body = f"y, {extra} = LayerNormalization<axis = {axis}, epsilon = 0.01>(x, s, b)"
    inputs = f"{element}[2, 3, 4] x, {element}[{size}] s, {element}[{size}] b"
    model = parse(f"g ({inputs}) => ({element}[2, 3, 4] y {outputs}) {{ {body} }}", opset)
    after = assert_cured(fix_of(layer_norm), model, element, "attribute")
    assert used or len(graph_of(after).proto.graph.node) == 1


def test_inside_a_local_function():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 18, "my" : 1]>
        g (float[2, 4] x, float[4] s) => (float[2, 4] y) { h = my.Norm(x, s)\n y = my.Norm(h, s) }
        <domain: "my", opset_import: ["" : 18]>
        Norm (a, w) => (b) { n, m = LayerNormalization(a, w)\n b = Add(n, m) }""")
    assert not case_of(assert_exact(fix_of(layer_norm), model)).falling_back("attribute")


def referenced(model):
    """The case, and the outputs of ONNX's own evaluator, for a model that the runtime cannot run."""
    loaded = oxinb.load(model)
    fed = make_inputs(graph_of(loaded), None, None, 0)
    evaluator = ReferenceEvaluator(graph_of(loaded).proto)
    expected = dict(zip(evaluator.output_names, evaluator.run(None, fed.feeds), strict=True))
    return State(loaded, oxinb.Provider("directml"), None, fed), expected


@few
@given(st.sampled_from(["RNN", "GRU", "LSTM"]), st.integers(1, 3), st.integers(1, 4), st.booleans(), st.booleans())
def test_batch_first(op, batch, steps, with_state, with_sequence):
    gates = 2 * {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    inputs = f"float[{batch}, {steps}, 5] x, float[1, {gates}, 5] w, float[1, {gates}, 2] r"
    states = (["h0", "c0"] if op == "LSTM" else ["h0"]) if with_state else []
    inputs += "".join(f", float[{batch}, 1, 2] {name}" for name in states)
    outputs = f"float[{batch}, 1, 2] h" + (f", float[{batch}, {steps}, 1, 2] y" if with_sequence else "")
    reads = ", ".join(["x, w, r", *(["", "", *states] if states else [])])
    model = parse(f"g ({inputs}) => ({outputs}) {{ y, h = {op}<layout = 1, hidden_size = 2>({reads}) }}")
    before, expected = referenced(model)
    assert_same_outputs(expected, outputs_of(fixed(fix_of(batch_first), before), before.fed.feeds), 1e-4)


@few
@given(
    st.sampled_from(["RMSNormalization", "RotaryEmbedding", "Attention", "Swish"]),
    st.integers(1, 4),
    st.integers(0, 1),
    st.sampled_from([24, 25]),
)
def test_function_bodies(op, length, flag, opset):
    call = {
        "RMSNormalization": f"<axis = {3 if flag else -1}>(x, w)",
        "RotaryEmbedding": f"<interleaved = {flag}>(x, cos, sin)",
        "Attention": f"<is_causal = {flag}>(x, k, k)",
        "Swish": f"<alpha = {flag}.5>(x)",
    }[op]
    heads, angles = f"float[1, 2, {length}, 8]", f"float[1, {length}, 4]"
    inputs = f"{heads} x, {heads} k, float[8] w, {angles} cos, {angles} sin"
    model = parse(f"g ({inputs}) => ({heads} y) {{ y = {op}{call} }}", opset)
    if op == "Swish":  # the runtime has no kernel for it on the CPU either
        before, expected = referenced(model)
        assert_same_outputs(expected, outputs_of(fixed(function_bodies.MOVE, before), before.fed.feeds))
    else:
        assert not case_of(assert_cured(function_bodies.MOVE, model)).falling_back("opset")


@pytest.mark.parametrize("module", [batch_first, function_bodies, gelu, layer_norm])
def test_nothing_is_proposed_for_other_troubles(module):
    assert fix_of(module).propose(case_of(parse("g (float[2, 2] x) => (float y) { y = Det(x) }"))) is None


def rotary_model(length):
    heads, angles = f"float[1, 2, {length}, 8]", f"float[1, {length}, 4]"
    return parse(f"g ({heads} x, {angles} c, {angles} s) => ({heads} y) {{ y = RotaryEmbedding(x, c, s) }}", 23)


@pytest.mark.directml
@pytest.mark.parametrize(
    ("fix", "model"),
    [
        (gelu.MOVE, case("gelu_opset20")),
        (gelu.MOVE, gelu_model(ERF_FORMULA, stuck=True)),
        (function_bodies.MOVE, rotary_model(4)),
        (function_bodies.MOVE, rotary_model("S")),
        (fix_of(layer_norm), case("layernorm_mean_output")),
        (fix_of(batch_first), case("lstm_batch_first")),
    ],
)
def test_on_directml(fix, model):
    before, expected = referenced(model)
    after = fixed(fix, before if fix is fix_of(batch_first) else case_of(model))
    assert not {"no-kernel", "attribute"} & set(oxinb.place(after).nodes["reason"])
    actual = outputs_of(after, before.fed.feeds, "directml")
    assert_same_outputs({name: np.asarray(value) for name, value in expected.items()}, actual, 1e-4)


@pytest.mark.parametrize(("ending", "is_kept"), [("q = Div(im, re) y = Atan(q)", True), ("y = Mul(im, re)", False)])
def test_a_fourier_transform_stays_on_the_cpu_only_where_its_phase_is_taken(ending, is_kept):
    model = parse(f"""g (float[1,60,1] x) => (y)
        <int64 step = {{5}}, int64 size = {{20}}, int64 a = {{0}}, int64 b = {{1}}> {{
        s = STFT(x, step, , size) re = Gather<axis=3>(s, a) im = Gather<axis=3>(s, b) {ending}}}""")
    if is_kept:
        nodes = oxinb.place(cured := assert_exact(spectral_phase.MOVE, model), observe=False).nodes.set_index("op")
        assert (nodes["device"]["STFT"], nodes["device"]["Atan"]) == ("cpu", "directml")
        assert spectral_phase.MOVE.propose(case_of(cured)) is None
        pinned = cured._derive(folded(graph_of(cured)), "pinned")  # which takes some of the helper nodes away
        again = oxinb.place(fixed(spectral_phase.MOVE, case_of(pinned)), observe=False)
        assert again.nodes.set_index("op")["device"]["STFT"] == "cpu"
    else:
        assert spectral_phase.MOVE.propose(case_of(model)) is None
