"""A rewrite of single nodes: which nodes, and what takes their place."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from onnx import ModelProto

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.site import Site
from oxinb.rewrites.patch import Patch, origin, patched
from oxinb.rewrites.reductions import Reduction
from oxinb.wording import count


class CannotFix(OxinbError):
    """The change fits the model's trouble, but cannot be made here; the message says why."""


@dataclass(frozen=True)
class Change:
    """`proto` is an edited copy of a graph: a node that keeps its id keeps its name, and "n7/Erf" becomes "NAME/Erf".

    `options` are fields of Provider. The nodes that make the values `on_cpu` are to run in stages of their own.
    `reduced` are the outputs that change their form.
    """

    description: str
    proto: ModelProto | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    on_cpu: frozenset[str] = frozenset()
    reduced: Mapping[str, Reduction] = field(default_factory=dict)


@dataclass(frozen=True)
class Rule:
    """`replacement` may decline a node by adding nothing. `description` has `{}` for the number of nodes."""

    name: str
    operators: str
    replacement: Callable[[Patch], None]
    description: str
    condition: Callable[[Site], object] = lambda _: True

    def matches(self, site: Site) -> bool:
        return (not self.operators or site.key in self.operators.split()) and bool(self.condition(site))

    def apply(self, graph: ModelGraph, ids: Collection[str] | None = None) -> Change | None:
        """To the matching nodes, or to those of them that have these ids. None if nothing changes."""
        sites = (graph.site(node) for node in graph.nodes if ids is None or node.name in ids or origin(node) in ids)
        matching = [site.node for site in sites if self.matches(site)]
        after, replaced = patched(graph, matching, self.replacement)
        return Change(self.description.format(count(replaced, "node")), after.proto) if replaced else None
