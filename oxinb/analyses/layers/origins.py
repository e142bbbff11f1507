"""Tells the node that makes a NaN or Inf from those that pass one on, or that hold a mask of -inf."""

import numpy as np
from onnx import NodeProto, TensorProto, checker

from oxinb.execution.exposing.pieces import Values
from oxinb.execution.judging.difference import as_tensor, unreferenced
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Array


def begins_at(graph: ModelGraph, node: NodeProto, tensor: str, values: Values) -> bool:
    """For a tensor that is not finite. An Inf that turns into NaN counts too."""
    made, names = as_tensor(values[tensor])[0], walk.reads(node)
    stored = [graph.weights[name] for name in names if name in graph.weights] + _held_by(node)
    given = [unreferenced(each) for each in (*map(values.get, names), *(_read(graph, each) for each in stored))]
    if any(each.nan for each in given):
        return False
    if np.isnan(made).any():
        return True
    is_mask = tensor in graph.constants and not (made == np.inf).any()
    return not is_mask and not any(each.inf for each in given)


def _read(graph: ModelGraph, stored: TensorProto) -> Array | None:
    try:
        return graph.read(stored)
    except (OSError, ValueError, checker.ValidationError):
        return None


def _held_by(node: NodeProto) -> list[TensorProto]:
    held = [attribute.t for attribute in node.attribute if attribute.HasField("t")]
    for _, body in walk.bodies(node):
        held += [*body.initializer, *(each for inner in body.node for each in _held_by(inner))]
    return held
