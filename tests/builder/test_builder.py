"""Graph's values, names, mistakes and bodies."""

import re

import numpy as np
import onnx
import pytest

import oxinb
from tests.helpers import AWKWARD_NAMES

X = np.arange(1, 7, dtype=np.float32).reshape(2, 3)


def run(g, *outputs, **feeds):
    for each in outputs:
        g.output(each)
    model = g.build()
    onnx.checker.check_model(model.to_proto(), full_check=True)
    return list(oxinb.Session(model, "cpu").run(feeds).values())


def assert_all_close(found, expected, rtol=1e-5):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, rtol=rtol)


def start(opset=17, shape=(2, 3), dtype=np.float32):
    g = oxinb.Graph(opset)
    return g, g.input("x", shape, dtype)


def test_pythons_operators_are_numpys():
    def formulas(x):
        other = X.astype(np.float64) / 4
        on_the_right = [x + 1, x - 0.1, x * other, x / 2, x**2, x @ other.T, -x, abs(-x), x < 3, x > 3, x <= 3, x >= 3]
        return [*on_the_right, 1 + x, other - x, np.float64(2) * x, 1 / x, 2**x, other.T @ x, other * 4 + 1 > x]

    g, x = start()
    assert_all_close(run(g, *formulas(x), x=X), formulas(X))


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int32, np.int64])
def test_numbers_take_the_other_operands_type(dtype):
    _, x = start(dtype=dtype)
    assert {each.dtype for each in (x + 1, 2.0 * x, np.ones(3) - x, x**2)} == {np.dtype(dtype)}


def test_plain_numbers_alone_are_float32():
    g = oxinb.Graph()
    assert_all_close(run(g, g.add(1, 2.5), g.relu([1, -2])), [3.5, [1, 0]])


def zeros(*shape):
    return np.zeros(shape, np.float32)


MISTAKES = [
    (lambda g, x: x + zeros(4), "float32 [2, 3] and float32 [4]"),
    (lambda g, x: x @ x, "inner sizes, 3 and 2"),
    (lambda g, x: g.gemm(x, x, zeros(3), trans_b=True), "broadcast to [2, 2]"),
    (lambda g, x: g.reshape(x, (4, 2)), "[2, 3]: Its elements do not fill the shape [4, 2]"),
    (lambda g, x: g.reshape(x, (4, -1)), "[4, -1]"),
    (lambda g, x: g.reshape(x, ("n", -1)), "named 'n'"),
    (lambda g, x: g.conv(zeros(1, 3, 8, 8), zeros(4, 2, 3, 3)), "has 3 channels"),
    (lambda g, x: g.conv(zeros(1, 2, 2, 8), zeros(4, 2, 3, 3)), "spans 3"),
    (lambda g, x: g.conv(zeros(1, 2, 8, 8), zeros(4, 2, 3, 3), zeros(3)), "shape [4]"),
    (lambda g, x: g.max_pool(zeros(1, 2, 8, 8), [2]), "2 numbers"),
    (lambda g, x: g.max_pool(zeros(1, 2, 8, 8), 2, strides=0), "at least 1"),
    (lambda g, x: g.max_pool(zeros(1, 2, 8, 8), None), "'kernel_shape'"),
    (lambda g, x: g.batch_normalization(x, *[zeros(2)] * 4), "shape [3]"),
    (lambda g, x: g.layer_normalization(x, zeros(2)), "broadcast to [2, 3]"),
    (lambda g, x: g.split(x, 1, [1, 1]), "add up to 3"),
    (lambda g, x: g.split(x, 1), "add up to 3"),
    (lambda g, x: g.softmax(x, 2), "[2, 3]: Axis 2 is out of range"),
    (lambda g, x: g.reduce_sum(x, [-3]), "Axis -3"),
    (lambda g, x: g.reduce_max(x, "a"), "whole number"),
    (lambda g, x: g.squeeze(x, [0]), "[2, 3]"),
    (lambda g, x: g.transpose(x, [0]), "each of [0, 1]"),
    (lambda g, x: g.concat([x, zeros(2, 4)], 0), "[2, 4]: The shapes may differ only on axis 0"),
    (lambda g, x: g.cast(x, "int32") ** 0.5, "int32 cannot hold 0.5"),
    (lambda g, x: g.slice(x, [0], [1], [5]), "[2, 3]"),
    (lambda g, x: g.slice(x, [0], [1], [0], [0]), "[2, 3]"),
    (lambda g, x: g.gather(x, [2]), "Index 2"),
    (lambda g, x: g.scatter(x, [[0]], zeros(1, 2)), "same shape"),
    (lambda g, x: x + g.cast(x, "int64"), "float32 and int64 are mixed"),
    (lambda g, x: g.cast(x, "int64") + 0.5, "int64 cannot hold 0.5"),
    (lambda g, x: g.cast(x, "float16") * 1e6, "float16 cannot hold"),
    (lambda g, x: g.sqrt(x > 0), "not bool"),
    (lambda g, x: g.cast(x, "nope"), "'nope'"),
    (lambda g, x: x + "1", "not '1'"),
    (lambda g, x: x + None, "needs 'B'"),
    (lambda g, x: x + start()[1], "another graph"),
    (lambda g, x: g.node("Gelu", x), "Graph(opset=20)"),
    (lambda g, x: g.node("Relu", x, alpha=1), "no attribute 'alpha'"),
    (lambda g, x: bool(x > 0), "if_op"),
    (lambda g, x: g.input("x", (1,)), "already names"),
    (lambda g, x: g.input("y", (-1, 3)), "negative"),
    (lambda g, x: g.output(-x, "x"), "already names"),
    (lambda g, x: g.build(), "no outputs"),
    (lambda g, x: oxinb.Graph(26), "11 to 25"),
    (lambda g, x: g.if_op(x > 0, lambda: x, lambda: x), "single bool"),
    (lambda g, x: g.if_op(True, lambda: x, lambda: x > 0), "same types"),
    (lambda g, x: g.if_op(True, lambda: x @ x, lambda: x), "inner sizes"),
    (lambda g, x: g.if_op(True, lambda: x, lambda: x, 2), "n_outputs is 2"),
    (lambda g, x: g.loop_op(3, None, lambda a: a, [x]), "3 arguments"),
    (lambda g, x: g.loop_op(3, None, lambda i, cond, a: a, [x]), "must return a condition"),
]


@pytest.mark.parametrize("opset", [11, 17])
def test_a_mistake_raises_at_once_and_leaves_the_graph_usable(opset):
    g, x = start(opset)
    for mistake, words in MISTAKES:
        with pytest.raises(oxinb.OxinbError, match=re.escape(words)):
            mistake(g, x)
    assert_all_close(run(g, -x, x=X), [-X])
    assert list(g.build().nodes["op"]) == ["Neg"]


def test_symbolic_sizes():
    g, x = start(shape=("n", 3))
    values = [g.reshape(x, (-1, 3, 1)), g.reshape(x, ("n", 1, -1)), g.reshape(x, (3, "n")), g.ones(("n", 2))]
    assert [each.shape for each in values] == [("n", 3, 1), ("n", 1, 3), (3, "n"), ("n", 2)]
    assert g.concat([x, x], 0).shape == (None, 3)
    assert [each.shape for each in g.split(x, 0, [1, 4])] == [(1, 3), (4, 3)]
    assert [each.shape for each in run(g, *values, x=X)] == [(2, 3, 1), (2, 1, 3), (3, 2), (2, 2)]


def test_any_value_is_an_output_any_number_of_times_and_building_changes_nothing():
    g, x = start()
    y = -x
    assert_all_close(run(g, x, y, y, g.constant([1.5]), x=X), [X, -X, -X, [1.5]])
    assert g.build().to_proto() == g.build().to_proto()
    assert list(g.build().outputs["name"]) == ["output", "output_1", "output_2", "output_3"]


def test_given_names_are_kept_whatever_they_are():
    g, x = start()
    names = [*AWKWARD_NAMES, "%0", "%1", "Neg_0_out"]
    y = -x
    for name in names:
        y = g.output(g.abs(y, name=name), name)
    model = g.build()
    assert list(model.nodes["name"][1:]) == list(model.outputs["name"]) == names
    assert_all_close(run(g, x=X), [X] * len(names))


def test_layer_normalization_below_17_does_not_overflow_float16():
    g, x = start(13, dtype=np.float16)
    (found,) = run(g, g.layer_normalization(x, np.ones(3)), x=X.astype(np.float16) * 1000)
    np.testing.assert_allclose(found, [[-1.2247, 0, 1.2247]] * 2, atol=2e-3)


def test_a_loop_stops_by_its_condition_and_may_grow_and_nest():
    g, x = start()

    def body(i, cond, rows):
        (more,) = g.if_op(g.equal(i, 0), lambda: x * 2, lambda: x)
        return i < 1, g.concat([rows, more], 0), i

    rows, counted = g.loop_op(body=body, initial=[x])
    assert rows.shape == (None, 3)
    assert_all_close(run(g, rows, counted, x=X), [np.concatenate([X, X * 2, X]), [0, 1]])


def test_a_bodys_values_stay_in_it():
    g, x = start()
    leaked = []
    g.if_op(True, lambda: leaked.append(-x) or x, lambda: x)
    with pytest.raises(oxinb.OxinbError, match="only in the body"):
        g.relu(leaked[0])


def test_graph_protos_as_bodies():
    g, x = start()
    branch = onnx.parser.parse_graph("b () => (float[2, 3] y) { y = Neg(x) }")
    step = onnx.parser.parse_graph("b (int64 i, bool c, float[2, 3] x) => (bool c, float[2, 3] y) { y = Add(x, k) }")
    with pytest.raises(oxinb.OxinbError, match="reads 'k'"):
        g.loop_op(2, True, step, [x])
    g.constant(X, name="k")
    (chosen,) = g.if_op(g.reduce_max(x) > 0, branch, branch, n_outputs=1)
    (total,) = g.loop_op(3, True, step, [chosen])
    assert total.shape == (2, 3)
    assert_all_close(run(g, chosen, total, x=X), [-X, 2 * X])
