"""Infers the types and shapes of a graph's values."""

import gc
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, lru_cache

import onnx
from onnx import ModelProto, ValueInfoProto

from oxinb.graph import walk
from oxinb.graph.values import UNKNOWN, ValueType, value_types

# They log what they cannot infer, which oxinb shows as an unknown size.
for _library in ("onnx_ir", "onnx_shape_inference"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


def declared_types(proto: ModelProto) -> dict[str, ValueType]:
    """Infer the type of each value from what the model declares."""
    types = _all_types(_standard_inference(proto, data_prop=False))
    outputs = (name for _, node in walk.nodes(proto.graph) for name in node.output if name)
    if any(not types.get(name, UNKNOWN).element for name in outputs):  # ONNX knows no com.microsoft operator
        for name, found in _symbolic_types(proto.SerializeToString()).items():
            if not types.get(name, UNKNOWN).element:
                types[name] = found
    return types


def sized_types(pinned: ModelProto, declared: Mapping[str, ValueType]) -> dict[str, ValueType]:
    """Return `declared`, with the sizes that follow from the inputs of `pinned`. It changes `pinned`."""
    for _, graph in walk.graphs(pinned.graph):
        forget_shapes(*graph.value_info, *graph.output)
    types = dict(declared)
    for name, found in _symbolic_types(pinned.SerializeToString()).items():
        known = types.get(name, UNKNOWN)
        if found.kind == "tensor" and found.dims is not None and known.shape is None:
            # Sizes that depend on the data get made-up names, which would mean nothing to the user.
            types[name] = replace(found.without_dimension_names(), element=known.element or found.element)
    return types


def forget_shapes(*values: ValueInfoProto) -> None:
    """Clear the values' shapes in place. What files declare about computed values is often stale."""
    for value in values:
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")


def _all_types(proto: ModelProto) -> dict[str, ValueType]:
    return {name: declared for _, graph in walk.graphs(proto.graph) for name, declared in value_types(graph).items()}


def _standard_inference(proto: ModelProto, *, data_prop: bool) -> ModelProto:
    """Run ONNX's own inference, or return the model as it is if that fails."""
    try:
        return onnx.shape_inference.infer_shapes(proto, data_prop=data_prop)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return proto


@lru_cache(maxsize=4)  # equal graphs are derived by several routes, and a large one takes a second
def _symbolic_types(serialised: bytes) -> Mapping[str, ValueType]:
    """Run the inference that follows shape arithmetic and knows the runtime's operators, or else ONNX's."""
    import onnx_ir
    from onnx_shape_inference import infer_symbolic_shapes

    _register_expand_dims()
    proto = ModelProto.FromString(serialised)
    try:
        with collector_paused():
            model = onnx_ir.from_proto(proto)
            model = infer_symbolic_shapes(model, warn_on_missing=False, adopt_declared_symbols=False)
            return _all_types(onnx_ir.to_proto(model))
    except Exception:  # it raises in many ways on what it does not support, such as map types
        return _all_types(_standard_inference(proto, data_prop=True))


@cache
def _register_expand_dims() -> None:
    """Teach the inference the type of the helper that keeps a node on the CPU. Without it no later type is known."""
    from onnx_shape_inference import registry

    registry.register("com.microsoft", "ExpandDims")(
        lambda context, node: context.set_shape_and_dtype(node.outputs[0], None, node.inputs[0].dtype)
    )


@contextmanager
def collector_paused() -> Iterator[None]:
    """Pause the garbage collector. onnx-ir makes so many objects that its passes add a third to the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
