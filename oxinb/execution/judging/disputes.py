"""Recognises nodes on whose result independent sources differ. Nobody is blamed for such a node."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oxinb.graph.site import Site
from oxinb.graph.values import is_float, type_name
from oxinb.graph.windows import pads_same, shifts_windows, window_axes
from oxinb.rewrites.patch import node_label

_Dims = Sequence[object]
_POOLS = ("AveragePool", "LpPool", "MaxPool", "com.microsoft.QLinearAveragePool")


def dispute(site: Site, values: Mapping[str, Any] | None = None) -> str:
    """Say how sources differ on the node's result; empty if they agree.

    Without `values`, it uses the graph's shapes.
    """
    fed = [(values or {}).get(name) for name in (*site.node.input, "", "")[:2]]
    first, second = (
        value.shape if isinstance(value, np.ndarray) else site.input(at).dims for at, value in enumerate(fed)
    )
    how = _how_sources_differ(site, first or (), second or (), fed[1])
    if site.key == "Cast" and "int" in type_name(site.get("to")) and not _is_finite(fed[0]):
        how = "ONNX does not say which integer NaN or Inf becomes"
    return how and f"Independent sources differ on what {node_label(site)} should give: {how}."


def _how_sources_differ(site: Site, first: _Dims, second: _Dims, setting: Any) -> str:
    """Describe the dispute, given the first two inputs' dimensions and the second one's value."""
    key, mode = site.key, site.get("mode")
    if key in _POOLS and shifts_windows(site, first):
        return (
            "with auto_pad=SAME and a stride this long, ONNX's formula moves the first window inwards, "
            "where TensorFlow starts it at the edge"
        )
    if key == "ConvTranspose" and _has_gaps(site, first):
        return (
            "with auto_pad=SAME and a stride longer than the kernel, ONNX's definition and its shape inference "
            "give different sizes"
        )
    if key == "RoiAlign" and mode == "max":
        return (
            "with mode=max, ONNX's definition takes the largest interpolated sample, "
            "and its tests the largest weighted corner"
        )
    if key in ("Resize", "Upsample") and mode in ("linear", "cubic") and "int" in site.input(0).name:
        return "ONNX does not say how interpolated integers are rounded, and its evaluator and ONNX Runtime differ"
    if key == "Pad" and mode == "reflect" and _reflects_what_it_crops(site, first, setting):
        return "ONNX's evaluator crops an axis before it reflects it, and PyTorch afterwards"
    if key == "com.microsoft.MultiHeadAttention" and site.get("unidirectional") and _has_unequal_lengths(first, second):
        return (
            "with unequal numbers of queries and new keys, ONNX Runtime's tests end the causal mask at the last key, "
            "PyTorch starts it at the first, and the CPU mixes the two"
        )
    return ""


def _is_finite(fed: Any) -> bool:
    return not (isinstance(fed, np.ndarray) and is_float(fed.dtype)) or bool(np.isfinite(fed).all())


def _has_gaps(site: Site, dims: _Dims) -> bool:
    """Whether a ConvTranspose with auto_pad=SAME has a stride longer than its kernel."""
    gaps = (axis.reach + axis.output_padding < axis.stride for axis in window_axes(site, dims))
    return pads_same(site) and not site.get("output_shape") and any(gaps)


def _reflects_what_it_crops(site: Site, dims: _Dims, fed: Any) -> bool:
    """Whether a Pad crops one end of an axis, and reflects from the other as far as the cropped part."""
    pads = site.get("pads") or site.constant(1) or ([] if fed is None else fed.tolist())
    ends = np.reshape(pads, (2, -1)).T
    sides = (dims[axis] for axis in site.constant(3) or range(len(dims)) if dims)
    return any(
        isinstance(side, int) and own.min() < 0 and own.max() >= side + own.min()
        for side, own in zip(sides, ends, strict=False)
    )


def _has_unequal_lengths(query: _Dims, key: _Dims) -> bool:
    """Whether there are several queries, and not as many new keys. ONNX Runtime lets one query see every key."""
    lengths = [*query[1:2], *(key[2:3] if len(key) == 4 else key[1:2])]
    return (
        len(lengths) == 2 and all(isinstance(length, int) for length in lengths) and lengths[0] not in (1, lengths[1])
    )
