"""The changes to ONNX's operators since opset 17 that a comparison of schemas cannot see, or cannot undo.

Each entry edits a node of that version, in place, into one that means the same in the version before.
"""

from collections.abc import Callable
from typing import Any

from onnx import NodeProto, TensorProto, helper

from oxinb.graph import walk
from oxinb.graph.values import Dimension, type_name
from oxinb.rewrites.patch import Patch

OLDEST_REVIEWED, NEWEST_REVIEWED = 17, 29

Undo = Callable[[Patch, NodeProto], None]


class Inexpressible(Exception):
    """A node cannot be written at the older opset. The message says why, as in "it does not take int4 there"."""


def _set_attribute(node: NodeProto, name: str, value: Any = None) -> None:
    """Set an attribute, or remove it if no value is given."""
    walk.remove_named(node.attribute, [name])
    if value is not None:
        node.attribute.append(helper.make_attribute(name, value))


def _take_constant(patch: Patch, node: NodeProto, index: int) -> list[int]:
    """Remove the node's last input, which must be a constant, and return its elements."""
    if patch.site.has_input(index) and patch.site.graph.constant(node.input[index]) is None:
        raise Inexpressible(f"its input {index} must be a constant there")
    del node.input[index:]
    return patch.site.constant(index)


def _declared_dims(patch: Patch) -> tuple[Dimension, ...]:
    """The first input's dimensions as the file declares them."""
    return patch.site.type_of(patch.site.node.input[0]).dims or ()


def _refusing_values(attribute: str, *values: str) -> Undo:
    def undo(patch: Patch, node: NodeProto) -> None:
        if (value := patch.site.get(attribute)) in values:
            raise Inexpressible(f"it has no {attribute} '{value}' there")

    return undo


def _axes_to_attribute(patch: Patch, node: NodeProto) -> None:
    if axes := _take_constant(patch, node, 1):
        _set_attribute(node, "axes", axes)
        _set_attribute(node, "noop_with_empty_axes")


def _state_split_sizes(patch: Patch, node: NodeProto) -> None:
    """Give the sizes of the parts. Before opset 18, parts of unstated size had to be equal."""
    _set_attribute(node, "num_outputs")
    if patch.site.has_input(1):
        return
    parts, axis, dims = len(node.output), patch.site.get("axis"), _declared_dims(patch)
    del node.input[1:]
    if dims and isinstance(length := dims[axis], int):
        size = -(-length // parts)
        if length % parts:
            node.input.append(patch.constant([size] * (parts - 1) + [length - size * (parts - 1)]))
        return
    whole = patch.add("Gather", patch.add("Shape", node.input[0]), patch.constant([axis]))
    part = patch.add("Div", patch.add("Add", whole, patch.constant([parts - 1])), patch.constant([parts]))
    last = patch.add("Sub", whole, patch.add("Mul", part, patch.constant([parts - 1])))
    node.input.append(patch.add("Concat", *[part] * (parts - 1), last, axis=0))


def _pad_every_axis(patch: Patch, node: NodeProto) -> None:
    if not (axes := _take_constant(patch, node, 3)):
        return
    if not (rank := patch.site.rank()):
        raise Inexpressible("it needs an input of known rank there")
    place = {axis % rank: index for index, axis in enumerate(axes)}
    zero = 2 * len(axes)
    order = [place[axis] + side if axis in place else zero for side in (0, len(axes)) for axis in range(rank)]
    padded = patch.add("Concat", node.input[1], patch.constant([0]), axis=0)
    node.input[1] = patch.add("Gather", padded, patch.constant(order))


def _rename_sampling_mode(patch: Patch, node: NodeProto) -> None:
    if 4 not in (patch.site.rank(0), patch.site.rank(1)):
        raise Inexpressible("it takes only images of rank 4 there")
    mode = patch.site.get("mode", "linear")
    _set_attribute(node, "mode", {"linear": "bilinear", "cubic": "bicubic"}.get(mode, mode))


def _axis_to_attribute(patch: Patch, node: NodeProto) -> None:
    (axis,) = _take_constant(patch, node, 2) or [-2]
    _set_attribute(node, "axis", axis + patch.site.rank() if axis < 0 else axis)


def _drop_unit_dilations(patch: Patch, node: NodeProto) -> None:
    if set(patch.site.get("dilations", [])) == {1}:
        _set_attribute(node, "dilations")


def _match_ceil_mode(patch: Patch, node: NodeProto) -> None:
    """Turn ceil_mode off if that gives the same windows, or raise if neither setting does.

    From opset 22, a last window that would start in the padding is left out.
    """
    site = patch.site
    if not site.get("ceil_mode"):
        return
    kernel = site.get("kernel_shape")
    ones, count = [1] * len(kernel), len(kernel)
    pads, sizes = site.get("pads", [0] * 2 * count), _declared_dims(patch)[2:] or (None,) * count
    left_out, rounded_up = False, False
    strides, dilations = site.get("strides", ones), site.get("dilations", ones)
    for axis, (size, stride, dilation) in enumerate(zip(sizes, strides, dilations, strict=True)):
        window, before, after = (kernel[axis] - 1) * dilation + 1, pads[axis], pads[axis + count]
        if isinstance(size, int):
            steps, rest = divmod(size + before + after - window, stride)
            outside = (steps + bool(rest)) * stride >= size + before
            left_out |= outside
            rounded_up |= bool(rest) != outside
        else:
            left_out |= after + stride > window
            rounded_up |= stride > 1
    if left_out and rounded_up:
        raise Inexpressible("ceil_mode may add a window there")
    if left_out:
        _set_attribute(node, "ceil_mode")


def _dropping_unless_output_is(attribute: str, element: str) -> Undo:
    """Make an undo that drops the attribute, unless the output's type is the one that it affects."""

    def undo(patch: Patch, node: NodeProto) -> None:
        if not type_name(patch.site.type_of(node.output[0]).element).startswith(element):
            _set_attribute(node, attribute)

    return undo


def _drop_round_mode(patch: Patch, node: NodeProto) -> None:
    if "fnuz" in patch.site.type_of(node.output[0]).name and patch.site.get("saturate", 1):
        raise Inexpressible("it turns infinity into NaN there")
    _dropping_unless_output_is("round_mode", "float8e8m0")(patch, node)


def _dropping_if_type_of_scale(attribute: str) -> Undo:
    def undo(patch: Patch, node: NodeProto) -> None:
        if patch.site.get(attribute) == patch.site.type_of(node.input[1]).element:
            _set_attribute(node, attribute)

    return undo


def _drop_implied_type(patch: Patch, node: NodeProto) -> None:
    if patch.site.has_input(2) or patch.site.get("output_dtype") == TensorProto.UINT8:
        _set_attribute(node, "output_dtype")


def _require_fmod(patch: Patch, node: NodeProto) -> None:
    if "float" in patch.site.type_of(node.input[0]).name and not patch.site.get("fmod"):
        raise Inexpressible("it needs fmod=1 for floats there")


def _require_matrices(patch: Patch, node: NodeProto) -> None:
    if patch.site.rank() != 2:
        raise Inexpressible("it takes only matrices there")


def _refuse_new_coefficients(patch: Patch, node: NodeProto) -> None:
    raise Inexpressible("it has other coefficients there")


_REDUCTIONS = ("L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "SumSquare")
REVISIONS: dict[tuple[str, int], Undo] = {
    **{(f"Reduce{name}", 18): _axes_to_attribute for name in _REDUCTIONS},
    **{(op, 18): _refusing_values("reduction", "max", "min") for op in ("ScatterElements", "ScatterND")},
    ("Split", 18): _state_split_sizes,
    ("Pad", 18): _pad_every_axis,
    ("LpPool", 18): _drop_unit_dilations,
    ("AveragePool", 19): _drop_unit_dilations,
    ("Pad", 19): _refusing_values("mode", "wrap"),
    ("Resize", 19): _refusing_values("coordinate_transformation_mode", "half_pixel_symmetric"),
    **{(op, 19): _dropping_unless_output_is("saturate", "float8") for op in ("Cast", "CastLike", "QuantizeLinear")},
    ("GridSample", 20): _rename_sampling_mode,
    ("DFT", 20): _axis_to_attribute,
    ("QuantizeLinear", 21): _drop_implied_type,
    **{(op, 22): _match_ceil_mode for op in ("AveragePool", "LpPool", "MaxPool")},
    ("QuantizeLinear", 23): _dropping_if_type_of_scale("precision"),
    ("DequantizeLinear", 23): _dropping_if_type_of_scale("output_dtype"),
    **{(op, 24): _drop_round_mode for op in ("Cast", "CastLike")},
    **{(op, 29): _refusing_values("reduction", "mean") for op in ("ScatterElements", "ScatterND")},
    ("Mod", 28): _require_fmod,
    ("Gemm", 29): _require_matrices,
    ("HammingWindow", 29): _refuse_new_coefficients,
}
