"""Each of Graph's operators against numpy, on the CPU and on DirectML."""

import inspect
import math

import numpy as np
import onnx
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import oxinb

RANDOM = np.random.default_rng(0)
A, B, IMAGE, KERNEL = (
    RANDOM.standard_normal(shape).astype(np.float32) for shape in [(2, 3, 4), (3, 4), (2, 4, 6, 6), (6, 2, 3, 3)]
)
POSITIVE, ROW, PLACES = abs(A) + 0.5, B[0], np.array([[2, 0, 1, 0]])
SCALE, BIAS, MEAN, VARIANCE = *B, abs(B[0]) + 0.5


def windows(size, pad=0, fill=0.0):
    padded = np.pad(IMAGE, [(0, 0), (0, 0), (pad, pad), (pad, pad)], constant_values=fill)
    return sliding_window_view(padded, (size, size), axis=(2, 3))[:, :, ::2, ::2]


def grouped_conv():
    halves = zip(np.split(windows(3, 1), 2, axis=1), np.split(KERNEL, 2), strict=True)
    return np.concatenate([np.einsum("nchwij,fcij->nfhw", *each) for each in halves], 1) + 1


def scattered():
    result = B.copy()
    np.put_along_axis(result, PLACES, B[:1] * 9, 0)
    return result


def standardised(axes):
    return (A - A.mean(axes, keepdims=True)) / np.sqrt(A.var(axes, keepdims=True) + 0.01)


def plain(method, expected, *inputs, **options):
    return method, (inputs, lambda g, *values: getattr(g, method)(*values, **options), expected)


def custom(method, expected, build, *inputs):
    return method, (inputs, build, expected)


CHANNELS = np.s_[:, None, None]
METHODS = dict(
    [
        custom("zeros", B, lambda g, b: b + g.zeros((3, 4)), B),
        custom("ones", B + 1, lambda g, b: b + g.ones((3, 4)), B),
        custom("constant", A * B, lambda g, a: a * g.constant(onnx.numpy_helper.from_array(B)), A),
        plain("add", A + B, A, B),
        plain("sub", A - B, A, B),
        plain("mul", A * B, A, B),
        plain("div", B / POSITIVE, B, POSITIVE),
        plain("pow", POSITIVE**B, POSITIVE, B),
        plain("neg", -A, A),
        plain("abs", abs(A), A),
        plain("sqrt", np.sqrt(POSITIVE), POSITIVE),
        plain("exp", np.exp(A), A),
        plain("log", np.log(POSITIVE), POSITIVE),
        plain("matmul", A @ B.T, A, B.T),
        plain("gemm", 2 * B.T @ A[0] + 3 * ROW, B, A[0].T, ROW, alpha=2, beta=3, trans_a=True, trans_b=True),
        plain("dot", (A * B).sum(-1), A, B),
        plain("relu", np.maximum(A, 0), A),
        plain("sigmoid", 1 / (1 + np.exp(-A)), A),
        plain("tanh", np.tanh(A), A),
        plain("gelu", A / 2 * (1 + np.vectorize(math.erf)(A / math.sqrt(2)).astype(np.float32)), A),
        plain("softmax", np.exp(A) / np.exp(A).sum(1, keepdims=True), A, axis=1),
        plain("leaky_relu", np.where(A > 0, A, A * 0.2), A, alpha=0.2),
        plain("reshape", A.reshape(2, -1), A, dims=(0, -1)),
        plain("transpose", A.T, A),
        custom("concat", np.concatenate([A, POSITIVE], 1), lambda g, *both: g.concat(both, 1), A, POSITIVE),
        plain("split", np.split(A, [1], -1), A, axis=-1, sizes=[1, 3]),
        plain("slice", A[:, 1:, 3:0:-2], A, starts=[1, 3], ends=[99, 0], axes=[1, 2], steps=[1, -2]),
        plain("squeeze", B[None], B[None, :, None], axes=[2]),
        plain("unsqueeze", B[None, :, :, None], B, axes=[0, -1]),
        plain("identity", A, A),
        plain("cast", (A * 9).astype(np.int32), A * 9, to=np.int32),
        plain("reduce_sum", A.sum(1, keepdims=True), A, axes=[1]),
        plain("reduce_mean", A.mean((0, 2)), A, axes=[0, -1], keepdims=False),
        plain("reduce_max", A.max(keepdims=True), A),
        plain("reduce_min", A.min(-1), A, axes=-1, keepdims=False),
        plain("equal", np.equal(A, abs(A)), A, abs(A)),
        plain("greater", A > B, A, B),
        plain("less", A < B, A, B),
        plain(
            "batch_normalization",
            (IMAGE - MEAN[CHANNELS]) / np.sqrt(VARIANCE[CHANNELS] + 0.01) * SCALE[CHANNELS] + BIAS[CHANNELS],
            *(IMAGE, SCALE, BIAS, MEAN, VARIANCE),
            epsilon=0.01,
        ),
        plain("layer_normalization", standardised((1, 2)) * B + A[0], A, B, A[0], axis=1, epsilon=0.01),
        plain("conv", grouped_conv(), IMAGE, KERNEL, np.ones(6, np.float32), strides=[2, 2], pads=[1] * 4, group=2),
        plain("max_pool", windows(2).max((4, 5)), IMAGE, kernel_shape=[2, 2], strides=[2, 2]),
        plain("average_pool", np.nanmean(windows(3, 1, np.nan), (4, 5)), IMAGE, kernel_shape=3, strides=2, pads=1),
        plain("global_average_pool", IMAGE.mean((2, 3), keepdims=True), IMAGE),
        plain("gather", A[:, PLACES], A, PLACES, axis=1),
        plain("scatter", scattered(), B, PLACES, B[:1] * 9),
        custom(
            "if_op",
            [-A, B],
            lambda g, cond, a, b: g.if_op(cond, lambda: (a + b, b * 2), lambda: (-a, b)),
            *(np.array(False), A, B),
        ),
        custom(
            "loop_op",
            [A + B + B + B, np.stack([-A, -A - B, -A - B - B])],
            lambda g, a, b: g.loop_op(3, None, lambda i, cond, total: (cond, total + b, -total), [a]),
            *(A, B),
        ),
    ]
)


def built(opset):
    """Every method in one model, each with inputs of its own, and what it is to be fed and to give."""
    g, feeds, expected = oxinb.Graph(opset), {}, {}
    for method, (arrays, build, results) in METHODS.items():
        inputs = {f"{method} input {index}": array for index, array in enumerate(arrays)}
        values = build(g, *(g.input(name, array.shape, array.dtype) for name, array in inputs.items()))
        pairs = zip(values, results, strict=True) if isinstance(results, list) else [(values, results)]
        for index, (value, result) in enumerate(pairs):
            assert value.dtype == result.dtype, method
            assert value.shape == ((None, *result.shape[1:]) if (method, index) == ("loop_op", 1) else result.shape)
            g.output(value, f"{method} {index}")
            expected[f"{method} {index}"] = result
        feeds |= inputs
    return g.build(), feeds, expected


def assert_right(provider, model, feeds, expected):
    with oxinb.Session(model, provider, fallback=False) as session:
        outputs = session.run(feeds)
    for name, result in expected.items():
        np.testing.assert_allclose(outputs[name], result, rtol=1e-4, atol=1e-5, err_msg=name, strict=True)


def test_the_table_has_every_method():
    public = {name for name, _ in inspect.getmembers(oxinb.Graph, inspect.isfunction) if not name.startswith("_")}
    assert public - {"input", "output", "build", "node"} == set(METHODS)
    assert len(METHODS) == 48


@pytest.mark.parametrize("opset", range(11, 26))
def test_on_the_cpu(opset):
    model, feeds, expected = built(opset)
    onnx.checker.check_model(model.to_proto(), full_check=True)
    assert_right("cpu", model, feeds, expected)


@pytest.mark.directml
@pytest.mark.parametrize("opset", [13, 17, 21])
def test_on_directml(opset):
    assert_right("directml", *built(opset))


@pytest.mark.directml
def test_at_opset_17_only_loop_leaves_directml():
    nodes = oxinb.place(built(17)[0], observe=True).nodes
    assert list(nodes.loc[nodes["device"] == "cpu", "op"]) == ["Loop"]
    assert set(nodes.loc[nodes["device"] == "removed", "op"]) == {"ConstantOfShape"}
