"""Writes the sample models in data/samples."""

from pathlib import Path

import numpy as np
import onnx

from oxinb.paths import bundled

_CNN = """
cnn (float[batch, 3, 64, 64] image) => (float[batch, 10] scores) {
    [conv1] c1 = Conv<pads=[1, 1, 1, 1]>(image, w1)
    [relu1] r1 = Relu(c1)
    [pool1] p1 = MaxPool<kernel_shape=[2, 2], strides=[2, 2]>(r1)
    [conv2] c2 = Conv<pads=[1, 1, 1, 1]>(p1, w2)
    [relu2] r2 = Relu(c2)
    [conv3] c3 = Conv<pads=[1, 1, 1, 1]>(r2, w3)
    [relu3] r3 = Relu(c3)
    [average] a = GlobalAveragePool(r3)
    [flatten] f = Flatten(a)
    [classify] logits = Gemm(f, w4)
    [softmax] scores = Softmax(logits)
}
"""
_CNN_WEIGHTS = {"w1": (16, 3, 3, 3), "w2": (32, 16, 3, 3), "w3": (32, 32, 3, 3), "w4": (32, 10)}

_TRANSFORMER = """
transformer (float[batch, sequence, 64] x) => (float[batch, sequence, 64] y)
<int64[1] last = {2}, int64[1] heads = {4}, int64[2] first_two = {0, 1}> {
    [shape] s = Shape(x)
    [width] width = Gather(s, last)
    [head_size] head_size = Div(width, heads)
    [leading] leading = Gather(s, first_two)
    [head_shape] head_shape = Concat<axis=0>(leading, heads, head_size)
    [norm] n = LayerNormalization(x, gain)
    [project] p = MatMul(n, w1)
    [split_heads] h = Reshape(p, head_shape)
    [queries] q = Transpose<perm=[0, 2, 1, 3]>(h)
    [keys] k = Transpose<perm=[0, 2, 3, 1]>(h)
    [scores] qk = MatMul(q, k)
    [softmax] attention = Softmax(qk)
    [attend] v = MatMul(attention, q)
    [gather_heads] t = Transpose<perm=[0, 2, 1, 3]>(v)
    [merge_heads] m = Reshape(t, s)
    [expand] e = MatMul(m, w2)
    [gelu] g = Gelu(e)
    [contract] c = MatMul(g, w3)
    [residual] y = Add(x, c)
}
"""

_OVERFLOW = """
overflow (float16[batch, 64] x) => (float16[batch, 64] y) <float gain32 = {300}> {
    [gain] gain = Cast<to=10>(gain32)
    [amplify] big = Mul(x, gain)
    [square] squares = Mul(big, big)
    [mean] mean = ReduceMean<axes=[1]>(squares)
    [root] root = Sqrt(mean)
    [normalise] y = Div(big, root)
}
"""


def _model(text: str, opset: int, weights: dict[str, tuple[int, ...]], story: str) -> onnx.ModelProto:
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}]>{text}')
    model.doc_string = story
    random = np.random.default_rng(0)
    for name, shape in weights.items():
        values = random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))
        model.graph.initializer.append(onnx.numpy_helper.from_array(values.astype(np.float32), name))
    return model


def samples() -> dict[str, onnx.ModelProto]:
    return {
        "cnn": _model(_CNN, 17, _CNN_WEIGHTS, "A small image classifier. DirectML takes every node."),
        "cnn_opset22": _model(
            _CNN,
            22,
            _CNN_WEIGHTS,
            "The same classifier exported at opset 22, where its convolutions leave the GPU.",
        ),
        "transformer": _model(
            _TRANSFORMER,
            20,
            {"gain": (64,), "w1": (64, 64), "w2": (64, 128), "w3": (128, 64)},
            "A transformer block. Its shape arithmetic on the CPU is harmless; its Gelu there is not.",
        ),
        "float16_overflow": _model(
            _OVERFLOW,
            17,
            {},
            "A normalisation whose squares overflow float16. The CPU hides that; DirectML does not.",
        ),
    }


def main(folder: Path) -> None:
    for name, model in samples().items():
        onnx.save(model, folder / f"{name}.onnx")


if __name__ == "__main__":
    main(bundled("data") / "samples")
