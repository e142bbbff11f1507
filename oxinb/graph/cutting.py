"""Cuts some nodes out of a model, as a model of their own."""

from collections.abc import Iterable, Mapping, Sequence

from onnx import ModelProto, NodeProto, ValueInfoProto, helper, numpy_helper

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Array, ValueType


def declaration(name: str, value_type: ValueType | None) -> ValueInfoProto:
    """A value's declaration. Without a type it is by name only, which is enough for an output."""
    if value_type is None or not value_type.element:
        return ValueInfoProto(name=name)
    declared = helper.make_tensor_type_proto(value_type.element, value_type.dims)
    if value_type.key:
        declared = helper.make_map_type_proto(value_type.key, declared)
    wrap = {"sequence": helper.make_sequence_type_proto, "optional": helper.make_optional_type_proto}
    return helper.make_value_info(name, wrap[value_type.kind](declared) if value_type.kind in wrap else declared)


class Cutter:
    """Indexes a model once, so that each cut costs only its own size."""

    def __init__(self, copy: ModelGraph) -> None:
        self._copy = copy
        graphs = [graph for _, graph in walk.graphs(copy.proto.graph)]
        self._weights = {each.name: each for graph in graphs for each in graph.initializer}
        self._sparse = {each.values.name: each for graph in graphs for each in graph.sparse_initializer}

    def needs(self, nodes: Sequence[NodeProto]) -> list[str]:
        """The values that the nodes must be fed."""
        return [name for name in _outside_reads(nodes) if name not in self._weights and name not in self._sparse]

    def cut(
        self,
        nodes: Sequence[NodeProto],
        outputs: Iterable[str],
        types: Mapping[str, ValueType],
        constants: Mapping[str, Array] | None = None,
    ) -> ModelProto:
        """What the nodes read becomes an input of the given type, unless it is a weight or among `constants`."""
        source, constants = self._copy.proto, constants or {}
        # Before IR version 4 every weight had to be an input too.
        model = ModelProto(ir_version=max(source.ir_version, 4), opset_import=source.opset_import)
        model.functions.extend(source.functions)
        graph = model.graph
        graph.name = "part"
        graph.node.extend(nodes)
        for name in _outside_reads(nodes):
            if name in self._weights:
                graph.initializer.append(self._weights[name])
            elif name in self._sparse:
                graph.sparse_initializer.append(self._sparse[name])
            elif name in constants:
                graph.initializer.append(numpy_helper.from_array(constants[name], name))
            else:
                graph.input.append(declaration(name, types.get(name)))
        graph.output.extend(declaration(name, types.get(name)) for name in outputs)
        return model


def _outside_reads(nodes: Sequence[NodeProto]) -> list[str]:
    produced = {name for node in nodes for name in node.output}
    return list(dict.fromkeys(name for node in nodes for name in walk.reads(node) if name not in produced))
