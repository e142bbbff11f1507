import json
import os
from pathlib import Path

import onnx
import pytest

CASES_FOLDER = Path(__file__).with_name("cases")
CASES = json.loads((CASES_FOLDER / "expected.json").read_text("utf-8"))
FAULTS_FOLDER = Path(__file__).with_name("faults")
FAULTS = json.loads((FAULTS_FOLDER / "expected.json").read_text("utf-8"))
SOURCES = ["predicted", pytest.param("observed", marks=pytest.mark.directml)]
AWKWARD_NAMES = ["<script>alert(1)</script>", "$\\frac{$", "=1+1", '"it\'s"', "卷积层", "two\nlines\\b"]


def case(name):
    return CASES_FOLDER / f"{name}.onnx"


def fault(name):
    """A model that one provider gets wrong, and its inputs."""
    return FAULTS_FOLDER / f"{name}.onnx", FAULTS_FOLDER / f"{name}.inputs.npz"


def parse(graph, opset=17, imports=""):
    """A model from ONNX's text syntax."""
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}{imports}]>{graph}')


def endless_loop():
    """Runs for hours, in constant memory, when fed its input."""
    return parse("""g (float[1] x) => (float[1] y) <int64 n = {100000000000}, bool go = {1}> {
        y = Loop(n, go, x) <body = b (int64 i, bool c, float[1] a) => (bool d, float[1] z) {
            d = Identity(c)
            z = Sin(a)
        }>
    }""")


def awkwardly_named():
    """A chain whose nodes and outputs have names that HTML, charts or spreadsheets would interpret."""
    names = ["x", *AWKWARD_NAMES]
    ops = ["Relu", "Det", "Abs", "Neg", "Tanh", "Sigmoid"]
    nodes = [onnx.helper.make_node(op, [a], [b], name=b) for op, a, b in zip(ops, names, names[1:], strict=False)]
    x = onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [4, 3, 3])
    outputs = [onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in AWKWARD_NAMES]
    graph = onnx.helper.make_graph(nodes, "g", [x], outputs)
    return onnx.helper.make_model(graph, ir_version=10, opset_imports=[onnx.helper.make_opsetid("", 17)])


def unavailable(reason):
    """Skip, except in CI, where a test that cannot run is a failure."""
    (pytest.fail if os.environ.get("OXINB_REQUIRE_ALL") else pytest.skip)(reason)
