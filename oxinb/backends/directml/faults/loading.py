"""Faults that ONNX Runtime meets before DirectML does: in what a file declares, and in a form it cannot load."""

from contextlib import suppress
from weakref import WeakKeyDictionary

import onnx
from onnx import helper

from oxinb.backends.directml.faults.entry import REFUSED, KnownFault
from oxinb.graph.graph import ModelGraph
from oxinb.graph.site import Site
from oxinb.graph.values import Dimension, Shape, ValueType
from oxinb.rewrites import inverse_rfft

_TRIAL_SIZES = (7680, 15360)  # past any window or slice, and whole after any stride
_clashes: WeakKeyDictionary[ModelGraph, set[str]] = WeakKeyDictionary()


def _count_dynamic_axes(value: ValueType) -> int:
    return sum(not isinstance(dim, int) for dim in value.dims or ())


def _type_at_size(site: Site, name: str, size: int) -> onnx.TypeProto:
    """A value's type, with this size on each axis that the caller chooses. Other dynamic sizes stay unknown."""
    inputs, value = site.graph.inputs, site.type_of(name)
    chosen = {dim for value in inputs.values() for dim in value.dims or () if isinstance(dim, str)}
    free = {dim: size for dim in value.dims or () if name in inputs or dim in chosen}
    dims = [dim if isinstance(dim, int) else free.get(dim) for dim in value.dims or ()]
    return helper.make_tensor_type_proto(value.element, None if value.dims is None else dims)


def _inferred_output(site: Site, schema: onnx.defs.OpSchema, size: int) -> tuple[Dimension, ...]:
    """Infer the first output's dimensions, given that size on the inputs' dynamic axes."""
    types = {name: _type_at_size(site, name, size) for name in filter(None, site.node.input)}
    data = {name: site.graph.stored[name] for name in types if site.graph.constant(name) is not None}
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):
        found = onnx.shape_inference.infer_node_outputs(schema, site.node, types, data)
        return ValueType.of(found[site.node.output[0]]).dims or ()
    return ()


def _has_stale_shape(site: Site) -> bool:
    """Whether the output is declared with a fixed size on an axis that follows a dynamic input."""
    claimed = site.type_of(site.node.output[0])
    is_suspect = claimed.dims and any(
        _count_dynamic_axes(site.type_of(name)) > _count_dynamic_axes(claimed) for name in site.node.input
    )
    if not is_suspect or not (schema := site.schema):
        return False
    axes = zip(claimed.dims or (), *(_inferred_output(site, schema, size) for size in _TRIAL_SIZES), strict=False)
    return any(all(isinstance(size, int) for size in axis) and axis[1] != axis[2] for axis in axes)


def _clashing_values(graph: ModelGraph) -> set[str]:
    """Find the inner values whose declared shape, with named sizes, equals an earlier value's of another size.

    Only the first is given for each such shape.
    """
    sizes: dict[ValueType, Shape] = {}
    found: dict[ValueType, str] = {}
    for name in (name for node in graph.nodes for name in node.output):
        declared = graph.declared.get(name)
        if (
            not declared
            or None in (dims := declared.dims or ())
            or not _count_dynamic_axes(declared)
            or graph.is_output(name)
        ):
            continue
        shape = graph.sized[name].shape
        if shape is not None and len(shape) == len(dims) and sizes.setdefault(declared, shape) != shape:
            found.setdefault(declared, name)
    return set(found.values())


def _has_clashing_names(site: Site) -> bool:
    if site.graph not in _clashes:
        _clashes[site.graph] = _clashing_values(site.graph)
    return not _clashes[site.graph].isdisjoint(site.node.output)


FAULTS = (
    KnownFault(
        "stale-shape",
        REFUSED,
        "",
        _has_stale_shape,
        "The file declares a fixed size for this node's output where its input is dynamic, as when a batch axis was "
        "made dynamic by hand. DirectML refuses every other size. Delete the stale shape (value_info).",
        "(float[N,4] x) => (y) <float[3,4] r> {r = Relu(x) y = Neg(r)}",
        on_some_inputs=True,
    ),
    KnownFault(
        "same-names",
        REFUSED,
        "",
        _has_clashing_names,
        "The file gives the dimensions of this node's output the same names as those of an earlier tensor of another "
        "size. ONNX Runtime may then put both in one buffer, and fail. Delete the file's declared shapes (value_info), "
        "and give the output's dimensions their own names.",
        "(float[N] x) => (float[N] y) <float[N] a, float16[N] h, float16[N] d> "
        "{h = Cast<to=10>(x) n = Neg(h) c = Concat<axis=0>(n, n) d = Abs(c) y = Cast<to=1>(d)}",
    ),
    KnownFault(
        "inverse-rfft",
        REFUSED,
        "DFT",
        inverse_rfft.is_inverse_rfft,
        "ONNX Runtime does not load a DFT that is both inverse and one-sided (irfft), on any provider. Double the "
        "inner bins, and take the real part of an inverse DFT with dft_length.",
        "(float[1,5,2] x) => (y) {y = DFT<inverse=1, onesided=1>(x)}",
        inverse_rfft.RULE,
    ),
)
