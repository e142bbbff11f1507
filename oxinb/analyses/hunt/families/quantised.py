"""Operators on integers with a scale and a zero point."""

from collections.abc import Sequence

import numpy as np

from oxinb.analyses.hunt.draw import Draw, Family
from oxinb.analyses.hunt.families.layers import image, product_shapes, window


def integers(d: Draw, name: str, shape: Sequence[int], of: str = "x") -> str:
    return d.tensor(name, shape, -20, 40, d.pick(f"type of {of}", ("uint8", "int8")))


def floats(d: Draw) -> str:
    """The type of the scales and of what is not quantised. The CPU throws out one that the operator does not take."""
    return d.pick("type", ("float32", "float32", "float16"))


def _scale(d: Draw, name: str, shape: Sequence[int] = ()) -> str:
    return d.tensor(f"{name}_scale", shape, 0.05, 0.2, floats(d))


def zero_point(d: Draw, name: str, shape: Sequence[int] = (), of: str = "x") -> str:
    """The runtime's own operators can do without."""
    if d.domain and d.rarely(f"without {name}_zero"):
        return ""
    return d.tensor(f"{name}_zero", shape, 2, 3 if shape else 9, d.pick(f"type of {of}", ("uint8", "int8")))


def _scaled(d: Draw, name: str, shape: Sequence[int], along: Sequence[int] = ()) -> list[str]:
    """Values, scale and zero point. Those may be one for each of `along`."""
    values, own = integers(d, name, shape, name), along if along and d.maybe(f"{name} per axis") else ()
    return [values, _scale(d, name, own), zero_point(d, name, own, name)]


def _result(d: Draw) -> list[str]:
    return [d.tensor("y_scale", (), 0.5, 1, floats(d)), zero_point(d, "y")]


def _linear(d: Draw) -> None:
    shape = d.shape()
    if d.op == "QuantizeLinear":
        x = d.tensor("x", shape, dtype=floats(d))
    else:
        x = d.tensor("x", shape, -999, 999, "int32") if d.rarely("of int32") else integers(d, "x", shape)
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
        second = [d.pick("filters", (3, 1)), first[1], *named["kernel_shape"]]
    else:
        (first, second), named = product_shapes(d), {}
    a = [d.tensor("x", first, dtype=floats(d))] if "Dynamic" in d.op else _scaled(d, "x", first)
    b = _scaled(d, "w", second, second[:1] if is_conv else second[1:][-1:])
    if d.op.startswith("QLinear"):
        d.node(*a, *b, *_result(d), d.optional("bias", second[:1], -99, 99, "int32") if is_conv else "", **named)
    elif d.op.endswith("Integer"):
        d.node(a[0], b[0], *[a[2], b[2]][: d.pick("zero points", (2, 1, 0))], **named)
    else:
        inputs = [*a, *b] if len(a) == 1 else [each for pair in zip(a, b, strict=True) for each in pair]
        d.node(*inputs, d.optional("bias", second[-1:], dtype=floats(d)))


def _qlinear(d: Draw) -> None:
    shape = image(d) if "Pool" in d.op else d.shape(1)
    if is_last := "Pool" in d.op and d.rarely("channels_last"):
        shape = [shape[0], *shape[2:], shape[1]]
    x, other = _scaled(d, "x", shape), shape if d.op != "QLinearAdd" else d.broadcast(shape, "b")
    b = [integers(d, "b", other), _scale(d, "b"), zero_point(d, "b")] if d.op[7:] in ("Add", "Concat") else []
    if d.op == "QLinearConcat":
        d.node(*_result(d), *x, *b * d.pick("further inputs", (1, 2, 0)), axis=d.axis(len(shape)))
    else:
        named = {"channels_last": 1 if is_last else None}
        if d.op == "QLinearAveragePool":
            named |= window(d, len(shape) - 2) | {"dilations": None} | d.options(ceil_mode=1, count_include_pad=1)
        d.node(*x, *b, *_result(d), **named)


def _nbits(d: Draw) -> None:
    bits, block = d.pick("bits", (4, 8)), d.pick("block_size", (32, 16, 128))
    blocks, columns = d.pick("blocks", (2, 1, 3)), d.pick("columns", (4, 1, 3))
    x = d.tensor("x", [*d.shape(0, 4), block * blocks], -1, 1)
    packed = d.random("w").integers(256, size=(columns, blocks, block * bits // 8), dtype=np.uint8)
    each_block = d.pick("shape of scales", ([columns * blocks], [columns, blocks]))
    inputs = [x, d.operand("w", packed, ["stored"]), d.tensor("scales", each_block, 0.01, 0.05)]
    if d.rarely("zeros as floats"):
        inputs.append(d.tensor("zeros", each_block, 0, 15))
    else:
        inputs.append(d.optional("zeros", [columns * -(-blocks * bits // 8)], 0, 255, "uint8"))
    order = d.random("g_idx").permutation(np.arange(block * blocks, dtype="i4") // block)
    inputs += d.operand("g_idx", order) if d.rarely("with g_idx") else "", d.optional("bias", [columns])
    d.node(*inputs, K=block * blocks, N=columns, bits=bits, block_size=block, **d.options(accuracy_level=4))


FAMILIES: dict[str, Family] = {
    "DequantizeLinear QuantizeLinear ms.DequantizeLinear ms.QuantizeLinear": _linear,
    "DynamicQuantizeLinear": lambda d: d.node(d.tensor("x", d.shape()), outputs=3),
    "ConvInteger MatMulInteger QLinearConv QLinearMatMul ms.DynamicQuantizeMatMul ms.MatMulIntegerToFloat": _product,
    "ms.QLinearAdd ms.QLinearAveragePool ms.QLinearConcat ms.QLinearGlobalAveragePool ms.QLinearSigmoid": _qlinear,
    "ms.MatMulNBits": _nbits,
}
