"""Gives a working copy what real files lack: sorted nodes, a plain id for each, and unique value names."""

import heapq
from collections import Counter, defaultdict
from typing import Any

from onnx import GraphProto, ModelProto, NodeProto

from oxinb.errors import OxinbError
from oxinb.graph import walk
from oxinb.wording import quoted


def text(name: str | bytes) -> str:
    """Return a name as text. Protobuf hands over bytes where it is not UTF-8."""
    return name.decode(errors="backslashreplace") if isinstance(name, bytes) else name


def standard_domain(domain: str) -> str:
    """Spell the default domain as "", which files may also call "ai.onnx"."""
    return "" if domain == "ai.onnx" else domain


def identify(model: ModelProto) -> dict[str, str]:
    """Sort the nodes and give them ids, and make value names unique, in place. Returns the file's name for each id."""
    undecodable: dict[Any, str] = {name: text(name) for name in _value_names(model.graph) if isinstance(name, bytes)}
    if undecodable:
        walk.rename_values(model.graph, undecodable)
    sort_nodes(model.graph)
    make_values_unique(model.graph)
    names = {}
    for index, (_, node) in enumerate(walk.nodes(model.graph)):
        names[f"n{index}"] = text(node.name)
        node.name = f"n{index}"
        if node.domain:
            node.domain = standard_domain(node.domain)
    for function in model.functions:
        for index, node in enumerate(walk.function_nodes(function)):
            node.name, node.domain = f"f{index}", standard_domain(node.domain)
    for opset in (*model.opset_import, *(opset for function in model.functions for opset in function.opset_import)):
        if opset.domain:
            opset.domain = standard_domain(opset.domain)
    return names


def make_values_unique(graph: GraphProto) -> None:
    """Rename, in place, values whose name another body uses too, so that one table can describe all."""
    taken = set(_value_names(graph))
    seen: set[str] = set()
    last_suffix: Counter[str] = Counter()
    for _, scope in walk.graphs(graph):
        defined = walk.defined(scope)
        new_names = {}
        for name in defined & seen:
            while (fresh := f"{name}_{last_suffix[name] + 2}") in taken:
                last_suffix[name] += 1
            taken.add(fresh)
            new_names[name] = fresh
        if new_names:
            walk.rename_values(scope, new_names)
        seen |= defined | set(new_names.values())


def _value_names(graph: GraphProto) -> list[str]:
    return [name for _, scope in walk.graphs(graph) for name in walk.defined(scope)]


def label(node: NodeProto) -> str:
    """Name a node for a message: by its own name, or else by its operator and outputs."""
    return text(node.name) or f"{text(node.op_type)} -> {', '.join(map(text, node.output))}"


def sort_nodes(graph: GraphProto) -> None:
    """Order the nodes so that each follows what it reads, keeping their order where that allows."""
    _sort(graph, outer=set())


def _sort(graph: GraphProto, outer: set[str]) -> None:
    """Sort one graph and its bodies. `outer` has the names in scope. Raises OxinbError if the wiring is broken."""
    nodes = list(graph.node)
    producer: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            if producer.setdefault(name, index) != index:
                both = quoted([label(nodes[producer[name]]), label(node)])
                raise OxinbError(f"Nodes {both} both produce '{name}'. Export the model again.")
    local = {*walk.given(graph), *producer} - outer
    outer |= local
    consumers = defaultdict(list)
    waiting = [0] * len(nodes)
    for index, node in enumerate(nodes):
        for _, body in walk.bodies(node):
            _sort(body, outer)
        for name in walk.reads(node):
            if name not in outer:
                raise OxinbError(
                    f"Node '{label(node)}' reads '{text(name)}', which no node, input or weight provides. "
                    "Export the model again."
                )
            if name in producer:
                consumers[producer[name]].append(index)
                waiting[index] += 1
    if missing := [text(output.name) for output in graph.output if output.name not in outer]:
        raise OxinbError(f"Nothing produces the output {quoted(missing)}. Export the model again.")
    outer -= local

    ready = [index for index, needs in enumerate(waiting) if not needs]
    order = []
    while ready:
        order.append(heapq.heappop(ready))
        for consumer in consumers[order[-1]]:
            waiting[consumer] -= 1
            if not waiting[consumer]:
                heapq.heappush(ready, consumer)
    if len(order) < len(nodes):
        stuck = quoted(label(node) for node, needs in zip(nodes, waiting, strict=True) if needs)
        raise OxinbError(f"The graph has a cycle, so nodes {stuck} can never run. Export the model again.")
    if order != sorted(order):
        walk.replace_nodes(graph, [nodes[index] for index in order])
