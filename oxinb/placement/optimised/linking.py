"""Links the runtime's nodes back to the file's, through node ids and value names."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from onnx import GraphProto, NodeProto

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph

_ID_IN_NAME = re.compile(r"(?<![A-Za-z0-9])n\d+(?![A-Za-z0-9])")
INLINED = re.compile(r"^(_if_(then|else)_branch_|_inlfunc_SequenceMap_(token_\d+_)?)+")
_DO_NOTHING = ("Identity", "Dropout")


@dataclass(frozen=True)
class Link:
    """`id` is the file's for a node that survives or takes a node's place, and `n7.2` for one of several from n7."""

    id: str
    runtime_name: str
    sources: list[str]


def possible_producers(file: ModelGraph, name: str) -> Iterator[NodeProto]:
    """The node that produces a value, then those that would if it, an If or a no-op, were optimised away."""
    if node := file.producers.get(name):
        yield node
        if node.op_type in (*_DO_NOTHING, "Cast"):
            yield from possible_producers(file, node.input[0])
        for _, branch in walk.bodies(node) if node.op_type == "If" else ():
            yield from possible_producers(file, branch.output[list(node.output).index(name)].name)


def link(file: ModelGraph, placed: GraphProto) -> dict[str, Link]:
    """Name each node of `placed` by its id, in place, and return the links by id."""
    nodes = [node for _, node in walk.nodes(placed)]
    restore_inlined_names(file, placed)
    own = surviving_ids(file, nodes)
    sources = _sources(file, placed, nodes, own)
    survivors = set(own.values())
    made_from = Counter(each[0] for index, each in enumerate(sources) if each and index not in own)
    numbering: Counter[str] = Counter()
    links = {}
    for index, node in enumerate(nodes):
        first = sources[index][0] if sources[index] else "runtime"
        if index in own or (made_from[first] == 1 and first not in survivors):
            new_id = first
        else:
            numbering[first] += 1
            new_id = f"{first}.{numbering[first]}"
        links[new_id] = Link(new_id, node.name, sources[index])
        node.name = new_id
    return links


def restore_inlined_names(file: ModelGraph, placed: GraphProto) -> None:
    """When it inlines the branch of a constant If or the body of a SequenceMap, the runtime prefixes its values."""
    defined = {name for _, node in walk.nodes(placed) for name in node.output}
    plain = {name: INLINED.sub("", name) for name in defined}
    if restored := {
        old: new for old, new in plain.items() if old != new and new in file.declared and new not in defined
    }:
        walk.rename_values(placed, restored)


def surviving_ids(file: ModelGraph, nodes: list[NodeProto]) -> dict[int, str]:
    """By position, the nodes that are still the file's, though perhaps under another name."""
    found = {node.name: index for index, node in enumerate(nodes) if node.name in file.by_id}
    for index, node in enumerate(nodes):
        if node.name in file.by_id:
            continue
        candidates = [file.by_id[each] for each in _ID_IN_NAME.findall(node.name) if each in file.by_id]
        if INLINED.match(node.name) and INLINED.sub("", node.name) not in file.by_id:
            candidates += [each for name in node.output for each in possible_producers(file, name)]
        if alike := [each for each in candidates if each.op_type == node.op_type]:
            inputs = set(node.input)
            found.setdefault(max(alike, key=lambda each: len(inputs.intersection(each.input))).name, index)
    return {index: node_id for node_id, index in found.items()}


def _sources(file: ModelGraph, placed: GraphProto, nodes: list[NodeProto], own: dict[int, str]) -> list[list[str]]:
    alive = {name for _, each in walk.graphs(placed) for name in walk.given(each)}
    alive.update(name for node in nodes for name in node.output)
    survivors = set(own.values())
    position = {name: index for index, name in enumerate(file.by_id)}
    sources = []
    for index, node in enumerate(nodes):
        found = sorted(_absorbed(file, node, alive, survivors), key=position.__getitem__)
        if index in own:
            found.insert(0, own[index])
        elif not found:  # made beside a surviving node, such as a Transpose moved past it
            found = [file.producers[name].name for name in node.output if name in file.producers][:1]
            found = found or [each for each in _ID_IN_NAME.findall(node.name) if each in file.by_id][:1]
        sources.append(found)
    # The inner nodes of an expanded function know no name of the file's: they belong to what they feed.
    consumer_sources: dict[str, list[str]] = {}
    for index, node in reversed(list(enumerate(nodes))):
        if not sources[index]:
            sources[index] = next((consumer_sources[n] for n in node.output if n in consumer_sources), [])
        if sources[index]:
            consumer_sources.update((name, sources[index]) for name in walk.reads(node))
    holders = {node.name: sources[index] for index, node in enumerate(nodes)}
    for index, (path, _) in enumerate(walk.nodes(placed)):
        sources[index] = sources[index] or holders.get(walk.owner(path) or "", [])
    return sources


def _absorbed(file: ModelGraph, node: NodeProto, alive: set[str], survivors: set[str]) -> set[str]:
    """The vanished nodes whose work `node` does: from its outputs back to values that still exist."""
    found: set[str] = set()
    pending = [name for name in node.output if name in file.producers]
    while pending:
        origin = file.producers[pending.pop()]
        if origin.name not in found and origin.name not in survivors:
            found.add(origin.name)
            gone = (name for name in origin.input if name not in alive)
            pending += (name for name in gone if name in file.producers and name not in file.constants)
    return {origin for origin in found if file.by_id[origin].op_type not in _DO_NOTHING} or found
