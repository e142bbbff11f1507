"""A model of many nodes."""

import onnx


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
