"""Several graphs that run as one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Dimension

FIRST, LATER = "first", "later"


@dataclass(frozen=True)
class Part:
    """One stage. `inputs` and `outputs` give the whole's name for each of the graph's own.

    Of a pair of decoders only one runs in a call: `when` is "first" for the one without a cache, and else "later".
    """

    name: str
    graph: ModelGraph
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    when: str = ""

    @classmethod
    def with_own_names(cls, name: str, graph: ModelGraph) -> Self:
        """Make a part whose inputs and outputs have the same names in the whole."""
        return cls(name, graph, {value: value for value in graph.inputs}, {value: value for value in graph.outputs})


@dataclass(frozen=True, eq=False)
class StagedGraph(ModelGraph):
    """A graph made of `parts`, in running order. Its own proto has no nodes, only the inputs and outputs."""

    parts: Sequence[Part] = ()
    cache: Sequence[str] = ()  # the inputs that choose between a pair of decoders, by being empty or not

    def pinned(self, shapes: Mapping[str, Sequence[Dimension]]) -> Self:
        """Return the graph unchanged: each part is pinned by its own provider, to its graph's `shapes`."""
        return self

    def with_parts(self, change: Callable[[Part], Part]) -> Self:
        return replace(self, parts=list(map(change, self.parts)))


def graphs_in(graph: ModelGraph) -> list[ModelGraph]:
    """List the graph of each stage. A single model is its own only stage."""
    return [part.graph for part in graph.parts] if isinstance(graph, StagedGraph) else [graph]


def parts_in(graph: ModelGraph) -> list[Part]:
    """List the stages. A single model is its own only stage."""
    if isinstance(graph, StagedGraph):
        return list(graph.parts)
    return [Part.with_own_names("", graph)]
