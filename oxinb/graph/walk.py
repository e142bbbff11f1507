"""Walks over an ONNX graph and the graphs nested in it."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, StringStringEntryProto, TensorProto, ValueInfoProto

MAIN = "main"


def bodies(node: NodeProto) -> Iterator[tuple[str, GraphProto]]:
    """Yield the graphs that a node holds, each with the name of its attribute."""
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield attribute.name, attribute.g


def graphs(graph: GraphProto, path: str = MAIN) -> Iterator[tuple[str, GraphProto]]:
    """Yield every graph, outermost first, with a path such as `main/n3:body`."""
    yield path, graph
    for node in graph.node:
        for name, body in bodies(node):
            yield from graphs(body, f"{path}/{node.name}:{name}")


def nodes(graph: GraphProto, path: str = MAIN) -> Iterator[tuple[str, NodeProto]]:
    """Yield every node with the path of its graph. A node comes just before those of its bodies."""
    for node in graph.node:
        yield path, node
        for name, body in bodies(node):
            yield from nodes(body, f"{path}/{node.name}:{name}")


def owner(path: str) -> str | None:
    """Return the id of the node that holds the graph at `path`."""
    return None if path == MAIN else path.rpartition("/")[2].partition(":")[0]


def given(graph: GraphProto) -> list[str]:
    """List the names that exist before any node of the graph has run: its inputs and weights."""
    return [*(value.name for value in graph.input), *weight_names(graph)]


def defined(graph: GraphProto) -> set[str]:
    """Return every name that the graph itself defines, without those of its bodies."""
    return {*given(graph), *(name for node in graph.node for name in node.output if name)}


def defined_anywhere(graph: GraphProto) -> set[str]:
    """Return every name that the graph or any of its bodies defines."""
    return {name for _, scope in graphs(graph) for name in defined(scope)}


def producers(graph: GraphProto) -> dict[str, NodeProto]:
    """Map each value of the graph and its bodies to the node that makes it."""
    return {name: node for _, node in nodes(graph) for name in node.output if name}


def weight_names(graph: GraphProto) -> list[str]:
    return [
        *(weight.name for weight in graph.initializer),
        *(sparse.values.name for sparse in graph.sparse_initializer),
    ]


def captured(node: NodeProto) -> list[str]:
    """List the outer values that a node's bodies read."""
    names: dict[str, None] = {}
    for _, body in bodies(node):
        local = defined(body)
        used = [*(name for inner in body.node for name in reads(inner)), *(out.name for out in body.output)]
        names.update((name, None) for name in used if name not in local)
    return list(names)


def reads(node: NodeProto) -> list[str]:
    """List every value that a node needs, including those that only its bodies name."""
    return [*filter(None, node.input), *captured(node)]


def function_nodes(function: onnx.FunctionProto) -> Iterator[NodeProto]:
    for node in function.node:
        yield node
        yield from (inner for _, body in bodies(node) for _, inner in nodes(body))


def every_node(model: onnx.ModelProto) -> Iterator[NodeProto]:
    """Yield the nodes of the graph, of its bodies and of the local functions."""
    yield from (node for _, node in nodes(model.graph))
    for function in model.functions:
        yield from function_nodes(function)


def stored_tensors(model: onnx.ModelProto, *, sparse: bool = False) -> Iterator[TensorProto]:
    """Yield all initializers and tensor attributes. `sparse` adds the values and indices of sparse ones."""
    every_graph, sparse_tensors = [model.graph], []
    for attribute in (attribute for node in every_node(model) for attribute in node.attribute):
        if attribute.type == AttributeProto.GRAPH:
            every_graph.append(attribute.g)
        elif attribute.type == AttributeProto.TENSOR and not attribute.ref_attr_name:
            yield attribute.t
        elif attribute.type == AttributeProto.SPARSE_TENSOR:
            sparse_tensors.append(attribute.sparse_tensor)
    for graph in every_graph:
        yield from graph.initializer
        sparse_tensors += graph.sparse_initializer
    if sparse:
        yield from (part for tensor in sparse_tensors for part in (tensor.values, tensor.indices))


def attributes(node: NodeProto) -> dict[str, Any]:
    """Return a node's attributes as Python values, with text decoded."""

    def decoded(value: Any) -> Any:
        if isinstance(value, list):
            return [decoded(item) for item in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return {attribute.name: decoded(onnx.helper.get_attribute_value(attribute)) for attribute in node.attribute}


def rename_values(graph: GraphProto, new_names: Mapping[str, str]) -> None:
    """Rename values, in place, wherever this graph and its bodies name them."""
    for _, scope in graphs(graph):
        named: list[ValueInfoProto | TensorProto] = [*scope.input, *scope.output, *scope.value_info, *scope.initializer]
        for value in named + [sparse.values for sparse in scope.sparse_initializer]:
            if value.name in new_names:
                value.name = new_names[value.name]
        for node in scope.node:
            for names in (node.input, node.output):
                for index, name in enumerate(names):
                    if name in new_names:
                        names[index] = new_names[name]


def replace_nodes(graph: GraphProto, new_nodes: Sequence[NodeProto]) -> None:
    """Make `new_nodes` the graph's nodes. They are copied, so earlier references no longer edit the graph."""
    old = len(graph.node)
    graph.node.extend(new_nodes)
    del graph.node[:old]


def constant_value(node: NodeProto) -> TensorProto | None:
    """Return the dense tensor that a Constant node holds; None for any other node."""
    if node.op_type != "Constant" or node.domain or len(node.attribute) != 1 or len(node.output) != 1:
        return None
    value = onnx.helper.get_attribute_value(node.attribute[0])
    kind = node.attribute[0].name.removeprefix("value_").removesuffix("s")
    element = {"float": TensorProto.FLOAT, "int": TensorProto.INT64, "string": TensorProto.STRING}.get(kind)
    if element is None:
        return value if isinstance(value, TensorProto) else None
    dims, values = ([len(value)], value) if isinstance(value, list) else ([], [value])
    return onnx.helper.make_tensor(node.output[0], element, dims, values)


def constants_to_initializers(graph: GraphProto) -> None:
    """Turn Constant nodes into initializers, in place, as the runtime does when it loads a model."""
    for _, scope in graphs(graph):
        for index in reversed(range(len(scope.node))):
            if (tensor := constant_value(scope.node[index])) is not None:
                scope.initializer.append(tensor)
                scope.initializer[-1].name = scope.node[index].output[0]
                del scope.node[index]


def connected_groups(size: int, pairs: Iterable[tuple[int, int]]) -> list[int]:
    """Give each item from 0 to size - 1 the smallest item that it is connected to through `pairs`."""
    leader = list(range(size))

    def find(item: int) -> int:
        while leader[item] != item:
            leader[item] = leader[leader[item]]
            item = leader[item]
        return item

    for pair in pairs:
        low, high = sorted(map(find, pair))
        leader[high] = low
    return [find(item) for item in range(size)]


def external_tensors(model: ModelProto) -> list[tuple[TensorProto, StringStringEntryProto]]:
    """List each external tensor with the entry that names its file."""
    external = (tensor for tensor in stored_tensors(model, sparse=True) if tensor.data_location == TensorProto.EXTERNAL)
    return [(tensor, entry) for tensor in external for entry in tensor.external_data if entry.key == "location"]


def needed(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> tuple[list[NodeProto], set[str]]:
    """Return the nodes that the outputs depend on, in order, and the outputs with all that those nodes read."""
    read, kept = set(outputs), []
    for node in reversed(nodes):
        if not read.isdisjoint(node.output):
            kept.append(node)
            read.update(reads(node))
    return kept[::-1], read


def substitute(graph: GraphProto, replacement: Callable[[NodeProto, GraphProto], Sequence[NodeProto]]) -> int:
    """Replace, in place and bodies first, each node for which `replacement` gives any. Returns how many there were."""
    nodes, replaced = list[NodeProto](), 0
    for node in graph.node:
        replaced += sum(substitute(body, replacement) for _, body in bodies(node))
        new = replacement(node, graph)
        replaced += bool(new)
        nodes += new or [node]
    if replaced:
        replace_nodes(graph, nodes)
    return replaced


def remove(entries: Any, unwanted: Callable[[Any], object]) -> None:
    """Delete the `unwanted` entries from a repeated field, in place."""
    for index in reversed([index for index, entry in enumerate(entries) if unwanted(entry)]):
        del entries[index]


def copy_of(node: NodeProto, inputs: Iterable[str] | None = None) -> NodeProto:
    copy = NodeProto()
    copy.CopyFrom(node)
    copy.input[:] = node.input if inputs is None else inputs
    return copy


def fresh_name(base: str, taken: set[str]) -> str:
    """Return `base`, or else `base_2` and so on, and add the name to `taken`."""
    names = itertools.chain([base], (f"{base}_{number}" for number in itertools.count(2)))
    taken.add(name := next(candidate for candidate in names if candidate not in taken))
    return name


def connected(nodes: Sequence[NodeProto], through: Callable[[str], object] = bool) -> list[list[NodeProto]]:
    """Group the nodes that feed each other, counting only the values for which `through` holds."""
    producer = {name: at for at, node in enumerate(nodes) for name in node.output if through(name)}
    pairs = ((at, producer[name]) for at, node in enumerate(nodes) for name in reads(node) if name in producer)
    groups = defaultdict(list)
    for node, group in zip(nodes, connected_groups(len(nodes), pairs), strict=True):
        groups[group].append(node)
    return list(groups.values())


def allow_unlisted_weights(model: ModelProto) -> None:
    """Raise the IR version to 4 in place, from which a weight need not be an input too."""
    if model.ir_version < 4:
        model.ir_version = 4
        for _, graph in graphs(model.graph):
            remove_named(graph.input, set(weight_names(graph)))


def remove_named(entries: Any, names: Collection[str]) -> None:
    remove(entries, lambda entry: entry.name in names)
