"""Writes a bilinear GridSample as a GatherElements of four neighbours, and their weighted sum.

DirectML has no such operator: ONNX Runtime runs a shader of its own, which ends a fused graph.
"""

import numpy as np
from onnx import TensorProto

from oxinb.graph.site import Site
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import add_sum

_MOST_PIXELS = 2**24  # whose indices float32 holds exactly


def _is_supported(site: Site) -> bool:
    """Whether it samples a float32 image of fixed shape bilinearly, without reflection."""
    shapes = [site.fixed_shape(name) for name in site.node.input]
    is_float32 = all(site.type_of(name).element == TensorProto.FLOAT for name in site.node.input)
    if not (is_float32 and all(len(shape) == 4 and all(shape) for shape in shapes)):
        return False
    height, width = shapes[0][2:]
    is_plain = site.get("mode", "linear") in ("linear", "bilinear") and site.get("padding_mode") != "reflection"
    return is_plain and min(height, width) > 1 and height * width <= _MOST_PIXELS


def _replacement(patch: Patch) -> None:
    site, add, (image, grid) = patch.site, patch.add, patch.site.node.input
    (batch, channels, height, width), (_, rows, columns, _) = map(site.fixed_shape, (image, grid))
    points, size = rows * columns, np.array([width, height])

    def floats(values: object) -> str:
        return patch.constant(values, np.float32)

    def shaped(value: str, *shape: int) -> str:
        return add("Reshape", value, patch.constant([batch, *shape]))

    position = add("Mul", shaped(grid, points, 2), floats((size - site.get("align_corners")) / 2))
    position = add("Add", position, floats((size - 1) / 2))
    if site.get("padding_mode") == "border":
        position = add("Min", add("Relu", position), floats(size - 1))
    # The four neighbours stay inside the picture. One that is a pixel or more from the point has no weight.
    corner = add("Min", add("Relu", add("Floor", position)), floats(size - 2))
    distances = add("Abs", add("Sub", shaped(add("Sub", position, corner), points, 2, 1), floats([0, 1])))
    shares = add("Relu", add("Sub", floats(1), distances))
    across, down = (add("Gather", shares, patch.constant([axis]), axis=2) for axis in (0, 1))
    weights = shaped(add("Mul", across, shaped(down, points, 2, 1)), 1, points, 4)
    first = shaped(add_sum(patch, add("Mul", corner, floats([1, width])), 2), points, 1)
    pixels = add("Cast", add("Add", first, floats([0, 1, width, width + 1])), to_=TensorProto.INT32)
    bounds = (patch.constant(bound, np.int32) for bound in (0, height * width - 1))
    pixels = shaped(add("Clip", pixels, *bounds), 1, points * 4)  # a point may be NaN
    if channels > 1:
        pixels = add("Expand", pixels, patch.constant([batch, channels, points * 4]))
    neighbours = shaped(add("GatherElements", shaped(image, channels, -1), pixels, axis=2), channels, points, 4)
    # A neighbour without weight may be infinite.
    terms = add("Where", add("Greater", weights, floats(0)), add("Mul", neighbours, weights), floats(0))
    shaped(add_sum(patch, terms, 3), channels, rows, columns)
    patch.finish()


RULE = Rule(
    "gathered-gridsample",
    "GridSample",
    _replacement,
    "Write GridSample in operators that DirectML can fuse ({}).",
    _is_supported,
)
