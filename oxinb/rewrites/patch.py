"""Replaces single nodes by a few others."""

import itertools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper

from oxinb.advice.fix import Case, Change
from oxinb.graph import walk
from oxinb.graph.inference import Site
from oxinb.wording import count


class Patch:
    """Collects the nodes that take one node's place. The last of them must produce that node's outputs."""

    def __init__(self, site: Site, taken: set[str]) -> None:
        self.site = site
        self.nodes: list[NodeProto] = []
        self._taken = taken

    def fresh(self, hint: str) -> str:
        """A value name that the model does not have yet."""
        base = f"{next(filter(None, self.site.node.output))}/{hint}"
        names = itertools.chain([base], (f"{base}_{number}" for number in itertools.count(2)))
        self._taken.add(name := next(each for each in names if each not in self._taken))
        return name

    def add(self, op: str, *inputs: str, to: str | list[str] = "", **attributes: Any) -> str:
        """Add a node, and return its first output: `to`, or a fresh name. Cast's own attribute is spelt `to_`."""
        outputs = to if isinstance(to, list) else [to or self.fresh(op)]
        attributes = {key.removesuffix("_"): value for key, value in attributes.items()}
        name = f"{self.site.node.name}/{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, outputs, name, **attributes))
        return outputs[0]

    def constant(self, value: Any, dtype: Any = np.int64) -> str:
        return self.add("Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))


def patched(case: Case, ids: Collection[str], rewrite: Callable[[Patch], None]) -> tuple[ModelProto, int]:
    """A copy with `rewrite` applied to those nodes, and how many it replaced. It declines by adding nothing."""
    proto = case.model._copy.edit()
    taken = walk.defined_anywhere(proto.graph)

    def visit(graph: GraphProto) -> int:
        nodes, replaced = [], 0
        for node in graph.node:
            replaced += sum(visit(body) for _, body in walk.bodies(node))
            patch = Patch(case.known.site(node), taken)
            if node.name in ids:
                rewrite(patch)
            replaced += bool(patch.nodes)
            nodes += patch.nodes or [node]
        if replaced:
            walk.replace_nodes(graph, nodes)
        return replaced

    return proto, visit(proto.graph)


def change_of(case: Case, ids: Collection[str], rewrite: Callable[[Patch], None], does: str) -> Change | None:
    """`does` is a sentence with `{}` for the number of nodes."""
    if not ids:
        return None
    proto, replaced = patched(case, ids, rewrite)
    return Change(does.format(count(replaced, "node")), proto) if replaced else None
