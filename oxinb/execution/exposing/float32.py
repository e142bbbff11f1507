"""A float16 model in float32, which shows how large its tensors would be if nothing overflowed."""

from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper

from oxinb.graph import walk
from oxinb.rewrites.retyping import TYPE_ATTRIBUTES


def has_float16(model: ModelProto) -> bool:
    attributes = (attribute for _, node in walk.nodes(model.graph) for attribute in node.attribute)
    casts = (attribute.i for attribute in attributes if attribute.name in TYPE_ATTRIBUTES)
    stored = (tensor.data_type for tensor in walk.stored_tensors(model))
    return TensorProto.FLOAT16 in {*casts, *stored, *(value.type.tensor_type.elem_type for value in model.graph.input)}


def widened_value(value: Any) -> Any:
    if isinstance(value, list):
        return [widened_value(item) for item in value]
    return value.astype(np.float32) if isinstance(value, np.ndarray) and value.dtype == np.float16 else value


def widen(model: ModelProto) -> None:
    """Turn every float16 of a model into float32, in place: its inputs, outputs and bodies too.

    Weights are cast by a node, because they may be in another file.
    """
    for _, graph in walk.graphs(model.graph):
        for value in (*graph.input, *graph.output, *graph.value_info):
            for tensor in (value.type.tensor_type, value.type.sequence_type.elem_type.tensor_type):
                if tensor.elem_type == TensorProto.FLOAT16:
                    tensor.elem_type = TensorProto.FLOAT
        for attribute in (attribute for node in graph.node for attribute in node.attribute):
            if attribute.name in TYPE_ATTRIBUTES and attribute.i == TensorProto.FLOAT16:
                attribute.i = TensorProto.FLOAT
            elif attribute.t.data_type == TensorProto.FLOAT16 and not attribute.t.external_data:
                attribute.t.CopyFrom(numpy_helper.from_array(widened_value(numpy_helper.to_array(attribute.t))))
        casts = []
        for weight in graph.initializer:
            if weight.data_type == TensorProto.FLOAT16:
                name, weight.name = weight.name, f"{weight.name}::float16"
                casts.append(helper.make_node("Cast", [weight.name], [name], to=TensorProto.FLOAT))
        if casts:
            walk.replace_nodes(graph, [*casts, *graph.node])
