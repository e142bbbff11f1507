"""Tells the node that makes a NaN or Inf from those that pass one on, or that hold a mask of -inf."""

import numpy as np
from onnx import NodeProto, TensorProto, checker

from oxinb.execution.exposing.pieces import Values
from oxinb.execution.judging.difference import as_tensor, without_reference
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Array


def makes_non_finite(graph: ModelGraph, node: NodeProto, tensor: str, values: Values) -> bool:
    """Whether the node makes a tensor's NaN or Inf, rather than passes it on. Turning Inf into NaN counts."""
    made, names = as_tensor(values[tensor])[0], walk.reads(node)
    stored = [graph.weights[name] for name in names if name in graph.weights] + _tensors_held_by(node)
    given = [
        without_reference(value) for value in (*map(values.get, names), *(_read(graph, weight) for weight in stored))
    ]
    if any(found.nan for found in given):
        return False
    if np.isnan(made).any():
        return True
    is_mask = tensor in graph.constants and not (made == np.inf).any()
    return not is_mask and not any(found.inf for found in given)


def _read(graph: ModelGraph, stored: TensorProto) -> Array | None:
    try:
        return graph.read(stored)
    except (OSError, ValueError, checker.ValidationError):
        return None


def _tensors_held_by(node: NodeProto) -> list[TensorProto]:
    """List the tensors in a node's attributes and bodies."""
    held = [attribute.t for attribute in node.attribute if attribute.HasField("t")]
    for _, body in walk.bodies(node):
        held += [*body.initializer, *(tensor for inner in body.node for tensor in _tensors_held_by(inner))]
    return held
