"""Writes a bilinear GridSample as a GatherElements of four neighbours, and their weighted sum.

DirectML has no such operator: ONNX Runtime runs a shader of its own, which ends a fused graph.
"""

import numpy as np
from onnx import TensorProto

from oxinb.graph.site import Site
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import add_reduction

_MOST_PIXELS = 2**24  # that float32 can number


def _fits(site: Site) -> bool:
    shapes = [site.fixed_shape(name) for name in site.node.input]
    is_float32 = all(site.type_of(name).element == TensorProto.FLOAT for name in site.node.input)
    if not (is_float32 and all(len(each) == 4 and all(each) for each in shapes)):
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

    at = add("Mul", shaped(grid, points, 2), floats((size - site.get("align_corners")) / 2))
    at = add("Add", at, floats((size - 1) / 2))
    if site.get("padding_mode") == "border":
        at = add("Min", add("Relu", at), floats(size - 1))
    # The four neighbours stay inside the picture. One that is a pixel or more from the point has no weight.
    corner = add("Min", add("Relu", add("Floor", at)), floats(size - 2))
    distances = add("Abs", add("Sub", shaped(add("Sub", at, corner), points, 2, 1), floats([0, 1])))
    shares = add("Relu", add("Sub", floats(1), distances))
    across, down = (add("Gather", shares, patch.constant([axis]), axis=2) for axis in (0, 1))
    weights = shaped(add("Mul", across, shaped(down, points, 2, 1)), 1, points, 4)
    first = shaped(add_reduction(patch, "ReduceSum", add("Mul", corner, floats([1, width])), 2), points, 1)
    pixels = add("Cast", add("Add", first, floats([0, 1, width, width + 1])), to_=TensorProto.INT32)
    bounds = (patch.constant(each, np.int32) for each in (0, height * width - 1))
    pixels = shaped(add("Clip", pixels, *bounds), 1, points * 4)  # a point may be NaN
    if channels > 1:
        pixels = add("Expand", pixels, patch.constant([batch, channels, points * 4]))
    neighbours = shaped(add("GatherElements", shaped(image, channels, -1), pixels, axis=2), channels, points, 4)
    # A neighbour without weight may be infinite.
    terms = add("Where", add("Greater", weights, floats(0)), add("Mul", neighbours, weights), floats(0))
    shaped(add_reduction(patch, "ReduceSum", terms, 3), channels, rows, columns)
    patch.nodes[-1].output[0] = site.node.output[0]


RULE = Rule(
    "gathered-gridsample",
    "GridSample",
    _replacement,
    "Write GridSample in operators that DirectML can fuse ({}).",
    _fits,
)
