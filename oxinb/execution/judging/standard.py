"""Standard operators in plain numpy, where ONNX's reference evaluator differs from their definition and from PyTorch.

Each takes the node's inputs in order and its attributes by name.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from oxinb.execution.judging.sampling import bicubic_within_border, interpolated
from oxinb.graph.site import Site
from oxinb.graph.values import Array

_FIRST_OPSET_WITH_ONE_AXIS = 13
_MOST_TAPS = 2**25


def _taps(
    x: Array,
    *,
    kernel_shape: Sequence[int],
    strides: Sequence[int] = (),
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
) -> tuple[Array, Array, Array]:
    """Return each window's places in a flattened channel, and which lie in the input, and in the padded input.

    The last axis is the window's. With ceil_mode, a window may overhang the padding, but starts before the input ends.
    """
    rank = len(kernel_shape)
    places: Any = 0
    inside = padded = np.array(True)
    for axis, (side, kernel) in enumerate(zip(x.shape[2:], kernel_shape, strict=True)):
        stride, dilation = (setting[axis] if setting else 1 for setting in (strides, dilations))
        reach, (before, after) = (kernel - 1) * dilation + 1, pads[axis::rank] or (0, 0)
        if auto_pad.startswith("SAME"):
            total = max(reach - 1 - (side - 1) % stride, 0)
            before = (total + (auto_pad == "SAME_LOWER")) // 2
            after = total - before
        last = before + side + after - reach
        last = min(last + stride - 1, before + side - 1) if ceil_mode else last
        if last < 0:
            raise ValueError("The window is larger than the padded input.")
        at = np.arange(0, last + 1, stride)[:, None] + np.arange(0, reach, dilation) - before
        at = np.expand_dims(at, [other for other in range(2 * rank) if other % rank != axis])
        if np.size(places) * at.size > _MOST_TAPS:
            raise MemoryError
        places = places * side + at.clip(0, side - 1)
        inside, padded = inside & (at >= 0) & (at < side), padded & (at < side + after)
    shape = (*places.shape[:rank], -1)
    return places.reshape(shape), inside.reshape(shape), padded.reshape(shape)


def _by_channel(x: Array, places: Array, reduce: Callable[[Array], Any]) -> Array:
    """Reduce the windows a channel at a time, because windows that overlap take many times its memory."""
    found = [reduce(channel[places]) for channel in x.reshape(-1, math.prod(x.shape[2:]))]
    return np.reshape(found, (*x.shape[:2], *places.shape[:-1]))


def _average_pool(x: Array, *, count_include_pad: int = 0, **window: Any) -> Array:
    places, inside, padded = _taps(x, **window)
    sums = _by_channel(x, places, lambda windows: windows.sum(-1, where=inside))
    return np.asarray(sums / (padded if count_include_pad else inside).sum(-1))


def _lp_pool(x: Array, *, p: float = 2, **window: Any) -> Array:
    places, inside, _ = _taps(x, **window)
    return np.asarray(_by_channel(np.abs(x) ** p, places, lambda windows: windows.sum(-1, where=inside)) ** (1 / p))


def _max_pool(x: Array, *, storage_order: int = 0, **window: Any) -> list[Array]:
    places, inside, _ = _taps(x, **window)
    if not inside.any(-1).all():
        raise ValueError("A window that holds only padding has no maximum.")
    best = _by_channel(x, places, lambda windows: np.where(inside, windows, -np.inf).argmax(-1))
    at, size = np.take_along_axis(places[None, None], best[..., None], -1)[..., 0], math.prod(x.shape[2:])
    channels = np.arange(0, x.size, size).reshape(*x.shape[:2], *[1] * (x.ndim - 2))
    stored = np.ravel_multi_index(np.unravel_index(at, x.shape[2:]), x.shape[2:], order="F" if storage_order else "C")
    return [x.ravel()[channels + at], channels + stored]


def _reflect_pad(x: Array, pads: Any, value: Any = None, axes: Any = None, *, mode: str) -> Array:
    """Compute a reflecting Pad. ONNX defines it by numpy's, which can reflect repeatedly; the evaluator cannot."""
    widths = np.zeros((x.ndim, 2), np.int64)
    widths[slice(None) if axes is None else axes] = np.reshape(pads, (2, -1)).T
    kept = (slice(start, size - end) for size, (start, end) in zip(x.shape, np.maximum(-widths, 0), strict=True))
    return np.asarray(np.pad(x[tuple(kept)], np.maximum(widths, 0), "reflect"))


def _slice(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    """Compute a Slice. Going backwards from before the first element, ONNX takes that element, and numpy none."""
    cuts = [slice(None)] * x.ndim
    for at, axis in enumerate(range(len(starts)) if axes is None else axes):
        cuts[axis] = slice(max(int(starts[at]), -x.shape[axis]), ends[at], 1 if steps is None else steps[at])
    return x[tuple(cuts)]


def _batch_norm(x: Array, *by_channel: Array, epsilon: float = 1e-5, momentum: float = 0, spatial: int = 1) -> Array:
    """Compute BatchNormalization. At opsets 9 to 13 the evaluator mixes in the batch's own statistics."""
    scale, bias, mean, variance = (
        values.reshape(values.shape + (1,) * (x.ndim - 1 - values.ndim)) for values in by_channel
    )
    return np.asarray((x - mean) / np.sqrt(variance + epsilon) * scale + bias)


def _flattened_softmax(op: str, x: Array, *, axis: int = 1) -> Array:
    """Compute Softmax or its kin before opset 13: over all axes from `axis` on. The evaluator takes only that one."""
    rows = x.reshape(*x.shape[:axis], -1)
    if op == "Hardmax":
        return np.reshape(np.arange(rows.shape[-1]) == rows.argmax(-1, keepdims=True), x.shape).astype(x.dtype)
    logs = (rows - np.logaddexp.reduce(rows, -1, keepdims=True)).reshape(x.shape)
    return np.asarray(logs if op == "LogSoftmax" else np.exp(logs))


_IN_EVERY_FORM: dict[str, Callable[..., Any]] = {
    "AveragePool": _average_pool,
    "LpPool": _lp_pool,
    "MaxPool": _max_pool,
    "Slice": _slice,
}


def _is_plain_resize(site: Site) -> bool:
    """Whether a Resize has the inputs of opset 11, and neither crops nor keeps the aspect ratio."""
    crops = site.get("coordinate_transformation_mode", "").startswith("tf_")
    return len(site.node.input) > 2 and not crops and site.get("keep_aspect_ratio_policy", "stretch") == "stretch"


def numpy_version_of(site: Site) -> Callable[..., Any] | None:
    """Return the numpy function for a node. None where ONNX's evaluator is right."""
    if site.key in ("Hardmax", "LogSoftmax", "Softmax") and site.opset < _FIRST_OPSET_WITH_ONE_AXIS:
        return partial(_flattened_softmax, site.key)
    if site.key == "BatchNormalization" and len(site.node.output) == 1 and "training_mode" not in site.attributes:
        return _batch_norm
    if site.key == "Pad" and site.get("mode") == "reflect":
        return _reflect_pad
    if site.key == "GridSample" and "cubic" in site.get("mode", "") and site.get("padding_mode") == "border":
        return bicubic_within_border
    if site.key == "Resize" and site.get("mode") in ("linear", "cubic") and _is_plain_resize(site):
        return interpolated
    return _IN_EVERY_FORM.get(site.key)
