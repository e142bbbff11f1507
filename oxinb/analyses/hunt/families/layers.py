"""Products, convolutions, pooling, sampling, normalisation and recurrent layers."""

import math
from typing import Any

import numpy as np

from oxinb.analyses.hunt.draw import Draw, Family

_EQUATIONS = (
    *("ij,jk->ik", "bij,bjk->bik", "ij->ji", "ij->i", "ij,ij->ij", "i,i->", "i,j->ij", "ij,j->i", "ii->i", "ij,jk"),
    *("bhid,bhjd->bhij", "bihd,bjhd->bhij", "ij,kj->ik", "ijk->kji", "abcde,abcef->abcdf", "ijk,kl->lij"),
)
_SCALES = (2, 1, 1.5, 0.5, 3, 0.7, 0.2, 0.15)  # the last two shrink most sides to 1
_COORDINATES = ("half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric")


def product_shapes(d: Draw) -> tuple[list[int], list[int]]:
    shape, columns = d.shape(1, 6), d.pick("columns", (4, 1))
    batch = d.pick("batch axes of b", ("none", "vector", "same", "some", "more"))
    own = {
        "same": shape[:-2],
        "some": d.broadcast(shape[:-2], "b") if batch == "some" else [],
        "more": [2, *shape[:-2]],
    }
    return shape, shape[-1:] if batch == "vector" else [*own.get(batch, []), shape[-1], columns]


def _matmul(d: Draw) -> None:
    shapes, named = list(product_shapes(d)), dict[str, Any]()
    for at, side in enumerate("AB" if "Fused" in d.op else ""):
        if len(shapes[at]) > 1 and d.maybe(f"trans{side}"):
            named[f"trans{side}"], shapes[at] = 1, [*shapes[at][:-2], *shapes[at][:-3:-1]]
        if len(shapes[at]) > 2 and d.rarely(f"transBatch{side}"):
            named[f"transBatch{side}"], shapes[at] = 1, [shapes[at][-2], *shapes[at][:-2], shapes[at][-1]]
        named |= d.options(alpha=0.5)
    if "Activation" in d.op:
        named["activation"] = d.pick("activation", ("Relu", "Sigmoid", "Tanh", "Softmax"))
        named["activation_axis"] = -1 if named["activation"] == "Softmax" else None
    d.node(*map(d.tensor, "xb", shapes), **named)


def _gemm(d: Draw) -> None:
    (rows, inner), columns = d.shape(2, 2), d.pick("columns", (4, 1))
    a, b = d.pick("transA", (0, 1)), d.pick("transB", (0, 1))
    x, w = d.tensor("x", [rows, inner][:: 1 - 2 * a]), d.tensor("b", [inner, columns][:: 1 - 2 * b])
    factors = {name: d.pick(name, (1.0, 0.5, 0.0)) for name in ("alpha", "beta")}
    d.node(x, w, d.optional("c", d.broadcast([rows, columns], "c")), transA=a, transB=b, **factors)


def _einsum(d: Draw) -> None:
    equation = d.pick("equation", _EQUATIONS)
    terms = equation.partition("->")[0].split(",")
    sizes = {letter: d.pick(f"size of {letter}", (3, 2, 1, 4)) for letter in "".join(terms)}
    shapes = [[sizes[letter] for letter in term] for term in terms]
    if len(terms) > 1 and d.rarely("b broadcasts"):
        shapes[1][0] = 1
    d.node(*map(d.tensor, "xb", shapes), equation=equation)


def image(d: Draw) -> list[int]:
    """Batch, channels, and the sides."""
    axes = d.pick("spatial axes", (2, 1, 2, 2, 3))
    batch = d.pick("batch", (1, 2) * 7 + (0,))
    return [batch, d.pick("channels", (2, 1, 4)), *(d.pick(f"side {at}", (6, 5, 7, 3, 1)) for at in range(axes))]


def window(d: Draw, axes: int) -> dict[str, Any]:
    kernel = [d.pick(f"kernel {at}", (3, 2, 1)) for at in range(axes)]
    auto = d.pick("auto_pad", (None, None, None, "SAME_UPPER", "SAME_LOWER", "VALID"))
    pads = (
        None if auto else [min(each, size - 1) for each in d.pick("pads", ((0, 0), (1, 1), (0, 1))) for size in kernel]
    )
    steps = {
        name: [d.pick(name, options)] * axes for name, options in (("strides", (1, 2, 3)), ("dilations", (1, 1, 2)))
    }
    return {"kernel_shape": kernel, "auto_pad": auto, "pads": pads, **steps}


def _conv(d: Draw) -> None:
    shape, group = image(d), d.pick("group", (1, 2))
    named, channels, shape[1] = window(d, len(shape) - 2), shape[1], shape[1] * group
    filters = d.pick("filters", (3, 1))
    sizes = [filters * group, channels] if d.op == "Conv" else [shape[1], filters]
    x, w = d.tensor("x", shape), d.tensor("w", [*sizes, *named["kernel_shape"]], -1, 1)
    if d.op != "Conv" and d.maybe("output_padding"):
        named["output_padding"] = [each - 1 for each in named["strides"]]
    pads = [d.setting("padding", named.pop("pads") or [0] * 2 * len(shape[2:]))] if "DynamicPads" in d.op else []
    d.node(x, w, *pads, d.optional("bias", [filters * group]), group=group, **named)


def _pool(d: Draw) -> None:
    x = d.tensor("x", shape := image(d))
    named = {} if "Global" in d.op else window(d, len(shape) - 2) | {"ceil_mode": d.pick("ceil_mode", (0, 0, 1))}
    named["p"] = d.pick("p", (2, 1, 3)) if "Lp" in d.op else None
    named["count_include_pad"] = d.pick("count_include_pad", (0, 1)) if d.op == "AveragePool" else None
    d.node(x, outputs=1 + (d.op == "MaxPool" and d.opset > 7 and d.maybe("with indices")), **named)


def _unpool(d: Draw) -> None:
    x = d.tensor("x", shape := image(d))
    indices = d.operand("indices", (np.arange(math.prod(shape)) * 2 ** len(shape[2:]) + 1).reshape(shape))
    d.node(x, indices, kernel_shape=[2] * len(shape[2:]), strides=[2] * len(shape[2:]))


def _resize(d: Draw) -> None:
    x, mode = d.tensor("x", shape := image(d), 0, 9), d.pick("mode", ("nearest", "linear"))
    scales = np.array([1, 1, *(d.pick(f"scale {at}", _SCALES) for at in range(len(shape) - 2))], "f")
    if d.opset < 11:
        d.node(x, scales=scales, mode=mode)
        return
    named: dict[str, Any] = {"mode": mode, "antialias": d.pick("antialias", (None, None, None, 1))}
    named["coordinate_transformation_mode"] = d.pick("coordinates", _COORDINATES[: 4 + (d.opset > 18)])
    named["nearest_mode"] = d.pick("nearest_mode", ("round_prefer_floor", "floor", "ceil", "round_prefer_ceil"))
    first = 2 if d.opset > 17 and d.maybe("with axes") else 0
    named |= {"axes": list(range(2, len(shape))) if first else None, "roi": None if d.opset > 11 else scales[:0]}
    if d.maybe("by sizes"):
        d.node(
            x, scales=None if d.opset > 11 else scales[:0], sizes=np.ceil(scales * shape).astype("i8")[first:], **named
        )
    else:
        d.node(x, scales=scales[first:], **named)


def _sample(d: Draw) -> None:
    x = d.tensor("x", [batch := d.pick("batch", (1, 2)), d.pick("channels", (2, 1)), 7, d.pick("width", (8, 1))])
    if d.op == "GridSample":
        named = {"mode": ("bilinear", "nearest", "bicubic"), "padding_mode": ("zeros", "border", "reflection")}
        grid = d.tensor("grid", [batch, d.pick("rows", (3, 1)), d.pick("columns", (4, 1)), 2], -1.3, 1.3)
        d.node(x, grid, align_corners=d.pick("align_corners", (0, 1)), **{k: d.pick(k, v) for k, v in named.items()})
        return
    boxes = np.sort(d.random("boxes").uniform(0, 7, (d.pick("boxes", (2, 1, 2, 0)), 2, 2)), 1).reshape(-1, 4)
    scale = d.pick("spatial_scale", (1.0, 0.5))
    if d.op == "MaxRoiPool":
        rois = d.operand("rois", np.pad(boxes, ((0, 0), (1, 0))).astype(d.type()))
        d.node(x, rois, pooled_shape=d.pick("pooled_shape", ([2, 3], [1, 1])), spatial_scale=scale)
    else:
        own = {"mode": ("avg", "max"), "sampling_ratio": (2, 0), "output_height": (2, 1), "output_width": (3, 1)}
        inputs = d.operand("rois", boxes.astype(d.type())), d.operand("batches", np.zeros(len(boxes), np.int64))
        d.node(x, *inputs, spatial_scale=scale, **{name: d.pick(name, each) for name, each in own.items()})


def _scaler(d: Draw) -> None:
    channels = d.pick("channels", (3, 1, 2))
    d.node(d.tensor("x", [1, channels, 5, 6]), scale=d.pick("scale", (1.0, 0.5)), bias=[1.0, 2.0, 3.0][:channels])


def _columns(d: Draw) -> None:
    axes, stride = d.pick("spatial axes", (2, 1, 3)), d.pick("strides", (1, 2))
    x = d.tensor("x", [d.pick("batch", (1, 2)), 2 * 2**axes, (3 // stride + 1) ** axes])
    d.node(x, image_shape=[5] * axes, block_shape=[2] * axes, strides=[stride] * axes)


def _by_channel(d: Draw) -> None:
    x = d.tensor("x", shape := d.shape(*(4, 4) if d.op == "LRN" else (2, 6)))
    if d.op in ("LRN", "MeanVarianceNormalization"):
        d.node(
            x, size=d.pick("size", (3, 1, 5)), alpha=0.1, axes=sorted(np.mod(d.axes(len(shape)), len(shape)).tolist())
        )
    else:
        names = ("scale", "bias", "mean", "variance")[: 4 if "Batch" in d.op else 2]
        d.node(x, *(d.tensor(name, shape[1:2], 0.5, 2) for name in names), epsilon=d.pick("epsilon", (None, 0.1)))


def _layer_norm(d: Draw) -> None:
    x = d.tensor("x", shape := d.shape(1))
    own = shape[(axis := d.pick("axis", (-1, -1, *range(len(shape))))) :]
    d.node(x, d.tensor("scale", own), d.optional("bias", own) if d.op == "LayerNormalization" else "", axis=axis)


def _skip_norm(d: Draw) -> None:
    x = d.tensor("x", shape := d.shape(2, 3))
    skip = d.tensor("skip", d.pick("shape of skip", (shape, shape, shape[-2:], [1, *shape[-2:]])))
    further = [d.optional(name, shape[-1:]) for name in ("beta", "bias")[("Simplified" in d.op) :]]
    named = {"outputs": d.pick("outputs", ([0], [0, 3])), "epsilon": d.pick("epsilon", (1e-5, None, 0.1))}
    d.node(x, skip, d.tensor("gamma", shape[-1:]), *further, **named)


def _group_norm(d: Draw) -> None:
    groups, is_last = d.pick("groups", (2, 1, 4)), d.pick("channels_last", (1, 0))
    channels, sides = groups * d.pick("channels of a group", (2, 1)), [d.pick(name, (3, 1, 4)) for name in "hw"]
    x = d.tensor("x", [d.pick("batch", (1, 2)), *([*sides, channels] if is_last else [channels, *sides])])
    kind = d.type(1, "type of the weights")
    named = {"groups": groups, "channels_last": is_last, "activation": d.pick("activation", (0, 1))}
    d.node(
        x, *(d.tensor(name, [channels], dtype=kind) for name in ("gamma", "beta")), **named, **d.options(epsilon=0.1)
    )


def _channels_last(d: Draw) -> None:
    (batch, channels, *sides), group, filters = image(d), d.pick("group", (1, 2)), d.pick("filters", (3, 1))
    x, named = d.tensor("x", [batch, *sides, channels * group]), window(d, len(sides))
    w = d.tensor("w", [filters * group, *named["kernel_shape"], channels], -1, 1)
    d.node(x, w, d.optional("bias", [filters * group]), group=group, **named)


def _recurrent(d: Draw) -> None:
    (steps, batch, width), hidden = d.shape(3, 3), d.pick("hidden_size", (4, 1))
    direction = d.pick("direction", ("forward", "reverse", "bidirectional"))
    ways, gates = 1 + (direction == "bidirectional"), {"RNN": 1, "GRU": 3, "LSTM": 4}[d.op] * hidden
    inputs = [d.tensor("x", [steps, batch, width]), d.tensor("w", [ways, gates, width], -1, 1)]
    inputs += d.tensor("r", [ways, gates, hidden], -1, 1), d.optional("bias", [ways, 2 * gates], -1, 1)
    inputs += d.optional("lengths", [batch], 0, steps, "int32"), d.optional("h", [ways, batch, hidden], -1, 1)
    if d.op == "LSTM":
        inputs += d.optional("c", [ways, batch, hidden]), d.optional("peepholes", [ways, 3 * hidden], -1, 1)
    flag = {"GRU": "linear_before_reset", "LSTM": "input_forget"}.get(d.op, "")
    named: dict[str, Any] = {flag: d.pick(flag, (0, 1))} if flag else {}
    named |= {"hidden_size": hidden, "direction": direction, "clip": d.pick("clip", (None, None, 0.5))}
    d.node(*inputs, outputs=d.pick("outputs", (1, 2, 3)[: 2 + (d.op == "LSTM")]), **named)


def _fourier(d: Draw) -> None:
    length, parts = d.pick("length", (8, 6, 7, 16)), d.pick("parts", (1, 2))
    x, onesided = d.tensor("x", [d.pick("batch", (1, 2)), length, parts]), d.pick("onesided", (0, 1)) * (parts == 1)
    if d.op == "DFT":
        inverse = 0 if onesided else d.pick("inverse", (0, 1))
        d.node(
            x, dft_length=d.pick("value of dft_length", (None, 4, 20, 1)), axis=1, onesided=onesided, inverse=inverse
        )
    else:
        frame = d.pick("frame", (4, 5, length))
        d.node(
            x,
            d.setting("step", d.pick("hop", (2, 1))),
            d.optional("window", [frame], 0, 1),
            frame_length=frame,
            onesided=onesided,
        )


FAMILIES: dict[str, Family] = {
    "MatMul ms.FusedMatMul ms.FusedMatMulActivation": _matmul,
    "Gemm": _gemm,
    "Einsum": _einsum,
    "Conv ConvTranspose ms.ConvTransposeWithDynamicPads": _conv,
    "AveragePool GlobalAveragePool GlobalLpPool GlobalMaxPool LpPool MaxPool": _pool,
    "MaxUnpool": _unpool,
    "Resize Upsample": _resize,
    "GridSample MaxRoiPool RoiAlign": _sample,
    "Col2Im": _columns,
    "Crop": lambda d: d.node(d.tensor("x", [1, 2, 5, 6]), border=d.pick("border", ([1, 1, 1, 1], [0, 1, 2, 0]))),
    "ImageScaler": _scaler,
    "BatchNormalization InstanceNormalization LRN MeanVarianceNormalization": _by_channel,
    "LayerNormalization SimplifiedLayerNormalization": _layer_norm,
    "ms.SkipLayerNormalization ms.SkipSimplifiedLayerNormalization": _skip_norm,
    "ms.GroupNorm": _group_norm,
    "ms.NhwcConv": _channels_last,
    "GRU LSTM RNN": _recurrent,
    "DFT STFT": _fourier,
}
