"""Shows, steers and inlines the branches that a model's If nodes take. An If goes by the name of its first output."""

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
    holder: str
    attribute: str

    @property
    def other(self) -> "Branch":
        return Branch(self.holder, "else_branch" if self.attribute == "then_branch" else "then_branch")


def open_ifs(graph: ModelGraph) -> dict[str, NodeProto]:
    """Those whose condition depends on the inputs."""
    nodes = standard_nodes(graph, "If")
    return {_holder(node): node for node in nodes if node.input[0] not in graph.constants}


def branch_probe(graph: ModelGraph) -> tuple[ModelGraph, list[Branch]]:
    """A model that computes only the conditions, and gives the positions in the list of the branches that run.

    An If inside a Loop or Scan is not seen.
    """
    branches: list[Branch] = []

    def probed(scope: GraphProto, number: int) -> tuple[list[NodeProto], set[str], str]:
        own = f"{TAKEN}{number}"
        added = [
            helper.make_node(
                "Constant", [], [f"{own}/own"], value=numpy_helper.from_array(np.array([number], np.int64))
            )
        ]
        for node in (each for each in scope.node if each.op_type == "If"):
            bodies: dict[str, Any] = {}
            for attribute, body in walk.bodies(node):
                branches.append(Branch(_holder(node), attribute))
                nodes, read, output = probed(body, len(branches) - 1)
                weights = [each for each in body.initializer if each.name in read]
                bodies[attribute] = helper.make_graph(nodes, "probe", [], [declaration(output, None)], weights)
            added.append(helper.make_node("If", node.input, [f"{own}/{len(added)}"], **bodies))
        added.append(helper.make_node("Concat", [node.output[0] for node in added], [own], axis=0))
        return *walk.needed([*scope.node, *added], [own]), own

    nodes, _, output = probed(graph.proto.graph, -1)
    return graph.derive(cut(graph, nodes, [output], graph.inputs)), branches


def switch_name(holder: str) -> str:
    return f"oxinb::switch::{holder}"


def switchable(graph: ModelGraph, holders: Collection[str]) -> ModelGraph:
    """With a new boolean input for each of these If nodes, which turns its condition round."""

    def replacement(patch: Patch) -> None:
        condition = patch.add("Xor", patch.site.node.input[0], switch_name(_holder(patch.site.node)))
        patch.keep().input[0] = condition

    proto = patched(graph, (node for name, node in open_ifs(graph).items() if name in holders), replacement)[0].edit()
    proto.graph.input.extend(helper.make_tensor_value_info(switch_name(each), TensorProto.BOOL, []) for each in holders)
    return graph.derive(proto)


def with_branches_inlined(graph: ModelGraph, taken: Collection[Branch]) -> ModelGraph:
    """Each If that took a branch is replaced by that branch's nodes."""

    def replacement(node: NodeProto, scope: GraphProto) -> list[NodeProto]:
        for body in (body for attribute, body in walk.bodies(node) if Branch(_holder(node), attribute) in taken):
            scope.initializer.extend(body.initializer)
            pairs = enumerate(zip(body.output, node.output, strict=True))
            return [
                *body.node,
                *(helper.make_node("Identity", [a.name], [b], f"{node.name}/{at}") for at, (a, b) in pairs if b),
            ]
        return []

    walk.substitute((proto := graph.edit()).graph, replacement)
    return graph.derive(proto)


def _holder(node: NodeProto) -> str:
    return next(filter(None, node.output), node.name)
