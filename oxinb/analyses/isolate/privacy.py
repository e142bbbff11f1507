"""Takes what is the user's out of a reproducer: weights, data and the exporter's notes."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from onnx import AttributeProto, ModelProto, TensorProto, checker, numpy_helper

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Array, ValueType, is_float
from oxinb.model.inputs.given import Feeds

_SETTING_ELEMENTS = 16
_FLOAT_SETTINGS = {"Resize": 1, "Upsample": 1, "Clip": 1, "Pad": 1, "Pow": 1, "OneHot": 1, "Dropout": 1, "Range": 0}
_MOST_BYTES = 2**30


def stripped(graph: ModelGraph) -> ModelGraph:
    """Return the graph without unused functions, and without notes, in which exporters write source paths."""
    proto = graph.as_loaded().proto
    nodes = [node for _, node in walk.nodes(proto.graph)]
    unused = {(function.domain, function.name, function.overload): function for function in graph.proto.functions}
    del proto.functions[:]
    for node in nodes:
        if (function := unused.pop((node.domain, node.op_type, node.overload), None)) is not None:
            proto.functions.append(function)
            nodes += walk.function_nodes(function)
    _clear_notes(proto)
    return graph.derive(proto)


def _clear_notes(message: Any) -> None:
    for name, field in message.DESCRIPTOR.fields_by_name.items():
        if name in ("doc_string", "metadata_props", "training_info"):
            message.ClearField(name)
        elif field.message_type:
            value = getattr(message, name)
            if not hasattr(value, "DESCRIPTOR"):  # a repeated field
                for child in value:
                    _clear_notes(child)
            elif message.HasField(name):
                _clear_notes(value)


def weights(proto: ModelProto) -> Iterator[TensorProto]:
    """Yield the stored tensors, less small settings such as shapes, axes and a Resize's scales."""
    settings = set()
    for _, node in walk.nodes(proto.graph):
        settings.update(node.input[_FLOAT_SETTINGS.get(node.op_type, len(node.input)) :])
    for tensor in (tensor for _, graph in walk.graphs(proto.graph) for tensor in graph.initializer):
        elements = ValueType.of_stored(tensor).elements or 0
        setting = tensor.name in settings or tensor.data_type in (TensorProto.INT64, TensorProto.BOOL)
        if elements > (_SETTING_ELEMENTS if setting else 0):
            yield tensor


def has_other_weights(proto: ModelProto) -> bool:
    """Whether it has weights that are not replaced: sparse ones, or attributes such as a tree's values."""
    nodes = [node for _, node in walk.nodes(proto.graph)]
    in_functions = [node for function in proto.functions for node in function.node]
    holding = (AttributeProto.TENSOR, AttributeProto.TENSORS, AttributeProto.SPARSE_TENSOR, AttributeProto.STRINGS)
    return (
        any(graph.sparse_initializer for _, graph in walk.graphs(proto.graph))
        or any(node.op_type == "Constant" or any(walk.bodies(node)) for node in in_functions)
        or any(
            node.domain == "ai.onnx.ml"
            or any(attribute.type in holding and attribute.name != "activations" for attribute in node.attribute)
            for node in nodes + in_functions
            if node.op_type != "ConstantOfShape"
        )
    )


def with_random_weights(graph: ModelGraph, seed: int) -> ModelGraph | None:
    """Return a copy with random weights of about the same size. None if one cannot be replaced."""
    proto, random = graph.edit(), np.random.default_rng([seed, 1])
    if sum(ValueType.of_stored(weight).bytes or 0 for weight in weights(proto)) > _MOST_BYTES:
        return None
    for tensor in weights(proto):
        try:
            replacement = _lookalike(graph.read(tensor), random)
        except (checker.ValidationError, OSError, ValueError):
            return None
        if replacement is None:
            return None
        tensor.CopyFrom(numpy_helper.from_array(replacement, tensor.name))
    return graph.derive(proto)


def random_feeds(feeds: Feeds, seed: int) -> Feeds | None:
    """Return random inputs of about the same size. None if one cannot be replaced."""
    random = np.random.default_rng([seed, 2])
    made = {name: _lookalike(value, random) if isinstance(value, np.ndarray) else None for name, value in feeds.items()}
    return None if any(value is None for value in made.values()) else made


def _lookalike(array: Array, random: np.random.Generator) -> Array | None:
    """Make a random array that keeps only the rough size and signs of floats, or the range of integers."""
    if not array.size:
        return array
    if array.dtype.kind == "b":
        return np.asarray(random.random(array.shape) < 0.5)
    if is_float(array.dtype):
        finite = array[np.isfinite(array)].astype(np.float64)
        scale = float(f"{np.abs(finite).mean():.0e}") if finite.size else 1.0
        values = random.standard_normal(array.shape) if (finite < 0).any() else random.uniform(0.5, 1.5, array.shape)
        with np.errstate(over="ignore"):
            return np.asarray(values * scale).astype(array.dtype)
    if "int" not in array.dtype.name:
        return None
    low, high = int(array.min()), int(array.max())
    if low == high:  # or the one value would come back
        low, high = min(low, 0), max(high, 1)
    return np.asarray(random.integers(low, high, array.shape, np.int64 if low < 0 else np.uint64, True)).astype(
        array.dtype
    )
