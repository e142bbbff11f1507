"""What a prediction costs, against a CPU session and against a model a tenth the size."""

import timeit
from collections.abc import Callable

import onnx
import onnxruntime

import oxinb
from scripts.public_models import PUBLIC_MODELS


def long_model(nodes: int) -> onnx.ModelProto:
    """Named blocks of ten nodes, with a shape chain in each and a fallback in every fiftieth."""
    block = """
        ["/b{i}/shape"] s{i} = Shape(x{i})  ["/b{i}/size"] m{i} = Mul(s{i}, one)
        ["/b{i}/reshape"] r{i} = Reshape(x{i}, m{i})
        ["/b{i}/matmul"] p{i} = MatMul(r{i}, r{i})  ["/b{i}/act"] a{i} = {op}(p{i})  ["/b{i}/gate"] g{i} = Sigmoid(p{i})
        ["/b{i}/mul"] q{i} = Mul(a{i}, g{i})  ["/b{i}/neg"] n{i} = Neg(q{i})  ["/b{i}/exp"] e{i} = Exp(n{i})
        ["/b{i}/add"] x{next} = Add(e{i}, x{i})"""
    blocks = "".join(block.format(i=i, next=i + 1, op="Tanh" if i % 50 else "Gelu") for i in range(nodes // 10))
    signature = f"(float[N, 8, 8] x0) => (float[N, 8, 8] x{nodes // 10}) <int64[1] one = {{1}}>"
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 20]> long {signature} {{{blocks}}}')


def fastest(work: Callable[[], object], repeat: int = 3) -> float:
    return min(timeit.repeat(work, "gc.enable()", number=1, repeat=repeat))


def measure() -> dict[str, float]:
    piper = PUBLIC_MODELS["piper"].fetch()
    predicting = fastest(lambda: oxinb.place(piper, observe=False))
    creating = fastest(lambda: onnxruntime.InferenceSession(piper, providers=["CPUExecutionProvider"]))
    small, large = long_model(2000), long_model(20_000)
    growth = fastest(lambda: oxinb.place(large, observe=False)) / fastest(lambda: oxinb.place(small, observe=False))
    return {
        "piper: load and predict, s": predicting,
        "piper: create a CPU session, s": creating,
        "piper: ratio": predicting / creating,
        "20,000 nodes against 2,000": growth,
    }
