"""Tells the node that makes a NaN or Inf from those that pass one on, or that hold a mask of -inf."""

from typing import Any

import numpy as np
from onnx import NodeProto, TensorProto, checker, numpy_helper

from oxinb.analyses.layers.pieces import Values
from oxinb.execution.difference import as_tensor, unreferenced
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph


class Origins:
    def __init__(self, copy: ModelGraph) -> None:
        graph = copy.proto.graph
        self._folder = str(copy.weights_folder or "")
        self._weights = {each.name: each for each in graph.initializer}
        self._constant = set(self._weights)
        for node in graph.node:
            if self._constant.issuperset(walk.reads(node)):
                self._constant.update(node.output)

    def begins_at(self, node: NodeProto, tensor: str, values: Values) -> bool:
        """For a tensor that is not finite. An Inf that turns into NaN counts too."""
        made = as_tensor(values[tensor])[0]
        names = walk.reads(node)
        stored = [self._weights[name] for name in names if name in self._weights] + _held_by(node)
        given = [unreferenced(each) for each in (*(values.get(name) for name in names), *map(self._read, stored))]
        if any(each.nan for each in given):
            return False
        if np.isnan(made).any():
            return True
        is_mask = tensor in self._constant and not (made == np.inf).any()
        return not is_mask and not any(each.inf for each in given)

    def _read(self, stored: TensorProto) -> Any:
        own = TensorProto()
        own.CopyFrom(stored)  # reading external data changes the tensor
        try:
            return numpy_helper.to_array(own, self._folder)
        except (OSError, ValueError, checker.ValidationError):
            return None


def _held_by(node: NodeProto) -> list[TensorProto]:
    held = [attribute.t for attribute in node.attribute if attribute.HasField("t")]
    for _, body in walk.bodies(node):
        held += [*body.initializer, *(each for inner in body.node for each in _held_by(inner))]
    return held
