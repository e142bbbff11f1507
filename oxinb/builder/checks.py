"""Mistakes that ONNX's inference lets through, at some opsets or all. Sizes that are not numbers always pass."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from onnx import numpy_helper

from oxinb.builder.value import Value
from oxinb.errors import OxinbError
from oxinb.graph.values import Dimension

Dims = tuple[Dimension, ...]
Options = Mapping[str, Any]


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise OxinbError(otherwise)


def differ(a: Dimension, b: Dimension) -> bool:
    return isinstance(a, int) and isinstance(b, int) and a != b


def check(op: str, operands: Sequence[Value | None], options: Options) -> None:
    values = [each for each in operands if each is not None]
    shapes = [each.shape for each in values if each.shape is not None]
    if not values or len(shapes) < len(values):
        return
    if op in _ON_AXES or op.startswith("Reduce"):
        axes = options.get("axes", [options["axis"]] if "axis" in options else [])
        _axes(axes, len(shapes[0]) + (len(axes) if op == "Unsqueeze" else 0))
    if op in _RULES:
        _RULES[op](shapes, options)
    if op in ("Gather", "ScatterElements") and values[1]._stored is not None:
        size, indices = shapes[0][options.get("axis", 0)], numpy_helper.to_array(values[1]._stored)
        if isinstance(size, int) and (outside := indices[(indices < -size) | (indices >= size)]).size:
            raise OxinbError(f"Index {outside[0]} is out of range for an axis of size {size}.")


def _axes(axes: Sequence[int], rank: int) -> None:
    for axis in axes:
        require(-rank <= axis < rank, f"Axis {axis} is out of range for rank {rank}.")
    require(len({axis % rank for axis in axes}) == len(axes), f"The axes {list(axes)} name one axis twice.")


def _broadcast(shapes: Sequence[Dims], _: Options) -> None:
    for a, b in zip(reversed(shapes[0]), reversed(shapes[1]), strict=False):
        require(
            not differ(a, b) or 1 in (a, b), f"Sizes {a} and {b} do not broadcast: they must be equal, or one be 1."
        )


def _stretches(shape: Dims, target: Dims, what: str) -> None:
    fits = all(a == 1 or not differ(a, b) for a, b in zip(reversed(shape), reversed(target), strict=False))
    require(fits and len(shape) <= len(target), f"{what} must broadcast to {list(target)}.")


def _inner(a: Dimension, b: Dimension) -> None:
    require(not differ(a, b), f"The inner sizes, {a} and {b}, must be equal.")


def _matmul(shapes: Sequence[Dims], options: Options) -> None:
    a, b = shapes
    require(a and b, "Neither may be a scalar. Use mul for that.")
    _inner(a[-1], b[-2:][0])
    _broadcast([a[:-2], b[:-2]], options)


def _gemm(shapes: Sequence[Dims], options: Options) -> None:
    a, b, *rest = shapes
    require(len(a) == len(b) == 2, "Both must be matrices. Use matmul for other ranks.")
    a, b = a[:: -1 if options.get("transA") else 1], b[:: -1 if options.get("transB") else 1]
    _inner(a[1], b[0])
    for c in rest:
        _stretches(c, (a[0], b[1]), "c")


def _images(shapes: Sequence[Dims], _: Options) -> None:
    require(len(shapes[0]) >= 3, "The input needs a batch axis, a channel axis and at least one more.")


def _window(shapes: Sequence[Dims], options: Options) -> None:
    _images(shapes, options)
    sizes = shapes[0][2:]
    rank = len(sizes)
    lists = {}
    for name, length, least in (("kernel_shape", 1, 1), ("strides", 1, 1), ("dilations", 1, 1), ("pads", 2, 0)):
        lists[name] = given = options.get(name, [least] * length * rank)
        fine = len(given) == length * rank and all(each >= least for each in given if isinstance(each, int))
        require(fine, f"Expected {length * rank} numbers of at least {least} for {name}, not {list(given)}.")
    for axis, (size, kernel) in enumerate(zip(sizes, lists["kernel_shape"], strict=True)):
        if isinstance(size, int) and isinstance(kernel, int) and "auto_pad" not in options:
            span, padded = (kernel - 1) * lists["dilations"][axis] + 1, size + sum(lists["pads"][axis::rank])
            require(span <= padded, f"The kernel spans {span} on axis {axis + 2}, which has {padded} with its padding.")


def _pool(shapes: Sequence[Dims], options: Options) -> None:
    _window(shapes, options)
    kernel, pads = options["kernel_shape"], options.get("pads", [])
    require(all(pad < size for pad, size in zip(pads, kernel * 2, strict=False)), "Pads must be less than the kernel.")


def _conv(shapes: Sequence[Dims], options: Options) -> None:
    x, weight, *bias = shapes
    require(len(x) == len(weight), "The input and the weight must have the same rank.")
    kernel = options.get("kernel_shape", weight[2:])
    _window(shapes, {**options, "kernel_shape": kernel})
    require(not any(map(differ, kernel, weight[2:])), f"kernel_shape is {list(kernel)}, unlike the weight's.")
    filters, group = weight[0], options.get("group", 1)
    divides = group > 0 and not (isinstance(filters, int) and filters % group)
    require(divides, f"group is {group}, but must be positive and divide the {filters} filters.")
    wanted = weight[1] * group if isinstance(weight[1], int) else None
    require(not differ(x[1], wanted), f"The input has {x[1]} channels; the weight, with group={group}, takes {wanted}.")
    _one_each(bias, filters, "The bias")


def _one_each(shapes: Sequence[Dims], channels: Dimension, what: str) -> None:
    fine = all(len(each) == 1 and not differ(each[0], channels) for each in shapes)
    require(fine, f"{what} must have shape [{channels}], a number for each channel.")


def _batch_normalization(shapes: Sequence[Dims], _: Options) -> None:
    require(len(shapes[0]) >= 2, "The input needs a batch axis and a channel axis.")
    _one_each(shapes[1:], shapes[0][1], "Scale, bias, mean and variance")


def _layer_normalization(shapes: Sequence[Dims], _: Options) -> None:
    for each in shapes[1:]:
        _stretches(each, shapes[0], "Scale and bias")


def _split(shapes: Sequence[Dims], options: Options) -> None:
    size, parts = shapes[0][options.get("axis", 0)], options.get("split")
    if parts is not None:
        fine = parts and min(parts) >= 0 and not differ(sum(parts), size)
        require(fine, f"The sizes {parts} must add up to {size}, and none be negative.")


def _concat(shapes: Sequence[Dims], options: Options) -> None:
    axis = options["axis"] % len(shapes[0])
    for each in shapes[1:]:
        unequal = {at for at, pair in enumerate(zip(shapes[0], each, strict=False)) if differ(*pair)}
        require(len(each) == len(shapes[0]) and unequal <= {axis}, f"The shapes may differ only on axis {axis}.")


def _transpose(shapes: Sequence[Dims], options: Options) -> None:
    axes = list(range(len(shapes[0])))
    require(sorted(perm := options.get("perm", axes)) == axes, f"perm must hold each of {axes} once, not {perm}.")


def _scatter(shapes: Sequence[Dims], options: Options) -> None:
    data, indices, updates = shapes
    require(len(data) == len(indices) == len(updates), "Data, indices and updates must have the same rank.")
    require(not any(map(differ, indices, updates)), "Indices and updates must have the same shape.")
    for axis, (size, used) in enumerate(zip(data, indices, strict=True)):
        if axis != options.get("axis", 0) % len(data) and isinstance(size, int) and isinstance(used, int):
            require(used <= size, f"The indices are larger than the data on axis {axis}.")


_ON_AXES = {"Concat", "Gather", "LayerNormalization", "ScatterElements", "Softmax", "Split", "Squeeze", "Unsqueeze"}
_RULES: dict[str, Callable[[Sequence[Dims], Options], None]] = {
    **dict.fromkeys(["Add", "Sub", "Mul", "Div", "Pow", "Equal", "Greater", "Less"], _broadcast),
    "AveragePool": _pool,
    "BatchNormalization": _batch_normalization,
    "Concat": _concat,
    "Conv": _conv,
    "Gemm": _gemm,
    "GlobalAveragePool": _images,
    "LayerNormalization": _layer_normalization,
    "MatMul": _matmul,
    "MaxPool": _pool,
    "ScatterElements": _scatter,
    "Split": _split,
    "Transpose": _transpose,
}
