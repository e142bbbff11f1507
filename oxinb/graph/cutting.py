"""Cuts some nodes out of a model, as a model of their own. A cut costs only its own size."""

from collections.abc import Iterable, Mapping, Sequence

from onnx import ModelProto, NodeProto, numpy_helper

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Array, ValueType, declaration


def fed_values(graph: ModelGraph, nodes: Sequence[NodeProto]) -> list[str]:
    """The values that the nodes must be fed."""
    return [name for name in _outside_reads(nodes) if name not in graph.weights and name not in graph.sparse_weights]


def cut(
    graph: ModelGraph,
    nodes: Sequence[NodeProto],
    outputs: Iterable[str],
    types: Mapping[str, ValueType],
    constants: Mapping[str, Array] | None = None,
) -> ModelProto:
    """What the nodes read becomes an input of the given type, unless it is a weight or among `constants`."""
    source, constants = graph.proto, constants or {}
    # Before IR version 4 every weight had to be an input too.
    model = ModelProto(ir_version=max(source.ir_version, 4), opset_import=source.opset_import)
    model.functions.extend(source.functions)
    part = model.graph
    part.name = "part"
    part.node.extend(nodes)
    for name in _outside_reads(nodes):
        if name in graph.weights:
            part.initializer.append(graph.weights[name])
        elif name in graph.sparse_weights:
            part.sparse_initializer.append(graph.sparse_weights[name])
        elif name in constants:
            part.initializer.append(numpy_helper.from_array(constants[name], name))
        else:
            part.input.append(declaration(name, types.get(name)))
    part.output.extend(declaration(name, types.get(name)) for name in outputs)
    return model


def _outside_reads(nodes: Sequence[NodeProto]) -> list[str]:
    produced = {name for node in nodes for name in node.output}
    return list(dict.fromkeys(name for node in nodes for name in walk.reads(node) if name not in produced))
