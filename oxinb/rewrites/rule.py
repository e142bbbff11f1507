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
    """A change to a model, or to how it is run.

    proto: an edited copy of a graph. A node that keeps its id keeps its name, and "n7/Erf" becomes "NAME/Erf".
    options: fields of Provider.
    on_cpu: values whose producers are to run on the CPU, in stages of their own.
    reduced: the outputs that change their form.
    """

    description: str
    proto: ModelProto | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    on_cpu: frozenset[str] = frozenset()
    reduced: Mapping[str, Reduction] = field(default_factory=dict)


@dataclass(frozen=True)
class Rule:
    """A rewrite of each node of these `operators` that meets the `condition`.

    `replacement` may decline a node by adding nothing. `description` has `{}` for the number of nodes.
    """

    name: str
    operators: str
    replacement: Callable[[Patch], None]
    description: str
    condition: Callable[[Site], object] = lambda _: True

    def matches(self, site: Site) -> bool:
        return (not self.operators or site.key in self.operators.split()) and bool(self.condition(site))

    def apply(self, graph: ModelGraph, ids: Collection[str] | None = None) -> Change | None:
        """Rewrite the matching nodes, or only those that have these ids. Return None if nothing changes."""
        sites = (graph.site(node) for node in graph.nodes if ids is None or node.name in ids or origin(node) in ids)
        matching = [site.node for site in sites if self.matches(site)]
        after, replaced = patched(graph, matching, self.replacement)
        return Change(self.description.format(count(replaced, "node")), after.proto) if replaced else None
