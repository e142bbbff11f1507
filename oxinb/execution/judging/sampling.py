"""Interpolation in plain numpy, where ONNX's reference evaluator differs from the definition and from PyTorch."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from oxinb.graph.values import Array


def _cubic(distance: Array, a: float = -0.75) -> Array:
    near, far = ((a + 2) * distance - (a + 3)) * distance**2 + 1, a * (distance - 1) * (distance - 2) ** 2
    return np.asarray(np.select([distance < 1, distance < 2], [near, far]))


def _linear(distance: Array) -> Array:
    return np.asarray(np.maximum(1 - distance, 0))


def _taps(at: Array, kernel: Callable[[Array], Array], shrink: float = 1) -> tuple[Array, Array]:
    """Return the pixels around each position, along a new last axis, and their weights."""
    radius = math.ceil(2 / shrink)
    pixels = np.floor(at).astype(np.int64)[..., None] + np.arange(1 - radius, radius + 1)
    return pixels, kernel(np.abs(pixels - at[..., None]) * shrink)


def interpolated(x: Array, roi: Any, scales: Any = None, sizes: Any = None, *, mode: str, **given: Any) -> Array:
    """Compute a linear or cubic Resize. The evaluator can take the wrong pixels at a nearly whole position."""
    kernel = _linear if mode == "linear" else partial(_cubic, a=given.get("cubic_coeff_a", -0.75))
    for index, axis in enumerate(given.get("axes", range(x.ndim))):
        side = x.shape[axis]
        scale = scales[index] if sizes is None else sizes[index] / side
        if scale == 1:
            continue
        length = int(np.float32(scale) * side) if sizes is None else int(sizes[index])
        centres = (np.arange(length) + 0.5) / scale - 0.5
        at = {
            "half_pixel": centres,
            "half_pixel_symmetric": centres + (side - length / scale) / 2,
            "pytorch_half_pixel": centres if length > 1 else np.zeros(length),
            "asymmetric": np.arange(length) / scale,
            "align_corners": np.linspace(0, side - 1, length),
        }[given.get("coordinate_transformation_mode", "half_pixel")]
        pixels, weights = _taps(at, kernel, min(scale, 1) if given.get("antialias") else 1)
        if given.get("exclude_outside"):
            weights = weights * ((pixels >= 0) & (pixels < side))
        taken = np.moveaxis(x, axis, -1)[..., pixels.clip(0, side - 1)]
        x = np.moveaxis((taken * weights).sum(-1, where=weights != 0) / weights.sum(-1), -1, axis)
    return x


def bicubic_within_border(x: Array, grid: Array, *, mode: str, padding_mode: str, align_corners: int = 0) -> Array:
    """Compute a bicubic GridSample with border padding.

    Each of the 16 pixels is moved inside the image, where the evaluator moves the position itself.
    """
    (rows, row_weights), (columns, column_weights) = (
        _taps((at + 1) / 2 * (side - align_corners) - (1 - align_corners) / 2, _cubic)
        for at, side in zip((grid[..., 1], grid[..., 0]), x.shape[2:], strict=True)
    )
    rows, columns = rows.clip(0, x.shape[2] - 1)[..., None], columns.clip(0, x.shape[3] - 1)[..., None, :]
    taken = x[np.arange(len(x)).reshape(-1, 1, 1, 1, 1), :, rows, columns]
    return np.asarray(np.einsum("nhwijc,nhwi,nhwj->nchw", taken, row_weights, column_weights))
