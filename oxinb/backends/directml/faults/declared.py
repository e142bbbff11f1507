"""Faults that come of what a file declares, whatever the operator."""

from contextlib import suppress

import onnx
from onnx import helper

from oxinb.backends.directml.faults.entry import REFUSED, KnownFault
from oxinb.graph.site import Site
from oxinb.graph.values import Dimension, ValueType

_FREE = "free"


def _with_free_axes(site: Site, name: str) -> list[Dimension]:
    """The axes that the caller chooses are marked. Any other open size is only one that inference lost."""
    inputs = site.graph.inputs
    chosen = {dim for each in inputs.values() for dim in each.dims or () if isinstance(dim, str)}
    dims = site.type_of(name).dims or ()
    return [dim if isinstance(dim, int) else _FREE if name in inputs or dim in chosen else None for dim in dims]


def _fixes_a_free_axis(site: Site) -> bool:
    first, claimed = site.type_of(site.node.input[0]), site.type_of(site.node.output[0]).dims or ()
    open_sizes = [sum(not isinstance(dim, int) for dim in dims) for dims in (first.dims or (), claimed)]
    if open_sizes[0] <= open_sizes[1] or not claimed or not site.schema:
        return False
    types = {
        name: helper.make_tensor_type_proto(own.element, None if own.dims is None else _with_free_axes(site, name))
        for name in site.node.input
        if name and (own := site.type_of(name))
    }
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        found = onnx.shape_inference.infer_node_outputs(site.schema, site.node, types)[site.node.output[0]]
        pairs = zip(claimed, ValueType.of(found).dims or (), strict=False)
        return any(isinstance(declared, int) and inferred == _FREE for declared, inferred in pairs)
    return False


FAULTS = (
    KnownFault(
        "stale-shape",
        REFUSED,
        "",
        _fixes_a_free_axis,
        "The file declares a fixed size for this node's output where its input is dynamic, as when a batch axis was "
        "made dynamic by hand. DirectML refuses every other size. Delete the stale value_info.",
        "(float[N,4] x) => (y) <float[3,4] r> {r = Relu(x) y = Neg(r)}",
    ),
)
