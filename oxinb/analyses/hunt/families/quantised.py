"""Operators on integers with a scale and a zero point."""

from collections.abc import Sequence

import numpy as np

from oxinb.analyses.hunt.draw import Draw, Family
from oxinb.analyses.hunt.families.layers import image, product_shapes, window


def integers(d: Draw, name: str, shape: Sequence[int], of: str = "x") -> str:
    return d.tensor(name, shape, -20, 40, d.pick(f"type of {of}", ("uint8", "int8")))


def _scale(d: Draw, name: str, shape: Sequence[int] = ()) -> str:
    return d.tensor(f"{name}_scale", shape, 0.05, 0.2, "float32")


def _scaled(d: Draw, name: str, shape: Sequence[int], along: Sequence[int] = ()) -> list[str]:
    """Values, scale and zero point. Those may be one for each of `along`."""
    values, own = integers(d, name, shape, name), along if along and d.maybe(f"{name} per axis") else ()
    zero = d.tensor(f"{name}_zero", own, 2, 3 if own else 9, d.pick(f"type of {name}", ("uint8", "int8")))
    return [values, _scale(d, name, own), zero]


def _result(d: Draw) -> list[str]:
    return [d.tensor("y_scale", (), 0.5, 1, "float32"), integers(d, "y_zero", ())]


def _linear(d: Draw) -> None:
    shape = d.shape()
    x = integers(d, "x", shape) if d.op == "DequantizeLinear" else d.tensor("x", shape, dtype="float32")
    kinds = ("per tensor", "per axis", "blocks")[: 1 + (bool(shape) and d.opset > 12) * (1 + (d.opset > 20))]
    kind, axis, block, own = d.pick("scales", kinds), None, None, list[int]()
    if kind != "per tensor":
        axis = d.axis(len(shape))
        own, block = [shape[axis]], d.pick("block_size", (2, 1, 3)) if kind == "blocks" else None
        own = (
            [-(-size // block) if at == axis % len(shape) else size for at, size in enumerate(shape)] if block else own
        )
    zero = integers(d, "zero", own) if d.maybe("with zero") else ""
    d.node(x, _scale(d, "x", own), zero, axis=axis, block_size=block)


def _product(d: Draw) -> None:
    if is_conv := "Conv" in d.op:
        first = image(d)
        named = window(d, len(first) - 2)
        second = [3, first[1], *named["kernel_shape"]]
    else:
        (first, second), named = product_shapes(d), {}
    a = [d.tensor("x", first, dtype="float32")] if "Dynamic" in d.op else _scaled(d, "x", first)
    b = _scaled(d, "w", second, second[:1] if is_conv else second[1:][-1:])
    if d.op.startswith("QLinear"):
        d.node(*a, *b, *_result(d), d.optional("bias", [3], -99, 99, "int32") if is_conv else "", **named)
    elif d.op.endswith("Integer"):
        d.node(a[0], b[0], *[a[2], b[2]][: d.pick("zero points", (2, 1, 0))], **named)
    else:
        inputs = [*a, *b] if len(a) == 1 else [each for pair in zip(a, b, strict=True) for each in pair]
        d.node(*inputs, d.optional("bias", second[-1:], dtype="float32"))


def _qlinear(d: Draw) -> None:
    shape = image(d) if "Pool" in d.op else d.shape(1)
    x, other = _scaled(d, "x", shape), shape if d.op != "QLinearAdd" else d.broadcast(shape, "b")
    b = [integers(d, "b", other), _scale(d, "b"), integers(d, "b_zero", ())] if d.op[7:] in ("Add", "Concat") else []
    if d.op == "QLinearConcat":
        d.node(*_result(d), *x, *b, axis=d.axis(len(shape)))
    else:
        named = window(d, len(shape) - 2) | {"dilations": None} if d.op == "QLinearAveragePool" else {}
        d.node(*x, *b, *_result(d), **named)


def _nbits(d: Draw) -> None:
    bits, block = d.pick("bits", (4, 8)), d.pick("block_size", (32, 16, 128))
    blocks, columns = d.pick("blocks", (2, 1, 3)), d.pick("columns", (4, 1, 3))
    x = d.tensor("x", [*d.shape(0, 4), block * blocks], -1, 1)
    packed = d.random("w").integers(256, size=(columns, blocks, block * bits // 8), dtype=np.uint8)
    weights, scales = d.operand("w", packed, ["stored"]), d.tensor("scales", [columns * blocks], 0.01, 0.05)
    zeros = d.optional("zeros", [columns * -(-blocks * bits // 8)], 0, 255, "uint8")
    d.node(
        x,
        weights,
        scales,
        zeros,
        "",
        d.optional("bias", [columns]),
        K=block * blocks,
        N=columns,
        bits=bits,
        block_size=block,
    )


FAMILIES: dict[str, Family] = {
    "DequantizeLinear QuantizeLinear ms.DequantizeLinear ms.QuantizeLinear": _linear,
    "DynamicQuantizeLinear": lambda d: d.node(d.tensor("x", d.shape()), outputs=3),
    "ConvInteger MatMulInteger QLinearConv QLinearMatMul ms.DynamicQuantizeMatMul ms.MatMulIntegerToFloat": _product,
    "ms.QLinearAdd ms.QLinearAveragePool ms.QLinearConcat ms.QLinearGlobalAveragePool ms.QLinearSigmoid": _qlinear,
    "ms.MatMulNBits": _nbits,
}
