"""Cuts some nodes out of a model, as a model of their own. A cut costs only its own size."""

from collections.abc import Iterable, Mapping, Sequence

from onnx import ModelProto, NodeProto, numpy_helper

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Array, ValueType, declaration


def fed_values(graph: ModelGraph, nodes: Sequence[NodeProto]) -> list[str]:
    """List the values that the nodes must be fed: what they read from outside, less the weights."""
    return [name for name in _outside_reads(nodes) if name not in graph.weights and name not in graph.sparse_weights]


def cut(
    graph: ModelGraph,
    nodes: Sequence[NodeProto],
    outputs: Iterable[str],
    types: Mapping[str, ValueType],
    constants: Mapping[str, Array] | None = None,
) -> ModelProto:
    """Make a model of the nodes. What they read becomes an input, unless it is a weight or among `constants`."""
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


def cut_into_stages(
    graph: ModelGraph, stages: Sequence[Sequence[NodeProto]], types: Mapping[str, ValueType]
) -> list[ModelProto]:
    """Make a model of each group of nodes, which gives the values that another group reads or the whole gives.

    The last one also gives those outputs of the whole that are weights.
    """
    wanted = {*graph.outputs, *(name for nodes in stages for name in fed_values(graph, nodes))}
    models = [cut(graph, nodes, [n for node in nodes for n in node.output if n in wanted], types) for nodes in stages]
    for name in graph.outputs:
        if name in graph.weights and models:
            last = models[-1].graph
            last.output.append(declaration(name, types.get(name)))
            if name not in walk.weight_names(last):
                last.initializer.append(graph.weights[name])
    return models


def _outside_reads(nodes: Sequence[NodeProto]) -> list[str]:
    """List the values that the nodes read and do not make."""
    produced = {name for node in nodes for name in node.output}
    return list(dict.fromkeys(name for node in nodes for name in walk.reads(node) if name not in produced))
