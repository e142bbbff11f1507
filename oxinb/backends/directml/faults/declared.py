"""Faults that come of what a file declares, whatever the operator."""

from contextlib import suppress

import onnx
from onnx import helper

from oxinb.backends.directml.faults.entry import REFUSED, KnownFault
from oxinb.graph.site import Site
from oxinb.graph.values import Dimension, ValueType

_SIZES = (7680, 15360)  # past any window or slice, and whole after any stride


def _open_axes(value: ValueType) -> int:
    return sum(not isinstance(dim, int) for dim in value.dims or ())


def _at_size(site: Site, name: str, size: int) -> onnx.TypeProto:
    """With that size on each axis that the caller chooses. Any other open size is only one that inference lost."""
    inputs, value = site.graph.inputs, site.type_of(name)
    chosen = {dim for each in inputs.values() for dim in each.dims or () if isinstance(dim, str)}
    free = {dim: size for dim in value.dims or () if name in inputs or dim in chosen}
    dims = [dim if isinstance(dim, int) else free.get(dim) for dim in value.dims or ()]
    return helper.make_tensor_type_proto(value.element, None if value.dims is None else dims)


def _output_at(site: Site, schema: onnx.defs.OpSchema, size: int) -> tuple[Dimension, ...]:
    types = {name: _at_size(site, name, size) for name in filter(None, site.node.input)}
    data = {name: site.graph.stored[name] for name in types if site.graph.constant(name) is not None}
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        found = onnx.shape_inference.infer_node_outputs(schema, site.node, types, data)
        return ValueType.of(found[site.node.output[0]]).dims or ()
    return ()


def _fixes_a_free_axis(site: Site) -> bool:
    claimed = site.type_of(site.node.output[0])
    is_suspect = claimed.dims and any(_open_axes(site.type_of(name)) > _open_axes(claimed) for name in site.node.input)
    if not is_suspect or not (schema := site.schema):
        return False
    axes = zip(claimed.dims or (), *(_output_at(site, schema, size) for size in _SIZES), strict=False)
    return any(all(isinstance(size, int) for size in axis) and axis[1] != axis[2] for axis in axes)


FAULTS = (
    KnownFault(
        "stale-shape",
        REFUSED,
        "",
        _fixes_a_free_axis,
        "The file declares a fixed size for this node's output where its input is dynamic, as when a batch axis was "
        "made dynamic by hand. DirectML refuses every other size. Delete the stale value_info.",
        "(float[N,4] x) => (y) <float[3,4] r> {r = Relu(x) y = Neg(r)}",
        on_some_inputs=True,
    ),
)
