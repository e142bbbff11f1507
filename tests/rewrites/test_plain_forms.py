"""Each plain form against numpy, and against DirectML's own kernel for the operator."""

import numpy as np
import pytest
from onnx import helper

import oxinb
from oxinb.model.model import graph_of
from oxinb.rewrites import group_norm

rng = np.random.default_rng(0)


def normal(*shape, dtype="float32"):
    return rng.normal(size=shape).astype(dtype)


def one_node(op, inputs, opset=17, **attributes):
    """A model whose sizes are all dynamic, and its feeds."""
    domain, _, op = op.rpartition(".")
    feeds = {f"x{at}": value for at, value in enumerate(inputs)}
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(value.dtype), [None] * value.ndim)
        for name, value in feeds.items()
    ]
    node = helper.make_node(op, feeds, ["y"], domain=domain, **attributes)
    graph = helper.make_graph([node], "g", declared, [helper.make_empty_tensor_value_info("y")])
    imports = [helper.make_opsetid(*each) for each in {domain: 1, "": opset}.items()]
    return helper.make_model(graph, ir_version=10, opset_imports=imports), feeds


def run(model, feeds, provider):
    with oxinb.Session(model, provider, fallback=False) as session:
        return session.run(feeds)["y"]


def group_norm_case(dtype, channels_last, activation):
    x, gamma, beta = normal(2, 6, 4, 5, dtype=dtype) * 3 + 1, normal(6), normal(6)
    grouped = x.astype(float).reshape(2, 3, -1)
    y = (grouped - grouped.mean(-1, keepdims=True)) / np.sqrt(grouped.var(-1, keepdims=True) + 0.25)
    y = y.reshape(x.shape) * gamma[:, None, None] + beta[:, None, None]
    y = y / (1 + np.exp(-y)) if activation else y
    if channels_last:
        x, y = x.transpose(0, 2, 3, 1).copy(), y.transpose(0, 2, 3, 1)
    attributes = {"groups": 3, "epsilon": 0.25, "channels_last": channels_last, "activation": activation}
    return *one_node("com.microsoft.GroupNorm", [x, gamma, beta], **attributes), y.astype(dtype)


CASES = {
    "GroupNorm": group_norm_case("float32", 0, 0),
    "GroupNorm, channels last, SiLU, float16": group_norm_case("float16", 1, 1),
}


def assert_same(got, wanted):
    assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
    tolerance = 1e-2 if wanted.dtype == np.float16 else 1e-4
    np.testing.assert_allclose(got, wanted, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("provider", ["cpu", pytest.param("directml", marks=pytest.mark.directml)])
@pytest.mark.parametrize("name", CASES)
def test_the_plain_form_equals_numpy(name, provider):
    model, feeds, wanted = CASES[name]
    assert_same(run(group_norm.RULE.apply(graph_of(oxinb.load(model))).proto, feeds, provider), wanted)


@pytest.mark.directml
@pytest.mark.parametrize("name", CASES)
def test_directml_means_the_same_by_the_operator(name):
    model, feeds, wanted = CASES[name]
    assert_same(run(model, feeds, "directml"), wanted)
