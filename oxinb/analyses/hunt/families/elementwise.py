"""Operators that work element by element, and reductions."""

import numpy as np
from onnx import helper

from oxinb.analyses.hunt.draw import Draw, Family

_DOMAINS = {
    **dict.fromkeys(("Acos", "Asin", "Atanh", "Tan"), (-0.9, 0.9)),
    **dict.fromkeys(("Log", "Sqrt", "Reciprocal", "ReduceLogSum"), (0.1, 9)),
    "Acosh": (1.1, 9),
    "ReduceProd": (0.9, 1.1),
}
_SETTINGS = {
    **dict.fromkeys(("Elu", "Celu", "LeakyRelu", "ThresholdedRelu", "QuickGelu"), ("alpha",)),
    **dict.fromkeys(("HardSigmoid", "Affine", "ParametricSoftplus", "ScaledTanh"), ("alpha", "beta")),
    "Selu": ("alpha", "gamma"),
    "Shrink": ("bias", "lambd"),
}


def _data(d: Draw, lowest: int = 0) -> tuple[str, list[int]]:
    shape = d.shape(lowest)
    return d.tensor("x", shape, *_DOMAINS.get(d.op, (-3, 3))), shape


def _unary(d: Draw) -> None:
    d.node(_data(d)[0], **{name: d.pick(name, (0.5, 1.0, 2.0, None)) for name in _SETTINGS.get(d.op, ())})


def _not_finite(d: Draw) -> None:
    values = d.random("x").choice([1, np.inf, -np.inf, np.nan], d.shape()).astype(d.type())
    signs = {name: d.pick(name, (None, 0)) for name in ("detect_negative", "detect_positive") if d.op == "IsInf"}
    d.node(d.operand("x", np.asarray(values)), **signs)


def _binary(d: Draw) -> None:
    shapes = [shape := d.shape(), d.broadcast(shape, "b")][:: d.pick("order", (1, -1)) if d.op != "PRelu" else 1]
    first = d.tensor("x", shapes[0], 0.1 if d.op == "Pow" else -3, 9 if d.op in ("Div", "Mod") else 3)
    other_type = d.type(1, "type of b") if d.op == "Pow" and d.opset > 11 and d.maybe("mixed types") else ""
    second = d.tensor("b", shapes[1], 0.5 if d.op in ("Div", "Mod", "Pow", "BitShift") else -3, dtype=other_type)
    fmod = d.pick("fmod", (1, 0)) if d.op == "Mod" else None
    d.node(first, second, fmod=fmod, direction=d.pick("direction", ("LEFT", "RIGHT")) if d.op == "BitShift" else None)


def _variadic(d: Draw) -> None:
    x, shape = _data(d)
    d.node(x, *(d.tensor(name, d.broadcast(shape, name)) for name in "bcd"[: d.pick("further inputs", (1, 2, 0, 3))]))


def _where(d: Draw) -> None:
    condition = d.tensor("x", shape := d.shape(), dtype="bool")
    d.node(condition, *(d.tensor(name, d.broadcast(shape, name), dtype=d.type(1)) for name in "ab"))


def _cast(d: Draw) -> None:
    x, target = d.tensor("x", d.shape(), 0, 9), d.type(0, "to")
    like = [d.tensor("like", [1], dtype=target)] if d.op == "CastLike" else []
    d.node(x, *like, to=helper.np_dtype_to_tensor_dtype(np.dtype(target)))


def _clip(d: Draw) -> None:
    limits = {name: d.pick(f"value of {name}", (value, None, 2 - value)) for name, value in (("min", 0), ("max", 2))}
    kind = d.type() if d.opset > 10 else "float32"
    d.node(_data(d)[0], **{name: None if each is None else np.array(each, kind) for name, each in limits.items()})


def _reduce(d: Draw) -> None:
    x, shape = _data(d)
    axes = d.axes(len(shape)) if shape and not d.rarely("without axes") else None
    noop = None if axes else d.pick("noop_with_empty_axes", (None, 1))
    d.node(x, axes=axes, keepdims=d.pick("keepdims", (1, 0)), noop_with_empty_axes=noop)


def _arg(d: Draw) -> None:
    x, shape = _data(d, 1)
    last = d.pick("select_last_index", (None, 1))
    d.node(x, axis=d.axis(len(shape)), keepdims=d.pick("keepdims", (1, 0)), select_last_index=last)


def _along_axis(d: Draw) -> None:
    x, shape = _data(d, 1)
    own = {"CumSum": {"exclusive": (0, 1), "reverse": (0, 1)}, "LpNormalization": {"p": (2, 1)}}.get(d.op, {})
    d.node(x, axis=d.axis(len(shape)), **{name: d.pick(name, options) for name, options in own.items()})


def _top_k(d: Draw) -> None:
    x, shape = _data(d, 1)
    k = min(d.pick("k", (1, 2, 5, 0)), shape[axis := d.axis(len(shape))])
    d.node(x, outputs=2, axis=axis, k=k, K=[k], largest=d.pick("largest", (1, 0)))


def _biased(d: Draw) -> None:
    x, shape = _data(d, 1)
    d.node(x, (d.tensor if d.op == "BiasGelu" else d.optional)("bias", shape[-1:]))


def _diffusion_bias(d: Draw) -> None:
    x = d.tensor("x", shape := [*d.shape(2, 2), d.pick("channels", (4, 2, 320))])
    d.node(x, d.tensor("bias", shape[-1:]), d.tensor("skip", shape) if d.op == "BiasAdd" else "")


FAMILIES: dict[str, Family] = {
    "Abs Acos Acosh Asin Asinh Atan Atanh BitwiseNot Ceil Cos Cosh Dropout Erf Exp Floor Identity Log Neg Not": _unary,
    "Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Softsign Sqrt Tan Tanh NonZero Shape Size ms.Gelu": _unary,
    "Affine Celu Elu HardSigmoid LeakyRelu ParametricSoftplus ScaledTanh Selu Shrink ThresholdedRelu": _unary,
    "ms.QuickGelu": _unary,
    "IsInf IsNaN": _not_finite,
    "Add And BitShift BitwiseAnd BitwiseOr BitwiseXor Div Equal Greater GreaterOrEqual Less LessOrEqual": _binary,
    "Mod Mul Or PRelu Pow Sub Xor": _binary,
    "Max Mean Min Sum": _variadic,
    "Where": _where,
    "Cast CastLike": _cast,
    "Clip": _clip,
    "ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum": _reduce,
    "ReduceSumSquare": _reduce,
    "ArgMax ArgMin": _arg,
    "CumSum Hardmax LogSoftmax LpNormalization Softmax": _along_axis,
    "TopK": _top_k,
    "ms.BiasGelu ms.FastGelu": _biased,
    "ms.BiasAdd ms.BiasSplitGelu": _diffusion_bias,
}
