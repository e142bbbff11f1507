"""Replaces single nodes by a few others."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, helper, numpy_helper

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.site import Site


class Patch:
    """Collects the nodes that take one node's place. The last of them must produce that node's outputs."""

    def __init__(self, site: Site, taken: set[str]) -> None:
        self.site = site
        self.nodes: list[NodeProto] = []
        self._taken = taken

    def fresh(self, hint: str) -> str:
        """Make a value name that the model does not have yet."""
        return walk.fresh_name(f"{next(filter(None, self.site.node.output))}/{hint}", self._taken)

    def keep(self, *, without: tuple[str, ...] = (), **attributes: Any) -> NodeProto:
        """Add the node itself, less those attributes and with these, for the caller to edit."""
        self.nodes.append(node := walk.copy_of(self.site.node))
        walk.remove_named(node.attribute, (*without, *attributes))
        node.attribute.extend(helper.make_attribute(*attribute) for attribute in attributes.items())
        return node

    def add(self, op: str, *inputs: str, to: str | list[str] = "", **attributes: Any) -> str:
        """Add a node, and return its first output: `to`, or a fresh name. Cast's own attribute is spelt `to_`."""
        outputs = to if isinstance(to, list) else [to or self.fresh(op)]
        attributes = {key.removesuffix("_"): value for key, value in attributes.items()}
        domain, _, op = op.rpartition(".")
        name = f"{self.site.node.name}/{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, outputs, name, domain=domain, **attributes))
        return outputs[0]

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    def finish(self) -> None:
        """Make the node that was added last produce the replaced node's first output."""
        self.nodes[-1].output[0] = self.site.node.output[0]


def patched(graph: ModelGraph, nodes: Iterable[NodeProto], rewrite: Callable[[Patch], None]) -> tuple[ModelGraph, int]:
    """Apply `rewrite` to those nodes. Return the new graph, and how many were replaced.

    `rewrite` declines a node by adding nothing.
    """
    if not (ids := {node.name for node in nodes}):
        return graph, 0
    proto, taken = graph.edit(), walk.defined_anywhere(graph.proto.graph)

    def replacement(node: NodeProto, _: GraphProto) -> list[NodeProto]:
        patch = Patch(graph.site(node), taken)
        if node.name in ids:
            rewrite(patch)
        return patch.nodes

    replaced = walk.substitute(proto.graph, replacement)
    added = {node.domain for _, node in walk.nodes(proto.graph)} - {node.domain for node in graph.nodes}
    proto.opset_import.extend(helper.make_opsetid(domain, 1) for domain in added - graph.opsets.keys() - {""})
    return graph.derive(proto) if replaced else graph, replaced


def set_inputs(node: NodeProto, names: Mapping[int, str]) -> None:
    """Give a node these inputs, by position. Optional ones before them stay left out."""
    for at, name in names.items():
        node.input.extend([""] * (at + 1 - len(node.input)))
        node.input[at] = name


def standard_nodes(graph: ModelGraph, *operators: str) -> list[NodeProto]:
    """The nodes of the default domain; only those of these operators, if any is named."""
    return [node for node in graph.nodes if not node.domain and (not operators or node.op_type in operators)]


def origin(node: NodeProto) -> str:
    """The id of the file's node that this one comes from."""
    return node.name.partition("/")[0]


def node_label(site: Site) -> str:
    """Name a node for a message, by its operator and its name in the file."""
    return f"{site.node.op_type} '{site.graph.file_names.get(origin(site.node)) or origin(site.node)}'"
