"""Collects the nodes of a static graph, and makes a model of them."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace

from onnx import ModelProto, NodeProto, helper, numpy_helper

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.identity import identify
from oxinb.graph.operators import schema_at
from oxinb.graph.values import Array, ValueType, declaration
from oxinb.rewrites.fixed_cache.trace import Trace
from oxinb.rewrites.patch import Patch

_RESHAPES = ("Reshape", "Expand", "Cast")


class StaticBuilder(Patch):
    """Collects the nodes of a traced call, with all that follows from its shapes as constants."""

    def __init__(self, trace: Trace, name: str = "fixed") -> None:
        owner = helper.make_node("Identity", [], [name], name)
        super().__init__(trace.graph.site(owner), walk.defined_anywhere(trace.graph.proto.graph))
        self.trace = trace
        self._made: dict[Hashable, str] = {}

    def fresh(self, hint: str) -> str:
        return super().fresh(f"{hint}_{len(self.nodes)}")

    def once(self, key: Hashable, make: Callable[[], str]) -> str:
        """Make a value the first time that its key is asked for, so that all layers share it."""
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def array(self, value: Array) -> str:
        key = value.dtype, value.shape, value.tobytes()
        return self.once(key, lambda: self.add("Constant", value=numpy_helper.from_array(value)))

    def reshape(self, value: str, *shape: int, to: str = "") -> str:
        return self.add("Reshape", value, self.constant(shape), to=to)

    def operand(self, node: NodeProto, name: str) -> str:
        """The value that the node is to read for one of its inputs: a constant, if the call decides it."""
        trace = self.trace
        return self.once(trace.known[name], lambda: self.array(trace.value(name))) if name in trace.derived else name

    def copy(self, node: NodeProto) -> None:
        """Add a traced node, in its simplest form at these shapes."""
        trace, source, output = self.trace, node.input[0] if node.input else "", node.output[0]
        shapes = [trace.shape(name) for name in node.output if name]
        if node.op_type in _RESHAPES and trace.types[source] == trace.types[output]:
            self.add("Identity", self.operand(node, source), to=output)
        elif node.op_type == "Reshape" and all(shapes[0]):
            self.reshape(self.operand(node, source), *shapes[0], to=output)
        elif node.op_type == "Concat" and all(shapes[0]):  # DirectML fuses nothing that is empty
            parts = [self.operand(node, name) for name in node.input if all(trace.shape(name))]
            self.nodes.append(walk.copy_of(node, parts))
        else:
            self.nodes.append(walk.copy_of(node, [self.operand(node, name) for name in node.input]))

    def copy_for(self, outputs: Iterable[str]) -> None:
        """Add the nodes that compute these values from the data and the weights."""
        nodes = [node for node in self.trace.nodes if node.output[0] not in self.trace.derived]
        for node in walk.needed(nodes, outputs)[0]:
            self.copy(node)


def assemble(
    trace: Trace,
    nodes: Sequence[NodeProto],
    inputs: Mapping[str, ValueType],
    outputs: Mapping[str, ValueType],
    names: Mapping[str, str],
) -> ModelGraph:
    """Make a model of the nodes that the outputs need, with the trace's weights. `names` renames its ports."""
    source, types = trace.graph, trace.types
    kept, read = walk.needed(nodes, outputs)
    proto = ModelProto(ir_version=max(source.proto.ir_version, 4), opset_import=source.proto.opset_import)
    graph = proto.graph
    graph.name = source.proto.graph.name or "fixed"
    graph.node.extend(kept)
    walk.constants_to_initializers(graph)
    for name, tensor in source.stored.items():
        if name in read:
            graph.initializer.append(tensor)
            graph.initializer[-1].name = name
    graph.input.extend(declaration(name, found) for name, found in inputs.items() if name in read)
    foreign = (name for node in kept if not schema_at(node.op_type, source.opset, node.domain) for name in node.output)
    graph.value_info.extend(declaration(name, types[name]) for name in foreign if name in types and name not in outputs)
    graph.output.extend(declaration(name, found) for name, found in outputs.items())
    taken = walk.defined(graph) | set(names.values())
    clashes = {name: walk.fresh_name(name, taken) for name in names.values() if name not in names}
    walk.rename_values(graph, clashes | dict(names))
    return replace(source, proto=proto, file_names=_file_names(proto, source), shapes={}, for_rewriting=False)


def _file_names(proto: ModelProto, source: ModelGraph) -> dict[str, str]:
    """Give the nodes their ids, and return each id's name: the file's, for a node that was kept."""
    return {id: source.file_names.get(name) or name for id, name in identify(proto).items()}
