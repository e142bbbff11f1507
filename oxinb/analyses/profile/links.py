"""Links the profiler's kernels to the file's nodes, through the graph that the same session saved."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from onnx import GraphProto, NodeProto

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.identity import make_values_unique
from oxinb.placement.optimised.linking import link

_BLOCKED_DOMAIN = "com.microsoft.nchwc"
_BLOCKED_SUFFIX = re.compile(r"(_bn|_mul)?_nchwc(_token_\d+)?$")
_PLAIN = re.compile(r"[\w./:-]*", re.ASCII)

Linked = tuple[NodeProto | None, list[str]]


def plainly_named(graph: ModelGraph) -> tuple[ModelGraph, dict[str, str]]:
    """Return a copy with plain value names, and the new names. The profiler writes names into JSON unescaped."""
    names = sorted(walk.defined_anywhere(graph.proto.graph))
    new = {name: f"oxinb_value_{index}" for index, name in enumerate(names) if not _PLAIN.fullmatch(name)}
    if not new:
        return graph, {}
    proto = graph.edit()
    walk.rename_values(proto.graph, new)
    return graph.derive(proto), new


def kernel_nodes(file: ModelGraph, ran: GraphProto, kernels: Sequence[Sequence[Any]]) -> list[Linked]:
    """Give each kernel its node, and the ids of the file's nodes whose work it does, unless in doubt.

    It changes `ran`.
    """
    nodes = list(walk.nodes(ran))
    names = [node.name for _, node in nodes]
    make_values_unique(ran)
    _restore_values(file, [node for _, node in nodes])
    links = link(file, ran)

    saved: dict[tuple[Any, ...], list[Linked]] = defaultdict(list)
    around: dict[str | None, tuple[str, ...]] = {None: ()}
    for name, (path, node) in zip(names, walk.nodes(ran), strict=True):
        holders = around[walk.owner(path)]
        around[node.name] = (*holders, name)
        saved[holders, name, node.op_type].append((node, links[node.name].sources))

    # The profiler calls a nameless node after its operator and index. They run in the order in which they are saved.
    known = set(names)
    profiled = defaultdict(list)
    for position, (holders, name, op, _, _) in enumerate(kernels):
        *outer, own = (label if label in known else "" for label in (*holders, name))
        profiled[tuple(outer), own, op].append(position)
    found: list[Linked] = [(None, []) for _ in kernels]
    for key, positions in profiled.items():
        candidates = saved[key]
        if len(candidates) == 1:
            candidates = candidates * len(positions)
        elif key[0] or len(candidates) != len(positions):  # in a body, the order depends on the branch taken
            alike = candidates and all(sources == candidates[0][1] for _, sources in candidates)
            candidates = [(None, candidates[0][1] if alike else [])] * len(positions)
        for position, linked in zip(positions, candidates, strict=True):
            found[position] = linked
    return found


def _restore_values(file: ModelGraph, nodes: list[NodeProto]) -> None:
    """Give values their names from the file again, in place.

    The CPU's change to a blocked layout renames values, but leaves the old names in those of its nodes.
    """

    def after(value: str, op: str) -> str:
        """Return the output of `op` if that is the value's only reader; otherwise the value itself."""
        step = file.consumers(value)
        while len(step) == 1 and step[0][0].op_type == "Identity":
            step = file.consumers(step[0][0].output[0])
        return str(step[0][0].output[0]) if len(step) == 1 and step[0][0].op_type.replace("Sum", "Add") == op else value

    old_names = {}
    for node in nodes:
        if not (node.output and node.output[0].startswith("reorder")):
            continue
        if node.name in file.by_id and file.by_id[node.name].op_type == node.op_type:
            old_names[node.output[0]] = file.by_id[node.name].output[0]
        elif node.domain == _BLOCKED_DOMAIN and (value := _BLOCKED_SUFFIX.sub("", node.name)) in file.producers:
            if node.op_type == "Conv" and len(node.input) > 3 and node.input[3]:
                value = after(value, "Add")
            activation = walk.attributes(node).get("activation")
            if activation and file.producers[value].op_type != activation:
                value = after(value, activation)
            old_names[node.output[0]] = value
    for node in nodes:
        if node.domain == _BLOCKED_DOMAIN:
            node.name = ""  # made from a value's name, which may look like a node's id
        for values in (node.input, node.output):
            values[:] = [name if name in file.producers else old_names.get(name, name) for name in values]
