"""The types, shapes and small constants of a graph's values."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import onnx
from onnx import ModelProto, NodeProto, TensorProto

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import SMALL_ELEMENTS, Array, Shape, ValueType, value_types

_UNKNOWN = ValueType()

# They log what they cannot infer, which oxinb shows as an unknown size.
for _library in ("onnx_ir", "onnx_shape_inference"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


class Inference:
    """What can be known of each value without a run. `shapes` are those that the inputs will be fed with."""

    def __init__(self, copy: ModelGraph, shapes: Mapping[str, Shape]) -> None:
        self.copy = copy
        self._shapes = shapes
        self._light = copy.derive(without_weights(copy))

    @cached_property
    def declared(self) -> dict[str, ValueType]:
        """As the runtime sees them when it creates a session: a dynamic input makes what follows dynamic."""
        types = _all_types(_standard_inference(self._light.proto, data_prop=False))
        outputs = (name for _, node in walk.nodes(self.copy.proto.graph) for name in node.output if name)
        if any(not types.get(name, _UNKNOWN).element for name in outputs):  # ONNX knows no com.microsoft operator
            for name, found in _all_types(_symbolic_inference(self._light.proto)).items():
                if not types.get(name, _UNKNOWN).element:
                    types[name] = found
        return types

    @cached_property
    def sized(self) -> dict[str, ValueType]:
        """With the inputs' sizes filled in and shape arithmetic worked out."""
        proto = self._light.pinned(self._shapes).proto
        for _, graph in walk.graphs(proto.graph):
            for value in (*graph.value_info, *graph.output):  # what files declare is often stale
                if value.type.HasField("tensor_type"):
                    value.type.tensor_type.ClearField("shape")
        types = dict(self.declared)
        for name, found in _all_types(_symbolic_inference(proto)).items():
            known = types.get(name, _UNKNOWN)
            if found.kind == "tensor" and found.dims is not None and known.shape is None:
                # Sizes that depend on the data get made-up names, which would mean nothing to the user.
                dims = tuple(dim if isinstance(dim, int) else None for dim in found.dims)
                types[name] = replace(found, dims=dims, element=known.element or found.element)
        return types

    @cached_property
    def weights(self) -> dict[str, TensorProto]:
        return {each.name: each for _, graph in walk.graphs(self._light.proto.graph) for each in graph.initializer}

    def constant(self, name: str) -> Array | None:
        """The value of a small initializer."""
        tensor = self.weights.get(name)
        if tensor is None or tensor.data_location == TensorProto.EXTERNAL:
            return None
        return onnx.numpy_helper.to_array(tensor)

    def site(self, node: NodeProto) -> "Site":
        return Site(node, self)


@dataclass(frozen=True)
class Site:
    """A node with what is known around it, for rules to ask questions of."""

    node: NodeProto
    known: Inference

    @property
    def opset(self) -> int:
        return self.known.copy.opsets.get(self.node.domain, 1)

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return walk.attributes(self.node)

    def get(self, attribute: str, default: Any = 0) -> Any:
        return self.attributes.get(attribute, default)

    def has_input(self, index: int) -> bool:
        return index < len(self.node.input) and bool(self.node.input[index])

    def has_output(self, index: int) -> bool:
        return index < len(self.node.output) and bool(self.node.output[index])

    def type_of(self, name: str) -> ValueType:
        return self.known.declared.get(name, _UNKNOWN)

    def input(self, index: int) -> ValueType:
        """With the sizes that will be fed."""
        return self.known.sized.get(self.node.input[index], _UNKNOWN) if self.has_input(index) else _UNKNOWN

    def output(self, index: int = 0) -> ValueType:
        return self.known.sized.get(self.node.output[index], _UNKNOWN) if self.has_output(index) else _UNKNOWN

    def rank(self, index: int = 0) -> int:
        """Of an input; 0 where it is not known."""
        return len(self.input(index).dims or ())

    def constant(self, index: int) -> list[Any]:
        """The elements of a constant input; empty where it is computed."""
        value = self.known.constant(self.node.input[index]) if self.has_input(index) else None
        return [] if value is None else list(value.ravel().tolist())


def without_weights(copy: ModelGraph) -> ModelProto:
    """A copy in which the larger tensors keep only their type and shape."""
    proto = copy.edit()
    for tensor in walk.stored_tensors(proto):
        if (ValueType.of_stored(tensor).elements or 0) > SMALL_ELEMENTS:
            stub = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=tensor.dims)
            tensor.CopyFrom(stub)
            tensor.data_location = TensorProto.EXTERNAL
            tensor.external_data.add(key="location", value="left-out")
    return ModelProto.FromString(proto.SerializeToString())  # frees the memory that the weights had


def _all_types(proto: ModelProto) -> dict[str, ValueType]:
    return {name: each for _, graph in walk.graphs(proto.graph) for name, each in value_types(graph).items()}


def _standard_inference(proto: ModelProto, *, data_prop: bool) -> ModelProto:
    try:
        return onnx.shape_inference.infer_shapes(proto, data_prop=data_prop)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        return proto


def _symbolic_inference(proto: ModelProto) -> ModelProto:
    import onnx_ir
    from onnx_shape_inference import infer_symbolic_shapes

    try:
        model = infer_symbolic_shapes(onnx_ir.from_proto(proto), warn_on_missing=False, adopt_declared_symbols=False)
        inferred: ModelProto = onnx_ir.to_proto(model)
        return inferred
    except Exception:  # it raises in many ways on what it does not support, such as map types
        return _standard_inference(proto, data_prop=True)
