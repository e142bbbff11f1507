"""Probes, flips and inlines the branches that a model's If nodes take. An If is known by its first output's name."""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from oxinb.graph import walk
from oxinb.graph.cutting import cut
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import declaration
from oxinb.rewrites.patch import Patch, patched, standard_nodes

TAKEN = "oxinb::taken"


class Branch(NamedTuple):
    """One branch of an If: the name by which the If is known, and "then_branch" or "else_branch"."""

    holder: str
    attribute: str

    @property
    def other(self) -> "Branch":
        return Branch(self.holder, "else_branch" if self.attribute == "then_branch" else "then_branch")


def open_ifs(graph: ModelGraph) -> dict[str, NodeProto]:
    """Find the If nodes whose condition depends on the inputs, by name."""
    nodes = standard_nodes(graph, "If")
    return {_if_name(node): node for node in nodes if node.input[0] not in graph.constants}


def branch_probe(graph: ModelGraph) -> tuple[ModelGraph, list[Branch]]:
    """Make a model that computes only the conditions, and list all branches.

    The model's output has the positions in that list of the branches that run. An If inside a Loop or Scan is not seen.
    """
    branches: list[Branch] = []

    def add_probe(scope: GraphProto, number: int) -> tuple[list[NodeProto], set[str], str]:
        """Return the nodes that list the branches taken in a scope, the values that they read, and their output."""
        own = f"{TAKEN}{number}"
        position = numpy_helper.from_array(np.array([number], np.int64))
        added = [helper.make_node("Constant", [], [f"{own}/own"], value=position)]
        for node in (node for node in scope.node if node.op_type == "If"):
            bodies: dict[str, Any] = {}
            for attribute, body in walk.bodies(node):
                branches.append(Branch(_if_name(node), attribute))
                nodes, read, output = add_probe(body, len(branches) - 1)
                weights = [weight for weight in body.initializer if weight.name in read]
                bodies[attribute] = helper.make_graph(nodes, "probe", [], [declaration(output, None)], weights)
            added.append(helper.make_node("If", node.input, [f"{own}/{len(added)}"], **bodies))
        added.append(helper.make_node("Concat", [node.output[0] for node in added], [own], axis=0))
        return *walk.needed([*scope.node, *added], [own]), own

    nodes, _, output = add_probe(graph.proto.graph, -1)
    return graph.derive(cut(graph, nodes, [output], graph.inputs)), branches


def switch_name(holder: str) -> str:
    return f"oxinb::switch::{holder}"


def switchable(graph: ModelGraph, holders: Collection[str]) -> ModelGraph:
    """Give each of these If nodes a new boolean input of the model, which inverts its condition."""

    def replacement(patch: Patch) -> None:
        condition = patch.add("Xor", patch.site.node.input[0], switch_name(_if_name(patch.site.node)))
        patch.keep().input[0] = condition

    proto = patched(graph, (node for name, node in open_ifs(graph).items() if name in holders), replacement)[0].edit()
    proto.graph.input.extend(
        helper.make_tensor_value_info(switch_name(holder), TensorProto.BOOL, []) for holder in holders
    )
    return graph.derive(proto)


def with_branches_inlined(graph: ModelGraph, taken: Collection[Branch]) -> ModelGraph:
    """Replace each If that took a branch by that branch's nodes."""

    def replacement(node: NodeProto, scope: GraphProto) -> list[NodeProto]:
        for body in (body for attribute, body in walk.bodies(node) if Branch(_if_name(node), attribute) in taken):
            scope.initializer.extend(body.initializer)
            pairs = enumerate(zip(body.output, node.output, strict=True))
            return [
                *body.node,
                *(helper.make_node("Identity", [a.name], [b], f"{node.name}/{at}") for at, (a, b) in pairs if b),
            ]
        return []

    walk.substitute((proto := graph.edit()).graph, replacement)
    return graph.derive(proto)


def _if_name(node: NodeProto) -> str:
    return next(filter(None, node.output), node.name)
