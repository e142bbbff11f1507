import numpy as np
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.parser import parse_model

import oxinb
from oxinb.model.model import graph_of
from oxinb.rewrites.unpacked_weights import RULE

MODEL = """<ir_version: 10, opset_import: ["" : 17, "com.microsoft" : 1]> g (float[2, 40] x) => (float[2, 6] y) {{
    y = com.microsoft.MatMulNBits<K = 40, N = 6, bits = {}, block_size = 16>(x, w, scales{}) }}"""


@pytest.mark.parametrize(("bits", "more"), [(4, ""), (4, ', zeros, "", bias'), (8, ", zeros")])
def test_the_plain_product_gives_what_the_packed_one_does(bits, more):
    model, random = parse_model(MODEL.format(bits, more)), np.random.default_rng(0)
    weights = {
        "w": random.integers(256, size=(6, 3, 2 * bits), dtype=np.uint8),
        "zeros": random.integers(256, size=(6, -(-3 * bits // 8)), dtype=np.uint8),
        "scales": random.random((6, 3), np.float32),
        "bias": random.random(6, np.float32),
    }
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in weights.items())
    plain, feeds = RULE.apply(graph_of(oxinb.load(model))).proto, {"x": random.random((2, 40), np.float32)}
    assert "MatMulNBits" not in {node.op_type for node in plain.graph.node}
    found, wanted = (onnxruntime.InferenceSession(each.SerializeToString()).run(None, feeds) for each in (plain, model))
    np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-3)
