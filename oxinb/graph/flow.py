"""Follows something through a model, from the values that have it to those that are computed from them."""

from collections.abc import Callable, Collection, Mapping

from onnx import GraphProto, NodeProto

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.operators import SHAPE_OPERATORS
from oxinb.graph.site import Site
from oxinb.graph.staged import StagedGraph

Levels = dict[str, int]
Transfer = Callable[[Site, str, int], int]  # an output's level, from the highest among the values that its node reads

_READ_NO_ELEMENT = (*SHAPE_OPERATORS, "EyeLike", "RandomNormalLike", "RandomUniformLike")


def spread(graph: ModelGraph, given: Mapping[str, int], transfer: Transfer = lambda _site, _name, read: read) -> Levels:
    """Give each computed value a level, starting from those that are `given`. Any other starts at 0."""
    levels = dict(given)
    if isinstance(graph, StagedGraph):
        for part in graph.parts:
            own = spread(part.graph, {name: levels.get(link, 0) for name, link in part.inputs.items()}, transfer)
            levels |= {link: own.get(name, 0) for name, link in part.outputs.items()}
    else:
        _through(graph, graph.proto.graph, levels, transfer)
    return levels


def computed_from(graph: ModelGraph, inputs: Collection[str]) -> set[str]:
    """The values that depend on the elements of these inputs, and not only on their shapes."""
    return {name for name, level in spread(graph, dict.fromkeys(inputs, 1)).items() if level}


def _through(graph: ModelGraph, scope: GraphProto, levels: Levels, transfer: Transfer) -> None:
    for node in scope.node:
        read = max((levels.get(name, 0) for name in _elements_read(node)), default=0)
        reaching, bodies = [read] * len(node.output), [body for _, body in walk.bodies(node)]
        for body in bodies:
            if node.op_type == "If":
                _through(graph, body, levels, transfer)
                given = (levels.get(each.name, 0) for each in body.output)
                reaching = [max(pair) for pair in zip(reaching, given, strict=False)]
                continue
            for _ in range(2):  # a loop's outputs come back as its inputs
                levels |= {each.name: read for each in body.input}
                _through(graph, body, levels, transfer)
                read = max([read, *(levels.get(each.name, 0) for each in body.output)])
            reaching = [read] * len(node.output)
        for name, level in zip(node.output, reaching, strict=False):
            if name:
                levels[name] = level if bodies else transfer(graph.site(node), name, level)


def _elements_read(node: NodeProto) -> list[str]:
    return [] if node.op_type in _READ_NO_ELEMENT else list(node.input[: 1 if node.op_type == "CastLike" else None])
