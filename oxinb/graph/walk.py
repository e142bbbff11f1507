"""Walks over an ONNX graph and the graphs nested in it."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import onnx
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, StringStringEntryProto, TensorProto, ValueInfoProto

MAIN = "main"


def bodies(node: NodeProto) -> Iterator[tuple[str, GraphProto]]:
    """The graphs that a node holds, each with the name of its attribute."""
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH:
            yield attribute.name, attribute.g


def graphs(graph: GraphProto, path: str = MAIN) -> Iterator[tuple[str, GraphProto]]:
    """Every graph, outermost first, with a path such as `main/n3:body`."""
    yield path, graph
    for node in graph.node:
        for name, body in bodies(node):
            yield from graphs(body, f"{path}/{node.name}:{name}")


def nodes(graph: GraphProto, path: str = MAIN) -> Iterator[tuple[str, NodeProto]]:
    """Every node with the path of its graph; a node comes just before those of its bodies."""
    for node in graph.node:
        yield path, node
        for name, body in bodies(node):
            yield from nodes(body, f"{path}/{node.name}:{name}")


def owner(path: str) -> str | None:
    """The id of the node that holds the graph at `path`."""
    return None if path == MAIN else path.rpartition("/")[2].partition(":")[0]


def given(graph: GraphProto) -> list[str]:
    """The names that exist before any node of the graph has run."""
    return [*(value.name for value in graph.input), *weight_names(graph)]


def defined(graph: GraphProto) -> set[str]:
    """Every name that the graph itself defines; those of its bodies are not included."""
    return {*given(graph), *(name for node in graph.node for name in node.output if name)}


def defined_anywhere(graph: GraphProto) -> set[str]:
    """Every name that the graph or any of its bodies defines."""
    return {name for _, each in graphs(graph) for name in defined(each)}


def producers(graph: GraphProto) -> dict[str, NodeProto]:
    """The node that makes each value, in the graph and its bodies."""
    return {name: node for _, node in nodes(graph) for name in node.output if name}


def weight_names(graph: GraphProto) -> list[str]:
    return [*(each.name for each in graph.initializer), *(each.values.name for each in graph.sparse_initializer)]


def captured(node: NodeProto) -> list[str]:
    """The outer values that a node's bodies read."""
    names: dict[str, None] = {}
    for _, body in bodies(node):
        local = defined(body)
        used = [*(name for inner in body.node for name in reads(inner)), *(out.name for out in body.output)]
        names.update((name, None) for name in used if name not in local)
    return list(names)


def reads(node: NodeProto) -> list[str]:
    """Every value that a node needs, including those that only its bodies name."""
    return [*filter(None, node.input), *captured(node)]


def function_nodes(function: onnx.FunctionProto) -> Iterator[NodeProto]:
    for node in function.node:
        yield node
        yield from (inner for _, body in bodies(node) for _, inner in nodes(body))


def every_node(model: onnx.ModelProto) -> Iterator[NodeProto]:
    """Those of the graph, of its bodies and of the local functions."""
    yield from (node for _, node in nodes(model.graph))
    for function in model.functions:
        yield from function_nodes(function)


def stored_tensors(model: onnx.ModelProto, *, sparse: bool = False) -> Iterator[TensorProto]:
    """Initializers and tensor attributes, wherever they are. `sparse` adds the two parts of each sparse one."""
    every_graph, sparse_tensors = [model.graph], []
    for attribute in (each for node in every_node(model) for each in node.attribute):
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
        yield from (part for each in sparse_tensors for part in (each.values, each.indices))


def attributes(node: NodeProto) -> dict[str, Any]:
    """A node's attributes as Python values, with text decoded."""

    def decoded(value: Any) -> Any:
        if isinstance(value, list):
            return [decoded(item) for item in value]
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return {each.name: decoded(onnx.helper.get_attribute_value(each)) for each in node.attribute}


def rename_values(graph: GraphProto, new_names: Mapping[str, str]) -> None:
    """Rename values, in place, wherever this graph and its bodies name them."""
    for _, each in graphs(graph):
        named: list[ValueInfoProto | TensorProto] = [*each.input, *each.output, *each.value_info, *each.initializer]
        for value in named + [sparse.values for sparse in each.sparse_initializer]:
            if value.name in new_names:
                value.name = new_names[value.name]
        for node in each.node:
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
    """The dense tensor that a Constant node holds; None for any other node."""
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
    for _, each in graphs(graph):
        for index in reversed(range(len(each.node))):
            if (tensor := constant_value(each.node[index])) is not None:
                each.initializer.append(tensor)
                each.initializer[-1].name = each.node[index].output[0]
                del each.node[index]


def connected_groups(size: int, pairs: Iterable[tuple[int, int]]) -> list[int]:
    """For items 0 to size - 1, the smallest item that each is connected to through `pairs`."""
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
    """Each external tensor with the entry that names its file."""
    external = (each for each in stored_tensors(model, sparse=True) if each.data_location == TensorProto.EXTERNAL)
    return [(each, entry) for each in external for entry in each.external_data if entry.key == "location"]


def needed(nodes: Sequence[NodeProto], outputs: Iterable[str]) -> tuple[list[NodeProto], set[str]]:
    """The nodes that the outputs depend on, in order, and all that is read."""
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
    """Delete from a repeated field, in place."""
    for index in reversed([index for index, entry in enumerate(entries) if unwanted(entry)]):
        del entries[index]


def copy_of(node: NodeProto, inputs: Iterable[str] | None = None) -> NodeProto:
    copy = NodeProto()
    copy.CopyFrom(node)
    copy.input[:] = node.input if inputs is None else inputs
    return copy


def fresh_name(base: str, taken: set[str]) -> str:
    """`base`, or else `base_2` and so on. The name is added to `taken`."""
    names = itertools.chain([base], (f"{base}_{number}" for number in itertools.count(2)))
    taken.add(name := next(each for each in names if each not in taken))
    return name


def connected(nodes: Sequence[NodeProto], through: Callable[[str], object] = bool) -> list[list[NodeProto]]:
    """The groups of these nodes that feed each other, by values for which `through` holds."""
    producer = {name: at for at, node in enumerate(nodes) for name in node.output if through(name)}
    pairs = ((at, producer[name]) for at, node in enumerate(nodes) for name in reads(node) if name in producer)
    groups = defaultdict(list)
    for node, group in zip(nodes, connected_groups(len(nodes), pairs), strict=True):
        groups[group].append(node)
    return list(groups.values())


def allow_unlisted_weights(model: ModelProto) -> None:
    """In place. Before IR version 4 every weight had to be an input too."""
    if model.ir_version < 4:
        model.ir_version = 4
        for _, graph in graphs(model.graph):
            remove_named(graph.input, set(weight_names(graph)))


def remove_named(entries: Any, names: Collection[str]) -> None:
    remove(entries, lambda each: each.name in names)
