"""ONNX's operators by PyTorch's own functions. Each takes the node's inputs in order, and its attributes by name.

A form that PyTorch does not have raises. None of this shares code with the third opinion.
"""

import math
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np
import torch  # type: ignore[import-not-found, unused-ignore]

from oxinb.graph.site import Site
from oxinb.graph.values import Array

F = torch.nn.functional
VERSION = str(torch.__version__)
_Op = Callable[..., Any]


def results(site: Site, inputs: list[Array | None]) -> list[Array]:
    """In float64. Empty where PyTorch has no such form."""
    widened = (each.astype("f8") if each is not None and each.dtype.kind == "f" else each for each in inputs)
    tensors = [None if each is None else torch.from_numpy(np.array(each)) for each in widened]
    versioned = {"opset": site.opset} if site.key in _BY_OPSET else {}
    try:
        found = OPERATORS[site.key](*tensors, **site.attributes, **versioned)
    except (IndexError, KeyError, RuntimeError, TypeError, ValueError):
        return []
    return [each.detach().numpy() for each in (found if isinstance(found, list | tuple) else [found])]


def _only(is_supported: object) -> None:
    if not is_supported:
        raise NotImplementedError


def _list(value: Any) -> Any:
    return value.tolist() if isinstance(value, torch.Tensor) else value


def _reduction(function: _Op) -> _Op:
    def reduced(x: Any, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Any:
        if not _list(axes) and (noop_with_empty_axes or not x.ndim):
            return function(x[None], [0], keepdim=False)
        return function(x, _list(axes) or list(range(x.ndim)), keepdim=bool(keepdims))

    return reduced


def _product(x: Any, axes: list[int], keepdim: bool) -> Any:
    for axis in sorted((each % x.ndim for each in axes), reverse=True):
        x = x.prod(axis, keepdim=keepdim)
    return x


def _arg(function: _Op, x: Any, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Any:
    found = function(x.flip(axis) if select_last_index else x, axis, bool(keepdims))
    return x.shape[axis] - 1 - found if select_last_index else found


def _softmax(function: _Op, x: Any, axis: int, opset: int) -> Any:
    return function(x, axis) if opset >= 13 else function(x.flatten(axis), -1).reshape(x.shape)


def _cumsum(x: Any, axis: Any, exclusive: int = 0, reverse: int = 0) -> Any:
    flips = [int(axis)] * reverse
    return x.flip(flips).cumsum(int(axis)).flip(flips) - x * exclusive


def _pairs(pads: list[int]) -> list[int]:
    """From ONNX's starts and then ends, to PyTorch's start and end of each axis from the last."""
    rank = len(pads) // 2
    return [pads[axis + end] for axis in reversed(range(rank)) for end in (0, rank)]


def _pad(x: Any, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant") -> Any:
    pads, axes = _list(pads), range(x.ndim) if axes is None else _list(axes)
    for at, axis in enumerate(axes):
        moved, own = x.movedim(axis, -1), pads[at :: len(pads) // 2]
        name = {"edge": "replicate", "wrap": "circular"}.get(mode, mode)
        rows = F.pad(
            moved.reshape(-1, 1, moved.shape[-1]).double(), own, name, _list(value) if mode == "constant" else None
        )
        x = rows.reshape(*moved.shape[:-1], -1).movedim(-1, axis)
    return x


def _slice(x: Any, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Any:
    for at, axis in enumerate(_list(axes) or range(len(starts))):
        x = torch.ops.aten.slice(x, axis, int(starts[at]), int(ends[at]), 1 if steps is None else int(steps[at]))
    return x


def _window(x: Any, kernel_shape: list[int], strides: Any, dilations: Any = None, **given: Any) -> tuple[Any, Any, Any]:
    """The pads, strides and dilations. PyTorch has no SAME with strides, so the padding is worked out as in Keras."""
    rank, auto = len(kernel_shape), given.get("auto_pad", "")
    dilations, pads = dilations or [1] * rank, given.get("pads") or [0] * 2 * rank
    if auto.startswith("SAME"):
        totals = [
            max((math.ceil(side / stride) - 1) * stride + (kernel - 1) * dilation + 1 - side, 0)
            for side, kernel, stride, dilation in zip(x.shape[2:], kernel_shape, strides, dilations, strict=True)
        ]
        small, large = [each // 2 for each in totals], [each - each // 2 for each in totals]
        pads = small + large if auto == "SAME_UPPER" else large + small
    return pads, strides, dilations


def _conv(x: Any, w: Any, bias: Any = None, group: int = 1, **given: Any) -> Any:
    pads, strides, dilations = _window(x, **given)
    return getattr(F, f"conv{x.ndim - 2}d")(F.pad(x, _pairs(pads)), w, bias, strides, 0, dilations, group)


def _conv_transpose(x: Any, w: Any, bias: Any = None, group: int = 1, output_padding: Any = 0, **given: Any) -> Any:
    _only("SAME" not in given.get("auto_pad", ""))
    pads, strides, dilations = _window(x, **given)
    whole = getattr(F, f"conv_transpose{x.ndim - 2}d")(x, w, bias, strides, 0, output_padding, group, dilations)
    return F.pad(whole, [-each for each in _pairs(pads)])


def _pool(kind: str, x: Any, ceil_mode: int = 0, count_include_pad: int = 0, p: int = 2, **given: Any) -> Any:
    (pads, strides, dilations), rank, kernel = _window(x, **given), x.ndim - 2, given["kernel_shape"]
    own = {"kernel_size": kernel, "stride": strides, "padding": pads[:rank], "ceil_mode": bool(ceil_mode)}
    if is_uneven := pads[:rank] != pads[rank:]:
        _only(not ceil_mode and (kind != "average" or count_include_pad))
        x, own["padding"] = F.pad(x.double(), _pairs(pads), value=-math.inf if kind == "max" else 0), 0
    if kind == "max":
        y, at = getattr(F, f"max_pool{rank}d")(x.double(), dilation=dilations, return_indices=True, **own)
        planes = torch.arange(x.shape[0] * x.shape[1]).reshape(*x.shape[:2], *[1] * rank)
        return y if is_uneven else [y, at + planes * math.prod(x.shape[2:])]
    _only(max(dilations) == 1)
    if kind == "average":
        return getattr(F, f"avg_pool{rank}d")(x, count_include_pad=bool(count_include_pad), **own)
    _only(rank > 1)  # its own lp_pool scales up a window that overhangs
    return getattr(F, f"avg_pool{rank}d")(x.abs() ** p, divisor_override=1, **own) ** (1 / p)


def _unpool(x: Any, at: Any, kernel_shape: list[int], strides: list[int]) -> Any:
    plane = math.prod(x.shape[2:]) * math.prod(strides)
    return getattr(F, f"max_unpool{x.ndim - 2}d")(x, at % plane, kernel_shape, strides)


def _resize(x: Any, roi: Any, scales: Any = None, sizes: Any = None, *, mode: str, **given: Any) -> Any:
    _only(x.is_floating_point() and not given.get("antialias"))  # its filter leaves out what lies past the edge
    rank, coordinates = x.ndim - 2, given["coordinate_transformation_mode"]
    target = {"scale_factor": _list(scales)[-rank:]} if sizes is None else {"size": _list(sizes)[-rank:]}
    if mode == "nearest":
        forms = {("asymmetric", "floor"): "nearest", ("half_pixel", "round_prefer_ceil"): "nearest-exact"}
        return F.interpolate(x, **target, mode=forms[coordinates, given["nearest_mode"]])
    corners = {"half_pixel": False, "pytorch_half_pixel": False, "align_corners": True}[coordinates]
    y = F.interpolate(x, **target, mode=("linear", "bilinear", "trilinear")[rank - 1], align_corners=corners)
    # It copies an axis that keeps its length, and samples a single pixel at the middle, whatever the mode's name.
    scaled = target.get("scale_factor", [1] * rank)
    _only(all(scale == 1 or old != new for scale, old, new in zip(scaled, x.shape[2:], y.shape[2:], strict=True)))
    _only(coordinates != "pytorch_half_pixel" or 1 not in y.shape[2:])
    return y


def _roi_align(x: Any, rois: Any, batches: Any, *, mode: str, sampling_ratio: int, opset: int, **given: Any) -> Any:
    """By grid_sample, for boxes that end within a pixel of the image."""
    found = []
    for box, batch in zip(rois * given["spatial_scale"] - 0.5 * (opset >= 16), batches, strict=True):
        lines, counts = [], []
        for at, bins in enumerate((given["output_width"], given["output_height"])):
            length, side = max(float(box[at + 2] - box[at]), opset < 16), x.shape[3 - at]
            counts.append(sampling_ratio or math.ceil(length / bins))
            line = box[at] + (torch.arange(bins * counts[-1]).double() + 0.5) * length / (bins * counts[-1])
            _only(line.max() <= side)
            lines.append((2 * line + 1) / side - 1)
        grid = torch.stack(torch.meshgrid(*lines, indexing="xy"), -1)[None]
        samples = F.grid_sample(x[batch][None], grid, padding_mode="border", align_corners=False)
        found.append((F.max_pool2d if mode == "max" else F.avg_pool2d)(samples, counts[::-1]))
    return torch.cat(found)


def _columns(x: Any, image: Any, block: Any, strides: list[int]) -> Any:
    """As a transposed convolution whose kernels each hold a single 1, since fold has only two axes."""
    image, block, size = _list(image), _list(block), int(block.prod())
    counts = [(side - own) // stride + 1 for side, own, stride in zip(image, block, strides, strict=True)]
    kernels = torch.eye(size).double().reshape(size, 1, *block)
    y = getattr(F, f"conv_transpose{len(image)}d")(x.reshape(-1, size, *counts), kernels, stride=strides)
    y = F.pad(y, _pairs([0] * len(image) + [side - own for side, own in zip(image, y.shape[2:], strict=True)]))
    return y.reshape(len(x), -1, *image)


def _recurrent(op: str, x: Any, w: Any, r: Any, *rest: Any, hidden_size: int, direction: str, **given: Any) -> Any:
    bias, lengths, h, c, peepholes = (*rest, *[None] * 5)[:5]
    _only(lengths is None and peepholes is None and not given.get("clip") and not given.get("input_forget"))
    _only(given.get("linear_before_reset", 1))
    layer = getattr(torch.nn, op)(x.shape[2], hidden_size, bidirectional=len(w) == 2).double()
    order = {"RNN": [0], "GRU": [1, 0, 2], "LSTM": [0, 2, 3, 1]}[op]
    biases = (torch.zeros(len(w), 2 * w.shape[1]) if bias is None else bias).chunk(2, 1)
    for own, values in zip(
        layer.parameters(), (each[way] for way in range(len(w)) for each in (w, r, *biases)), strict=True
    ):
        own.data.copy_(values.unflatten(0, (-1, hidden_size))[order].flatten(0, 1))
    h, c = (torch.zeros(len(w), x.shape[1], hidden_size).double() if each is None else each for each in (h, c))
    flips = [0] * (direction == "reverse")
    y, state = layer(x.flip(flips), (h, c) if op == "LSTM" else h)
    return [y.flip(flips).unflatten(2, (len(w), -1)).transpose(1, 2), *(state if op == "LSTM" else [state])]


def _complex(x: Any) -> Any:
    return x[..., 0] if x.shape[-1] == 1 else torch.view_as_complex(x)


def _dft(x: Any, length: Any = None, axis: Any = 1, *, onesided: int, inverse: int) -> Any:
    function = {(0, 0): torch.fft.fft, (1, 0): torch.fft.rfft, (0, 1): torch.fft.ifft}[onesided, inverse]
    return torch.view_as_real(function(_complex(x), _list(length), int(axis)).resolve_conj())


def _stft(x: Any, step: Any, window: Any, length: Any, onesided: int) -> Any:
    window = torch.ones(int(length)).double() if window is None else window
    own = {"window": window, "center": False, "onesided": bool(onesided), "return_complex": True}
    return torch.view_as_real(torch.stft(_complex(x), int(length), int(step), **own).transpose(1, 2))


def _real(x: Any, zero: Any, scale: Any = 1, shape: Any = (-1,)) -> Any:
    """Of quantised values. A scale or a zero point for each index of an axis takes this shape."""
    zero, scale = (torch.as_tensor(each).double() for each in (0 if zero is None else zero, scale))
    zero, scale = (each.reshape(shape) if each.ndim else each for each in (zero, scale))
    return (x.double() - zero) * scale


def _quantised(y: Any, scale: Any, zero: Any) -> Any:
    limits = torch.iinfo(zero.dtype)
    return ((y / scale).round() + zero).clamp(limits.min, limits.max)


def _along(x: Any, values: Any, axis: int = 1, block_size: int = 0) -> Any:
    if block_size:
        return values.repeat_interleave(block_size, axis).narrow(axis, 0, x.shape[axis])
    return values.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim)) if values.ndim else values


def _quantise(x: Any, scale: Any, zero: Any = None, **given: int) -> Any:
    zero = torch.zeros_like(scale, dtype=torch.uint8) if zero is None else zero
    return _quantised(x, _along(x, scale, **given), _along(x, zero, **given))


def _dequantise(x: Any, scale: Any, zero: Any = None, **given: int) -> Any:
    return (x.double() - (0 if zero is None else _along(x, zero, **given))) * _along(x, scale, **given)


def _qlinear_conv(
    x: Any, x_scale: Any, x_zero: Any, w: Any, w_scale: Any, w_zero: Any, *rest: Any, **given: Any
) -> Any:
    bias = rest[2] * x_scale * w_scale if rest[2:] else None
    y = _conv(_real(x, x_zero, x_scale), _dequantise(w, w_scale, w_zero, axis=0), bias, **given)
    return _quantised(y, *rest[:2])


def _nbits(
    x: Any, packed: Any, scales: Any, zeros: Any = None, groups: Any = None, bias: Any = None, **given: int
) -> Any:
    bits, columns = given["bits"], given["N"]

    def unpacked(data: Any) -> Any:
        parts = [data.reshape(columns, -1).long() // 2**shift % 2**bits for shift in range(0, 8, bits)]
        return torch.stack(parts, -1).flatten(1)

    _only(groups is None)
    scales = scales.reshape(columns, -1)
    if zeros is None:
        zeros = torch.full_like(scales, 2 ** (bits - 1))
    zeros = zeros.reshape(columns, -1) if zeros.is_floating_point() else unpacked(zeros)
    weights = _dequantise(unpacked(packed), scales, zeros, block_size=given["block_size"])
    return F.linear(x, weights[:, : given["K"]], bias)


def _skip_norm(is_rms: bool, x: Any, skip: Any, gamma: Any, *rest: Any, epsilon: float) -> Any:
    beta, bias = (*[None] * is_rms, *rest, None, None)[:2]
    x = (x + skip + (0 if bias is None else bias)).reshape(x.shape)
    return (
        F.rms_norm(x, x.shape[-1:], gamma, epsilon) if is_rms else F.layer_norm(x, x.shape[-1:], gamma, beta, epsilon)
    )


def _split_heads(x: Any, heads: int) -> Any:
    return x if x.ndim == 4 else x.unflatten(2, (heads, -1)).transpose(1, 2)


def _multi_head(q: Any, k: Any, v: Any, *rest: Any, num_heads: int, unidirectional: int = 0, scale: Any = None) -> Any:
    bias, mask, added, past_k, past_v = (*rest, *[None] * 5)[:5]
    biases = [0] * 3 if bias is None else bias.split([q.shape[2], q.shape[2], len(bias) - 2 * q.shape[2]])
    _only(k.ndim == 3 and len(rest) <= 5)
    q, k, v = (_split_heads(each + own, num_heads) for each, own in zip((q, k, v), biases, strict=True))
    past = 0 if past_k is None else past_k.shape[2]
    k, v = (torch.cat([past_k, k], 2), torch.cat([past_v, v], 2)) if past else (k, v)
    total = torch.zeros(len(q), num_heads, q.shape[2], k.shape[2]).double() + (0 if added is None else added)
    if mask is not None:
        seen = torch.arange(k.shape[2]) < mask[: len(q), None] if mask.ndim == 1 else mask > 0
        total = total - 1e4 * ~seen.reshape(len(q), 1, -1, k.shape[2])  # the default mask_filter_value
    if unidirectional and q.shape[2] > 1:
        total = total.masked_fill(torch.ones(total.shape[2:]).triu(past + 1) > 0, -math.inf)
    return [F.scaled_dot_product_attention(q, k, v, total, scale=scale).transpose(1, 2).flatten(2), k, v]


def _attention(
    x: Any, w: Any, bias: Any = None, mask: Any = None, past: Any = None, added: Any = None, **given: Any
) -> Any:
    _only(past is None and (mask is None or len(mask) == len(x)))
    parts = F.linear(x, w.T, bias).split(given.pop("qkv_hidden_sizes", w.shape[1] // 3), 2)
    return _multi_head(*parts[:3], None, mask, added, **given)[0]


def _rotate(x: Any, at: Any, cos: Any, sin: Any, interleaved: int, width: int) -> Any:
    """As a product of complex numbers."""
    turns, part = torch.complex(cos, sin)[at[:, None], : width // 2], x[..., :width]
    pairs = part.unflatten(3, (-1, 2)) if interleaved else torch.stack(part.chunk(2, 3), 4)
    turned = torch.view_as_real(torch.view_as_complex(pairs.contiguous()) * turns)
    return torch.cat([(turned if interleaved else turned.transpose(3, 4)).flatten(3), x[..., width:]], 3)


def _rotary(x: Any, at: Any, cos: Any, sin: Any, *, num_heads: int, interleaved: int, **given: Any) -> Any:
    heads = _split_heads(x, num_heads or x.shape[2] // (2 * cos.shape[1]))
    at = at + torch.arange(heads.shape[2])[None] if at.ndim == 1 else at
    y = _rotate(heads, at, cos, sin, interleaved, given.get("rotary_embedding_dim") or heads.shape[3])
    return y if x.ndim == 4 else y.transpose(1, 2).flatten(2)


def _grouped(
    q: Any, k: Any, v: Any, past_k: Any, past_v: Any, last: Any, total: Any, *tables: Any, **given: Any
) -> Any:
    heads, shared, end = given["num_heads"], given["kv_num_heads"], int(total)
    _only(not given.get("softcap") and not given.get("smooth_softmax") and not tables[2:] and (last == end - 1).all())
    if k is None:
        q, k, v = _split_heads(q, heads + 2 * shared).split([heads, shared, shared], 1)
    q, k, v, start = _split_heads(q, heads), _split_heads(k, shared), _split_heads(v, shared), end - q.shape[-2]
    if given.get("do_rotary"):
        at, (cos, sin) = torch.arange(start, end)[None], tables
        q, k = (_rotate(each, at, cos, sin, given.get("rotary_interleaved", 0), 2 * cos.shape[1]) for each in (q, k))
    if start:
        k, v = torch.cat([past_k[:, :, :start], k], 2), torch.cat([past_v[:, :, :start], v], 2)
    seen = torch.ones(q.shape[2], end).tril(start).triu(start + 1 - given.get("local_window_size", end)) > 0
    y = F.scaled_dot_product_attention(q, k, v, seen, scale=given.get("scale"), enable_gqa=True)
    room = [0, 0, 0, 0 if past_k is None else max(past_k.shape[2] - end, 0)]
    return [y.transpose(1, 2).flatten(2), F.pad(k, room), F.pad(v, room)]


def _scattered(x: Any, at: Any, updates: Any, axis: int) -> Any:
    return x.scatter(axis, at.long() % x.shape[axis], updates)


def _reversed_rows(x: Any, lengths: Any, time_axis: int, batch_axis: int) -> Any:
    rows = [torch.cat([row[:n].flip(0), row[n:]]) for row, n in zip(x.unbind(batch_axis), lengths, strict=True)]
    return torch.stack(rows, batch_axis)


def _gemm(a: Any, b: Any, c: Any = None, **given: Any) -> Any:
    a, b = a.T if given["transA"] else a, b.T if given["transB"] else b
    return torch.addmm(a.new_zeros(1) if c is None else c, a, b, alpha=given["alpha"], beta=given["beta"])


def _spatial(x: Any) -> list[int]:
    return list(range(2, x.ndim))


_SAME_NAME = """Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Erf Exp Floor Greater IsNaN Less Log MatMul Mul
    Neg Pow Reciprocal Relu Round Sigmoid Sign Sin Sinh Sqrt Sub Tan Tanh Where"""
_OTHER_NAME = {
    **{name: f"logical_{name.lower()}" for name in ("And", "Not", "Or", "Xor")},
    **{f"Bitwise{name}": f"bitwise_{name.lower()}" for name in ("And", "Not", "Or", "Xor")},
    **{"Equal": "eq", "GreaterOrEqual": "ge", "LessOrEqual": "le", "Range": "arange"},
}
_REDUCTIONS: dict[str, _Op] = {
    "L1": lambda x, axes, keepdim: x.abs().sum(axes, keepdim),
    "L2": lambda x, axes, keepdim: torch.linalg.vector_norm(x, 2, axes, keepdim),
    "LogSum": lambda x, axes, keepdim: x.sum(axes, keepdim).log(),
    "LogSumExp": torch.logsumexp,
    "Max": torch.amax,
    "Mean": torch.mean,
    "Min": torch.amin,
    "Prod": _product,
    "Sum": torch.sum,
    "SumSquare": lambda x, axes, keepdim: x.square().sum(axes, keepdim),
}
_BY_OPSET = ("Hardmax", "LogSoftmax", "RoiAlign", "Softmax")
_OPERATORS: dict[str, _Op] = {
    **{name: getattr(torch, name.lower()) for name in _SAME_NAME.split()},
    **{name: getattr(torch, own) for name, own in _OTHER_NAME.items()},
    **{f"Reduce{name}": _reduction(function) for name, function in _REDUCTIONS.items()},
    **{name: partial(_recurrent, name) for name in ("GRU", "LSTM", "RNN")},
    "ArgMax": partial(_arg, torch.argmax),
    "ArgMin": partial(_arg, torch.argmin),
    "AveragePool": partial(_pool, "average"),
    "BatchNormalization": lambda x, w, b, mean, var, epsilon=1e-5: F.batch_norm(x, mean, var, w, b, eps=epsilon),
    "Celu": F.celu,
    "Clip": torch.clamp,
    "Col2Im": _columns,
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _conv,
    "ConvInteger": lambda x, w, a=None, b=None, **given: _conv(
        _real(x, a), _real(w, b, 1, (-1, *[1] * (w.ndim - 1))), **given
    ),
    "ConvTranspose": _conv_transpose,
    "CumSum": _cumsum,
    "DepthToSpace": lambda x, blocksize, mode="DCR": {"CRD": F.pixel_shuffle}[mode](x, blocksize),
    "DequantizeLinear": _dequantise,
    "DFT": _dft,
    "Div": lambda a, b: torch.div(a, b, rounding_mode=None if a.is_floating_point() else "trunc"),
    "Einsum": lambda *operands, equation: torch.einsum(equation, *operands),
    "Elu": F.elu,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, _list(shape))),
    "Gather": lambda x, at, axis: x[(*[slice(None)] * (axis % x.ndim), at.long())],
    "GatherElements": lambda x, at, axis: x.gather(axis, at.long() % max(x.shape[axis], 1)),
    "GatherND": lambda x, at: x[at.unbind(-1)],
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean(_spatial(x), True),
    "GlobalLpPool": lambda x, p: torch.linalg.vector_norm(x, p, _spatial(x), True),
    "GlobalMaxPool": lambda x: x.amax(_spatial(x), True),
    "GridSample": lambda x, grid, align_corners, **given: F.grid_sample(
        x, grid, align_corners=align_corners > 0, **given
    ),
    "Hardmax": partial(_softmax, lambda x, axis: torch.zeros_like(x).scatter(axis, x.argmax(axis, True), 1)),
    "HardSigmoid": lambda x, alpha=0.2, beta=0.5: F.hardtanh(alpha * x + beta, 0, 1),
    "InstanceNormalization": lambda x, w, b, epsilon=1e-5: F.instance_norm(x, weight=w, bias=b, eps=epsilon),
    "LayerNormalization": lambda x, w, b=None, axis=-1, epsilon=1e-5: F.layer_norm(x, x.shape[axis:], w, b, epsilon),
    "LeakyRelu": lambda x, alpha=0.01: F.leaky_relu(x, alpha),
    "LogSoftmax": partial(_softmax, torch.log_softmax),
    "LpNormalization": lambda x, axis, p: F.normalize(x, p, axis),
    "LpPool": partial(_pool, "lp"),
    "LRN": F.local_response_norm,
    "MatMulInteger": lambda x, w, a=None, b=None: _real(x, a) @ _real(w, b),
    "Max": lambda *parts: reduce(torch.maximum, parts),
    "MaxPool": partial(_pool, "max"),
    "MaxUnpool": _unpool,
    "Mean": lambda *parts: torch.stack(torch.broadcast_tensors(*parts)).mean(0),
    "MeanVarianceNormalization": lambda x, axes: (x - x.mean(axes, True)) / (x.std(axes, False, True) + 1e-9),
    "Min": lambda *parts: reduce(torch.minimum, parts),
    "Mod": lambda a, b, fmod: torch.fmod(a, b) if fmod else torch.remainder(a, b),
    "NonZero": lambda x: x.nonzero().T,
    "Pad": _pad,
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "QLinearConv": _qlinear_conv,
    "QLinearMatMul": lambda *q: _quantised(_real(q[0], q[2], q[1]) @ _real(q[3], q[5], q[4]), q[6], q[7]),
    "QuantizeLinear": _quantise,
    "Resize": _resize,
    "ReverseSequence": _reversed_rows,
    "RoiAlign": _roi_align,
    "ScatterElements": _scattered,
    "ScatterND": lambda x, at, updates: x.index_put(at.unbind(-1), updates),
    "Selu": lambda x, alpha=1.6732632, gamma=1.050701: gamma * F.elu(x, alpha),
    "SimplifiedLayerNormalization": lambda x, w, axis=-1, epsilon=1e-5: F.rms_norm(x, x.shape[axis:], w, epsilon),
    "Slice": _slice,
    "Softmax": partial(_softmax, torch.softmax),
    "Softplus": F.softplus,
    "Softsign": F.softsign,
    "STFT": _stft,
    "Sum": lambda *parts: reduce(torch.add, parts),
    "ThresholdedRelu": lambda x, alpha=1: F.threshold(x, alpha, 0),
    "Tile": lambda x, repeats: x.repeat(_list(repeats)),
    "TopK": lambda x, k, axis, largest=1: [
        each.narrow(axis, 0, int(k)) for each in x.sort(dim=axis, descending=largest > 0, stable=True)
    ],
    "Transpose": lambda x, perm=None: x.permute(perm or list(range(x.ndim))[::-1]),
    "Trilu": lambda x, k=0, *, upper: (torch.triu if upper else torch.tril)(x, int(k)),
    "ms.Attention": _attention,
    "ms.BiasGelu": lambda x, bias: F.gelu(x + bias),
    "ms.DequantizeLinear": _dequantise,
    "ms.FastGelu": lambda x, bias=0: F.gelu(x + bias, approximate="tanh"),
    "ms.Gelu": F.gelu,
    "ms.GroupQueryAttention": _grouped,
    "ms.MatMulNBits": _nbits,
    "ms.MultiHeadAttention": _multi_head,
    "ms.QuantizeLinear": _quantise,
    "ms.QuickGelu": lambda x, alpha=1.702: x * torch.sigmoid(alpha * x),
    "ms.RotaryEmbedding": _rotary,
    "ms.SkipLayerNormalization": partial(_skip_norm, False),
    "ms.SkipSimplifiedLayerNormalization": partial(_skip_norm, True),
}
OPERATORS = {key.replace("ms.", "com.microsoft."): function for key, function in _OPERATORS.items()}
