"""Folds the shape arithmetic and the branches that a model's declared input shapes decide."""

import logging
import math
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from onnx import GraphProto, ModelProto, helper

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.inference import collector_paused, forget_shapes
from oxinb.graph.values import ValueType
from oxinb.rewrites.rule import CannotFix

if TYPE_CHECKING:
    import onnx_ir

_MOST_ELEMENTS = 1024  # larger constants are left for the runtime to fold, so that the file does not grow
_MOST_ROUNDS = 8

logging.getLogger("onnxscript").addHandler(logging.NullHandler())


def folded(graph: ModelGraph) -> ModelProto:
    return through_onnx_ir(graph, _fold, "The shape arithmetic could not be folded")


@collector_paused()
def through_onnx_ir(graph: ModelGraph, transform: Callable[["onnx_ir.Model"], None], failure: str) -> ModelProto:
    """Apply a library's pass. Nodes that survive keep their ids, and external weights stay references."""
    import onnx_ir

    proto = graph.as_loaded().proto
    _forget_declared_shapes(proto.graph)
    walk.allow_unlisted_weights(proto)
    try:
        model = onnx_ir.from_proto(proto)
        if graph.weights_folder:
            onnx_ir.external_data.set_base_dir(model.graph, graph.weights_folder)
        ids = {node: node.name for node in model.graph.all_nodes()}
        transform(model)
        for number, node in enumerate(model.graph.all_nodes()):
            node.name = ids.get(node) or f"{node.op_type}_folded_{number}"
        result: ModelProto = onnx_ir.to_proto(model)
    except Exception as error:  # the libraries raise in many ways on what they do not support
        raise CannotFix(f"{failure}: {error}") from error
    del result.graph.input[:]  # inference makes up names for dimensions
    result.graph.input.extend(proto.graph.input)
    _declare_outputs(result.graph, graph.proto.graph)
    del result.graph.value_info[:]
    for holder in result.graph.node:
        for _, body in walk.bodies(holder):
            _forget_declared_shapes(body)
    return result


def _fold(model: "onnx_ir.Model") -> None:
    from onnx_ir.passes.common import RemoveUnusedNodesPass
    from onnx_shape_inference import infer_symbolic_shapes
    from onnxscript.optimizer import fold_constants

    for _ in range(_MOST_ROUNDS):
        with suppress(Exception):  # only needed past operators that ONNX's own inference does not know
            infer_symbolic_shapes(model, warn_on_missing=False, adopt_declared_symbols=False)
        changed = fold_constants(
            model, onnx_shape_inference=True, output_size_limit=_MOST_ELEMENTS, should_fold=_should_fold
        ).modified
        RemoveUnusedNodesPass()(model)
        if not changed:
            break


def _should_fold(node: "onnx_ir.Node") -> bool | None:
    """Whether to fold a node: not if it is large. None leaves the choice to the library.

    The library spares quantisation, but also every ConstantOfShape, so a small one of those is folded here.
    """
    if any(value.const_value.size > _MOST_ELEMENTS for value in node.inputs if value and value.const_value is not None):
        return False
    shape = node.outputs[0].shape
    if shape is not None and shape.is_static():
        if math.prod(shape.numpy()) > _MOST_ELEMENTS:
            return False
        if node.op_type == "ConstantOfShape":
            return True
    return None


def _forget_declared_shapes(main: GraphProto) -> None:
    for _, graph in walk.graphs(main):
        del graph.value_info[:]
        forget_shapes(*graph.output)


def _declare_outputs(graph: GraphProto, before: GraphProto) -> None:
    """Give the outputs the sizes that were found, and otherwise the dimensions that they had."""
    for output, old in zip(graph.output, before.output, strict=True):
        found = ValueType.of(output.type).dims if output.type.HasField("tensor_type") else None
        output.CopyFrom(old)
        if found is None or not old.type.tensor_type.elem_type:
            continue
        declared = ValueType.of(old.type).dims
        if declared is None or len(declared) != len(found):
            declared = (None,) * len(found)
        dims = [new if isinstance(new, int) else previous for new, previous in zip(found, declared, strict=True)]
        output.type.CopyFrom(helper.make_tensor_type_proto(old.type.tensor_type.elem_type, dims))
