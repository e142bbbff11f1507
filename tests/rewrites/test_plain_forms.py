"""Each plain form against numpy, and against DirectML's own kernel for the operator."""

import math
from itertools import product

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper, numpy_helper

import oxinb
from oxinb.backends.cpu.other_types import retyping_for
from oxinb.backends.cpu.plain_form import RULES, plain_form
from oxinb.backends.directml.kernels import directml_kernels
from oxinb.backends.kernels import _to_type_key, cpu_kernels
from oxinb.graph.operators import schema_at
from oxinb.model.model import graph_of
from oxinb.runtime.host import local_host
from tests.helpers import parse

rng = np.random.default_rng(0)


def normal(*shape, dtype="float32"):
    return rng.normal(size=shape).astype(dtype)


def whole(*shape, dtype):
    return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def case(op, inputs, wanted, opset=17, fed=1, **attributes):
    """A model of one node, its feeds and its right output. The first inputs are fed, and the others stored."""
    domain, _, op = op.rpartition(".")
    names = ["" if value is None else f"x{at}" for at, value in enumerate(inputs)]
    values = [(name, np.asarray(value)) for name, value in zip(names, inputs, strict=True) if name]
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), [None] * value.ndim)
        for name, value in values[:fed]
    ]
    stored = [numpy_helper.from_array(value, name) for name, value in values[fed:]]
    node = helper.make_node(op, names, ["y"], domain=domain, **attributes)
    output = helper.make_tensor_value_info("y", helper.np_dtype_to_tensor_dtype(wanted.dtype), None)
    imports = [helper.make_opsetid(*each) for each in {domain: 1, "": opset}.items()]
    graph = helper.make_graph([node], "g", declared, [output], stored)
    return helper.make_model(graph, ir_version=10, opset_imports=imports), dict(values[:fed]), wanted


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def normalised(x, axes, epsilon):
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def convolved(x, weights):
    return np.einsum("nchwij,mcij->nmhw", sliding_window_view(x, weights.shape[2:], (2, 3)), weights)


def channels_last(x):
    return x.transpose(0, 2, 3, 1).copy()


def group_norm(dtype, last, activation):
    x, gamma, beta = normal(2, 6, 4, 5, dtype=dtype) * 3 + 1, normal(6), normal(6)
    y = normalised(x.astype(float).reshape(2, 3, -1), -1, 0.25).reshape(x.shape) * gamma[:, None, None]
    y += beta[:, None, None]
    y = y * sigmoid(y) if activation else y
    x, y = map(channels_last, (x, y)) if last else (x, y)
    attributes = {"groups": 3, "epsilon": 0.25, "channels_last": last, "activation": activation}
    return case("com.microsoft.GroupNorm", [x, gamma, beta], y.astype(dtype), **attributes)


def diffusion_cases():
    yield "GroupNorm", group_norm("float32", 0, 0)
    yield "GroupNorm, channels last, SiLU, float16", group_norm("float16", 1, 1)
    x, bias, skip = normal(2, 3, 8), normal(8), normal(2, 3, 8)
    yield "BiasAdd", case("com.microsoft.BiasAdd", [x, bias, skip], x + bias + skip, fed=3)
    left, right = np.split(x + bias, 2, -1)
    gated = (left * right * (1 + np.vectorize(math.erf)(right / math.sqrt(2))) / 2).astype("f")
    for opset in (17, 18):
        yield f"BiasSplitGelu {opset}", case("com.microsoft.BiasSplitGelu", [x, bias], gated, opset)
    x, weights, bias = normal(1, 3, 6, 7), normal(4, 3, 2, 3), normal(4)
    y = channels_last(convolved(x, weights))[:, ::2] + bias
    window = {"strides": [2, 1], "kernel_shape": [2, 3]}
    yield "NhwcConv", case("com.microsoft.NhwcConv", [*map(channels_last, (x, weights)), bias], y, **window)
    a, b = normal(2, 3, 4), normal(2, 5, 4)
    y = np.exp(a @ b.transpose(0, 2, 1) / 2)
    settings = {"transB": 1, "alpha": 0.5, "activation": "Softmax", "activation_axis": -1}
    y /= y.sum(-1, keepdims=True)
    yield "FusedMatMulActivation", case("com.microsoft.FusedMatMulActivation", [a, b], y, fed=2, **settings)


def fused_cases():
    x, weights, a, b = normal(2, 3, 4, 4), normal(3, 3, 1, 1), normal(3, 4), normal(4, 4)
    scale, bias, variance = normal(3), normal(3), abs(normal(3)) + 1
    each_scale, each_bias, each_variance = (each[:, None, None] for each in (scale, bias, variance))
    batch_norm = (x - each_bias) / np.sqrt(each_variance + 1e-5) * each_scale + each_bias
    for op, inputs, y, attributes in [
        ("Add", [a, a * a], a + a * a, {}),
        ("Sum", [a, a * a], a + a * a, {}),
        ("MatMul", [a, b], a @ b, {}),
        ("Gemm", [a, b, b[0]], 2 * a @ b.T + b[0], {"transB": 1, "alpha": 2.0}),
        ("Conv", [x, weights], convolved(x, weights), {}),
        ("ConvTranspose", [x, weights], convolved(x, weights.swapaxes(0, 1)), {}),
        ("InstanceNormalization", [x, scale, bias], normalised(x, (2, 3), 1e-5) * each_scale + each_bias, {}),
        ("BatchNormalization", [x, scale, bias, bias, variance], batch_norm, {}),
        ("MeanVarianceNormalization", [x], normalised(x, (0, 2, 3), 0), {}),
        ("MeanVarianceNormalization", [x], x - x.mean(), {"across_channels": 1, "normalize_variance": 0}),
    ]:
        leaky = {"activation": "LeakyRelu", "activation_domain": "", "activation_since_version": 16, "alpha": 0.25}
        attributes |= {f"fused_{name}": value for name, value in leaky.items()}
        name = f"DmlFused{op}, {len(attributes)} attributes"
        yield name, case(f"com.microsoft.dml.DmlFused{op}", inputs, np.maximum(y, y / 4), **attributes)


def type_cases():
    x, other = whole(3, 4, dtype="int16"), whole(3, 4, dtype="int16")
    yield "Relu int16", case("Relu", [x], np.maximum(x, 0))
    yield "Max int16", case("Max", [x, other, -x], np.max([x, other, -x], 0), fed=3)
    yield "Where bool", case("Where", [x > 0, x < 9000, other > 0], np.where(x > 0, x < 9000, other > 0), fed=3)
    yield "EyeLike to uint8", case("EyeLike", [x], np.eye(3, 4, dtype="uint8"), dtype=2)
    large = whole(3, 4, dtype="uint32")
    yield "ArgMax uint32", case("ArgMax", [large], large.argmax(1), axis=1, keepdims=0)
    yield "CumSum uint32, which wraps", case("CumSum", [large, np.int64(1)], large.cumsum(1, dtype="uint32"))
    bits = x.view("uint16")
    yield "BitShift uint16", case("BitShift", [bits, np.uint16([3])], bits << 3, direction="LEFT")
    a, b, scale = whole(3, 4, dtype="int8"), whole(4, 2, dtype="uint8"), np.float32(0.1)
    y = np.rint((a - 3.0) @ (b - 120.0) * 0.01 / 2.3) - 5
    inputs = [a, scale, np.int8(3), b, scale, np.uint8(120), np.float32(2.3), np.int8(-5)]
    yield "QLinearMatMul int8 by uint8", case("QLinearMatMul", inputs, y.clip(-128, 127).astype("int8"))
    x, weights = whole(1, 2, 4, dtype="int8"), whole(4, 12, dtype="int8")
    queries, keys, values = np.split(x[0].astype(float) @ weights * 1e-4, 3, -1)
    scores = np.exp(queries @ keys.T / 2)
    y = (scores / scores.sum(-1, keepdims=True) @ values)[None].astype("f")
    inputs = [x, weights, np.zeros(12, "f"), np.float32(0.01), np.float32(0.01)]
    inputs += [None, np.int8(0), np.int8(0)]
    yield "QAttention int8", case("com.microsoft.QAttention", inputs, y, num_heads=1)
    y = (a.astype(float) @ b * 0.01).astype("f")
    yield "MatMulIntegerToFloat, no zero point", case("com.microsoft.MatMulIntegerToFloat", [a, b, scale, scale], y)


def inverse_rfft(length, axis, opset):
    x = normal(2, 5, 5, 2)
    y = np.fft.irfft(x[..., 0] + 1j * x[..., 1], length, axis + (axis < 0))[..., None].astype("f")
    inputs, attributes = [x, length and np.int64(length), np.int64(axis)], {"inverse": 1, "onesided": 1}
    if opset < 20:
        attributes["axis"] = int(inputs.pop())
    return case("DFT", inputs, y, opset, **attributes)


def cases_for_nobody():
    for settings in [(None, 1, 17), (9, 2, 17), (6, -2, 20), (16, 1, 20)]:
        yield f"irfft {settings}", inverse_rfft(*settings)
    angles = normal(6, dtype="float64") * 1e6
    yield "Cos float64", case("Cos", [angles], np.cos(angles))
    yield "Tan float64", case("Tan", [angles], np.tan(angles))
    x = normal(6, dtype="float64")
    yield "Atan float64", case("Atan", [x], np.arctan(x))
    yield "HardSwish float64, a function", case("HardSwish", [x], x * np.clip(x / 6 + 0.5, 0, 1))


ON_DIRECTML = dict([*diffusion_cases(), *fused_cases(), *type_cases()])
CASES = ON_DIRECTML | dict(cases_for_nobody())


def run(model, feeds, provider):
    with oxinb.Session(model, provider, fallback=False) as session:
        return session.run(feeds)["y"]


def rewritten(model, **options):
    return plain_form(graph_of(oxinb.load(model)), cpu_kernels(local_host()), **options)


def assert_same(got, wanted):
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    tolerance = {"float16": 1e-2, "float32": 1e-4, "float64": 1e-6}.get(wanted.dtype.name, 0)
    np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", CASES)
def test_the_cpu_runs_only_the_plain_form_and_that_equals_numpy(name):
    model, feeds, wanted = CASES[name]
    with pytest.raises(oxinb.OxinbError):
        run(model, feeds, "cpu")
    assert_same(run(rewritten(model).proto, feeds, "cpu"), wanted)


@pytest.mark.directml
@pytest.mark.parametrize("name", ON_DIRECTML)
def test_directml_means_the_same_by_the_operator(name):
    model, feeds, wanted = CASES[name]
    assert_same(run(model, feeds, "directml"), wanted)


@pytest.mark.directml
@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("GroupNorm", "irfft"))])
def test_a_plain_form_that_is_a_cure_is_right_on_directml(name):
    model, feeds, wanted = CASES[name]
    assert_same(run(rewritten(model).proto, feeds, "directml"), wanted)


def test_a_narrower_type_is_not_exact():
    assert rewritten(CASES["Atan float64"][0], exact=True) is None
    assert rewritten(CASES["Cos float64"][0], exact=True) and rewritten(CASES["Relu int16"][0], exact=True)


def test_what_the_runtime_does_by_itself_is_left_to_it():
    assert rewritten(parse("g (float16[3] x) => (y) { c = Cos(x) h = HardSwish(c) y = CastLike(h, x) }")) is None


def test_it_reaches_bodies_functions_and_nodes_behind_one_of_unknown_type():
    text = """g (float[1, 2, 2, 2] x, bool c) => (float[1, 2, 2, 2] y) <float[2, 1, 1, 2] w = {1, 0, 0, 1}> {
        n = com.microsoft.NhwcConv(x, w)
        y = If(c) <then_branch = t () => (a) { a = own.cosine(n) }, else_branch = e () => (b) { b = Neg(n) }> }
        <domain: "own", opset_import: ["" : 17]> cosine (p) => (r) {
            d = Cast <to = 11> (p) k = Cos(d) r = Cast <to = 1> (k) }"""
    plain, x = rewritten(parse(text, 17, ', "own" : 1, "com.microsoft" : 1')).proto, normal(1, 2, 2, 2)
    assert_same(run(plain, {"x": x, "c": np.array(True)}, "cpu"), np.cos(x))


def test_every_kernel_that_only_directml_has_is_covered():
    cpu, written_out, uncovered = cpu_kernels(local_host()), " ".join(rule.operators for rule in RULES).split(), set()
    for key, operator in directml_kernels().operators.items():
        domain, _, op = key.rpartition(".")
        for kernel in () if op.startswith("Memcpy") else operator.kernels:  # the runtime adds those itself
            schema = schema_at(op, kernel.version, domain)
            own = cpu.operators[key].kernels_at(kernel.version) if key in cpu.operators else []
            if not own:
                expands = schema and (schema.has_function or schema.has_context_dependent_function)
                if not (key in written_out or expands or (schema and schema.deprecated)):
                    uncovered.add((key, kernel.version))
                continue
            constraints = schema.type_constraints if schema else []
            valid = {each.type_param_str: map(_to_type_key, each.allowed_type_strs) for each in constraints}
            for types in product(*({*listed} & {*valid.get(name, listed)} for name, listed in kernel.types.items())):
                bound = dict(zip(kernel.types, types, strict=True))
                if not retyping_for(bound, own, helper.make_node(op, [], [])):
                    uncovered.add((key, kernel.version, *types))
    assert not uncovered
