"""Seeded random models: operators, opsets 7 to 25, types, attributes, shape chains and subgraphs."""

import random
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto as T
from onnx import helper

_SHAPE = [1, 4, 4, 4]  # every data tensor has it, so that any two can be combined
_TYPES = [T.FLOAT] * 6 + [T.FLOAT16] * 3 + [T.DOUBLE, T.INT32, T.INT64, T.INT64, T.INT8, T.UINT8, T.INT16, T.UINT32]
_UNARY = """Abs Neg Relu Sigmoid Tanh Exp Log Sqrt Erf Floor Ceil Round Sin Cos Elu Selu Celu Softplus Softsign
LeakyRelu HardSigmoid HardSwish Mish Gelu Swish Softmax LogSoftmax Hardmax Sign Reciprocal Identity Dropout Shrink
ThresholdedRelu Clip Transpose Trilu BitwiseNot LpNormalization MeanVarianceNormalization RandomNormalLike""".split()  # noqa: SIM905
_BINARY = ("Add", "Sub", "Mul", "Div", "Pow", "Mod", "Max", "Min", "Sum", "Mean", "MatMul", "PRelu", "BitwiseAnd")
_ATTRIBUTES: dict[str, Any] = {"Transpose": {"perm": [0, 2, 3, 1]}, "Mod": {"fmod": 1}}
_COMPARISONS = ("Equal", "Greater", "Less", "GreaterOrEqual", "LessOrEqual")
_REDUCTIONS = ("ReduceSum", "ReduceMean", "ReduceMax", "ReduceMin", "ReduceL1", "ReduceL2", "ReduceLogSumExp")


@dataclass
class _Scope:
    """One graph in the making. `data` and `sizes` are the values that its next node may read."""

    random: random.Random
    opset: int
    prefix: str
    data: list[tuple[str, int]]
    sizes: list[str]
    nodes: list[onnx.NodeProto] = field(default_factory=list)
    weights: list[T] = field(default_factory=list)

    def add(self, op: str, inputs: list[str], outputs: int = 1, domain: str = "", **attributes: Any) -> str:
        name = f"{self.prefix}{len(self.nodes)}"
        names = [name, *(f"{name}_{index}" for index in range(1, outputs))]
        self.nodes.append(helper.make_node(op, inputs, names, name, domain=domain, **attributes))
        return name

    def constant(self, value: Any, element: int = T.INT64) -> str:
        array = np.array(value).astype(helper.tensor_dtype_to_np_dtype(element))
        self.weights.append(onnx.numpy_helper.from_array(array, f"{self.prefix}w{len(self.weights)}"))
        return self.weights[-1].name

    def takes(self, op: str, element: int) -> bool:
        if not onnx.defs.has(op, self.opset):
            return False
        formal = onnx.defs.get_schema(op, self.opset).inputs[0]
        return f"tensor({T.DataType.Name(element).lower()})" in formal.types

    def pick(self) -> tuple[str, int]:
        return self.random.choice(self.data[-4:])

    def partner(self, element: int) -> str:
        if self.random.random() < 0.3:
            return self.constant(np.full(self.random.choice([[], [4], [2, 4, 4, 4]][:2]), 2), element)
        return self.random.choice([name for name, each in self.data if each == element])


def _elementwise(s: _Scope, x: str, element: int) -> str | None:
    op = s.random.choice(s.random.choice([_UNARY, _UNARY, _BINARY]))
    if not s.takes(op, element):
        return None
    return s.add(op, [x, s.partner(element)] if op in _BINARY else [x], **_ATTRIBUTES.get(op, {}))


def _select(s: _Scope, x: str, element: int) -> str | None:
    op = s.random.choice(_COMPARISONS)
    if not (s.takes(op, element) and s.opset >= 9):
        return None
    return s.add("Where", [s.add(op, [x, s.partner(element)]), x, s.partner(element)])


def _reduce(s: _Scope, x: str, element: int) -> str | None:
    op = s.random.choice(_REDUCTIONS)
    if not (s.takes(op, element) and s.takes("Add", element)):
        return None
    as_input = s.opset >= (13 if op == "ReduceSum" else 18)
    return s.add("Add", [x, s.add(op, [x, s.constant([1])]) if as_input else s.add(op, [x], axes=[1])])


def _layer(s: _Scope, x: str, element: int) -> str | None:
    flip, same = s.random.choice, {"kernel_shape": [3, 3], "pads": [1] * 4}

    def ones(*shape: int) -> str:
        return s.constant(np.ones(shape), element)

    def resize() -> str:
        scales, mode = s.constant([1, 1, 1, 1], T.FLOAT), flip(["nearest", "linear", "cubic"])
        if s.opset == 10:
            return s.add("Resize", [x, scales])
        return s.add("Resize", [x, s.constant([], T.FLOAT), scales], mode=mode, exclude_outside=int(mode == "cubic"))

    def pad() -> str:
        pads = flip([[0, 0, 1, 0, 0, 0, -1, 0], [0] * 8])
        return s.add("Pad", [x, s.constant(pads)]) if s.opset >= 11 else s.add("Pad", [x], pads=pads)

    reduction: dict[str, Any] = {"reduction": flip(["none", "add"])} if s.opset >= 16 else {}
    order: dict[str, Any] = {"storage_order": flip([0, 0, 1])} if s.opset >= 8 else {}
    layers = {
        "Conv": lambda: s.add("Conv", [x, ones(4, 4, 3, 3)], 1, "", **same),
        "ConvTranspose": lambda: s.add("ConvTranspose", [x, ones(4, 4, 3, 3)], 1, "", **same),
        "MaxPool": lambda: s.add("MaxPool", [x], 1, "", **same, **order),
        "AveragePool": lambda: s.add("AveragePool", [x], 1, "", **same),
        "BatchNormalization": lambda: s.add("BatchNormalization", [x, *(ones(4) for _ in range(4))]),
        "InstanceNormalization": lambda: s.add("InstanceNormalization", [x, ones(4), ones(4)]),
        "LayerNormalization": lambda: s.add("LayerNormalization", [x, ones(4)], outputs=flip([1, 1, 2])),
        "RMSNormalization": lambda: s.add("RMSNormalization", [x, ones(4)]),
        "Einsum": lambda: s.add("Einsum", [x, x], equation=flip(["abij,abjk->abik", "...ij,...jk->...ik"])),
        "ScatterElements": lambda: s.add("ScatterElements", [x, s.constant(np.zeros(_SHAPE)), x], **reduction),
        "Gather": lambda: s.add("Gather", [x, s.constant([3, 2, 1, 0], flip([T.INT64, T.INT32]))], axis=1),
        "CumSum": lambda: s.add("CumSum", [x, s.constant(1)]),
        "Resize": resize,
        "Pad": pad,
    }
    op = flip(list(layers))
    return layers[op]() if s.takes(op, element) else None


def _contributed(s: _Scope, x: str, element: int) -> str | None:
    if element == T.FLOAT and s.opset >= 10 and s.random.random() < 0.5:
        quantisation = [s.constant(0.1, T.FLOAT), s.constant(0, s.random.choice([T.UINT8, T.INT8]))]
        return s.add("DequantizeLinear", [s.add("QuantizeLinear", [x, *quantisation]), *quantisation])
    op = s.random.choice(["Gelu", "FastGelu", "QuickGelu"])
    return s.add(op, [x], domain="com.microsoft") if element in (T.FLOAT, T.FLOAT16) else None


def _shape_chain(s: _Scope, x: str, element: int) -> str | None:
    size = s.random.choice(s.sizes) if s.sizes and s.random.random() < 0.4 else s.add("Shape", [x])
    for _ in range(s.random.randrange(3)):
        op = s.random.choice(["Mul", "Div", "Pow", "Max", "Abs", "Gather", "Cast"])
        if op == "Cast":
            size = s.add(op, [s.add(op, [size], to=s.random.choice([T.FLOAT, T.INT32, T.FLOAT16]))], to=T.INT64)
        elif s.takes(op, T.INT64):
            operand = s.constant([0, 1, 3, 2] if op == "Gather" else [1] * 4)
            size = s.add(op, [size] if op == "Abs" else [size, operand])
    s.sizes.append(size)
    use = s.random.choice(["Reshape", "Expand", "ConstantOfShape", "Add"])
    if use in ("Reshape", "Expand"):
        return s.add(use, [x, size]) if s.takes(use, element) else None
    if not s.takes("Add", element) or not s.takes(use, T.INT64):
        return None
    return s.add("Add", [x, s.add("Cast", [size if use == "Add" else s.add(use, [size])], to=element)])


def _control_flow(s: _Scope, x: str, element: int) -> str | None:
    if s.prefix.count("_") > 1:
        return None
    own = f"{s.prefix}{len(s.nodes)}"

    def body(name: str, start: str) -> _Scope:
        inner = _Scope(s.random, s.opset, f"{own}{name}_", [*s.data, (start, element)], list(s.sizes))
        _grow(inner, s.random.randint(1, 3))
        inner.add("Cast", [inner.data[-1][0]], to=element)
        return inner

    def graph(inner: _Scope, inputs: list[Any], flags: list[Any]) -> onnx.GraphProto:
        result = helper.make_tensor_value_info(inner.nodes[-1 - len(flags)].output[0], element, None)
        return helper.make_graph(inner.nodes, inner.prefix, inputs, [*flags, result], inner.weights)

    if s.random.random() < 0.6:
        branches = {f"{name}_branch": graph(body(name, x), [], []) for name in ("then", "else")}
        return s.add("If", ["flag" if s.random.random() < 0.8 else s.constant(True, T.BOOL)], 1, "", **branches)
    inner = body("body", f"{own}carried")
    inputs: list[Any] = [(f"{own}i", T.INT64, []), (f"{own}go", T.BOOL, []), (f"{own}carried", element, None)]
    flag = helper.make_tensor_value_info(inner.add("Identity", [f"{own}go"]), T.BOOL, [])
    declared = [helper.make_tensor_value_info(*each) for each in inputs]
    return s.add("Loop", [s.constant(2), "flag", x], body=graph(inner, declared, [flag]))


def _grow(s: _Scope, steps: int) -> None:
    kinds = [_elementwise] * 5 + [_layer] * 3 + [_shape_chain] * 3 + [_select, _reduce, _contributed, _control_flow]
    for _ in range(steps):
        x, element = s.pick()
        if s.random.random() < 0.12:
            other, element = s.random.choice([*s.data, *(("", each) for each in _TYPES[::3])])
            like = other and s.opset >= 15
            s.data.append((s.add("CastLike", [x, other]) if like else s.add("Cast", [x], to=element), element))
        elif made := s.random.choice(kinds)(s, x, element):
            s.data.append((made, element))


def random_model(seed: int) -> onnx.ModelProto:
    """Mostly valid. The runtime has no kernel on either side for some."""
    chance = random.Random(seed)
    inputs = [(name, chance.choice(_TYPES)) for name in ("x", "y")]
    scope = _Scope(chance, chance.randint(7, 25), "v", list(inputs), [])
    while not scope.nodes or len(scope.data) == len(inputs):
        _grow(scope, chance.randint(2, 12))
    shape = ["N", *_SHAPE[1:]] if chance.random() < 0.7 else _SHAPE
    declared = [helper.make_tensor_value_info(name, element, shape) for name, element in inputs]  # type: ignore[arg-type]
    read = {name for node in scope.nodes for name in node.input}
    outputs = [
        onnx.ValueInfoProto(name=name) for name, _ in scope.data[2:] if name not in read or name == scope.data[-1][0]
    ]
    flag = helper.make_tensor_value_info("flag", T.BOOL, [])
    graph = helper.make_graph(scope.nodes, f"random {seed}", [*declared, flag], outputs, scope.weights)
    opsets = [helper.make_opsetid("", scope.opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, ir_version=10, opset_imports=opsets)
