"""Several graphs that run as one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Dimension


@dataclass(frozen=True)
class Part:
    """`inputs` and `outputs` give the whole's name for each of the graph's own."""

    name: str
    graph: ModelGraph
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]


@dataclass(frozen=True, eq=False)
class StagedGraph(ModelGraph):
    """Its own proto declares the whole's inputs and outputs, and has no nodes. `parts` are in running order."""

    parts: Sequence[Part] = ()

    def pinned(self, shapes: Mapping[str, Sequence[Dimension]]) -> Self:
        """Each part is pinned by its own provider, to its graph's `shapes`."""
        return self

    def with_parts(self, change: Callable[[Part], Part]) -> Self:
        return replace(self, parts=list(map(change, self.parts)))


def graphs_in(graph: ModelGraph) -> list[ModelGraph]:
    return [each.graph for each in graph.parts] if isinstance(graph, StagedGraph) else [graph]
