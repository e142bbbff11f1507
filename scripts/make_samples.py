"""Writes the sample models in data/samples."""

from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from oxinb import Graph
from oxinb.builder.value import Value
from oxinb.paths import bundled


def _weights(g: Graph, **shapes: tuple[int, ...]) -> list[Value]:
    random = np.random.default_rng(0)
    return [
        g.constant((random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32), name=name)
        for name, shape in shapes.items()
    ]


def _integers(g: Graph, **lists: list[int]) -> list[Value]:
    return [
        g.constant(helper.make_tensor(name, TensorProto.INT64, [len(values)], values), name=name)
        for name, values in lists.items()
    ]


def _finished(g: Graph, story: str) -> onnx.ModelProto:
    model = g.build().to_proto()
    model.ir_version, model.doc_string = 10, story
    for node in model.graph.node:
        node.domain = ""  # written out, as in the files that the recordings were made from
    return model


def _cnn(opset: int, story: str) -> onnx.ModelProto:
    g = Graph(opset, name="cnn")
    x = g.input("image", ("batch", 3, 64, 64))
    *kernels, classes = _weights(g, w1=(16, 3, 3, 3), w2=(32, 16, 3, 3), w3=(32, 32, 3, 3), w4=(32, 10))
    for layer, kernel in enumerate(kernels, start=1):
        x = g.conv(x, kernel, pads=1, name=f"conv{layer}").named(f"c{layer}")
        x = g.relu(x, name=f"relu{layer}").named(f"r{layer}")
        if layer == 1:
            x = g.max_pool(x, 2, strides=2, name="pool1").named("p1")
    x = g.global_average_pool(x, name="average").named("a")
    x = g.node("Flatten", x, name="flatten")[0].named("f")
    x = g.gemm(x, classes, name="classify").named("logits")
    g.output(g.softmax(x, name="softmax"), "scores")
    return _finished(g, story)


def _transformer(story: str) -> onnx.ModelProto:
    g = Graph(20, name="transformer")
    x = g.input("x", ("batch", "sequence", 64))
    last, heads, first_two = _integers(g, last=[2], heads=[4], first_two=[0, 1])
    gain, w1, w2, w3 = _weights(g, gain=(64,), w1=(64, 64), w2=(64, 128), w3=(128, 64))

    # Shapes are worked out in the graph, as exporters do it.
    shape = g.node("Shape", x, name="shape")[0].named("s")
    width = g.gather(shape, last, name="width").named("width")
    head_size = g.div(width, heads, name="head_size").named("head_size")
    leading = g.gather(shape, first_two, name="leading").named("leading")
    head_shape = g.concat([leading, heads, head_size], 0, name="head_shape").named("head_shape")

    h = g.layer_normalization(x, gain, name="norm").named("n")
    h = g.matmul(h, w1, name="project").named("p")
    h = g.reshape(h, head_shape, name="split_heads").named("h")
    queries = g.transpose(h, [0, 2, 1, 3], name="queries").named("q")
    keys = g.transpose(h, [0, 2, 3, 1], name="keys").named("k")
    h = g.matmul(queries, keys, name="scores").named("qk")
    h = g.softmax(h, name="softmax").named("attention")
    h = g.matmul(h, queries, name="attend").named("v")
    h = g.transpose(h, [0, 2, 1, 3], name="gather_heads").named("t")
    h = g.reshape(h, shape, name="merge_heads").named("m")
    h = g.matmul(h, w2, name="expand").named("e")
    h = g.gelu(h, name="gelu").named("g")
    h = g.matmul(h, w3, name="contract").named("c")
    g.output(g.add(x, h, name="residual"), "y")
    model = _finished(g, story)
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)  # the computed shapes hide that they are equal
    return model


def _overflow(story: str) -> onnx.ModelProto:
    g = Graph(name="overflow")
    x = g.input("x", ("batch", 64), np.float16)
    gain = g.constant(helper.make_tensor("gain32", TensorProto.FLOAT, [], [300]), name="gain32")
    gain = g.cast(gain, np.float16, name="gain").named("gain")
    big = g.mul(x, gain, name="amplify").named("big")
    squares = g.mul(big, big, name="square").named("squares")
    mean = g.reduce_mean(squares, [1], name="mean").named("mean")
    root = g.sqrt(mean, name="root").named("root")
    g.output(g.div(big, root, name="normalise"), "y")
    return _finished(g, story)


def samples() -> dict[str, onnx.ModelProto]:
    return {
        "cnn": _cnn(17, "A small image classifier. DirectML takes every node."),
        "cnn_opset22": _cnn(22, "The same classifier exported at opset 22, where its convolutions leave the GPU."),
        "transformer": _transformer(
            "A transformer block. Its shape arithmetic on the CPU is harmless; its Gelu there is not."
        ),
        "float16_overflow": _overflow(
            "A normalisation whose squares overflow float16. The CPU hides that; DirectML does not."
        ),
    }


def main(folder: Path) -> None:
    for name, model in samples().items():
        onnx.save(model, folder / f"{name}.onnx")


if __name__ == "__main__":
    main(bundled("data") / "samples")
