"""Follows a property through a model, from the values that have it to those that are computed from them."""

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
        _spread_through(graph, graph.proto.graph, levels, transfer)
    return levels


def computed_from(graph: ModelGraph, inputs: Collection[str]) -> set[str]:
    """Return the values that depend on the elements of these inputs, and not only on their shapes."""
    return {name for name, level in spread(graph, dict.fromkeys(inputs, 1)).items() if level}


def _spread_through(graph: ModelGraph, scope: GraphProto, levels: Levels, transfer: Transfer) -> None:
    """Add the levels of the values that one graph computes to `levels`."""
    for node in scope.node:
        read = max((levels.get(name, 0) for name in _elements_read(node)), default=0)
        if bodies := [body for _, body in walk.bodies(node)]:
            found = [_through_body(graph, node, body, levels, transfer) or [read] * len(node.output) for body in bodies]
            levels |= {name: max(body_levels) for name, *body_levels in zip(node.output, *found, strict=False) if name}
        else:
            levels |= {name: transfer(graph.site(node), name, read) for name in node.output if name}


def _through_body(
    graph: ModelGraph, node: NodeProto, body: GraphProto, levels: Levels, transfer: Transfer
) -> list[int]:
    """Return the level of each of the node's outputs. A loop's variables are fed back until none rises."""
    given = [levels.get(name, 0) for name in node.input]
    control = {"If": 1, "Loop": 2}.get(node.op_type, 0)
    carried = {"Loop": len(given) - 1, "Scan": len(given) - graph.site(node).get("num_scan_inputs")}.get(
        node.op_type, 0
    )
    if len(given) != len(body.input) and node.op_type != "If":
        given = [max(given, default=0)] * max(len(body.input), control)
    first = 1 if node.op_type == "Loop" else 0  # the counter does not come back
    while True:
        levels |= {value.name: level for value, level in zip(body.input, given, strict=False)}
        _spread_through(graph, body, levels, transfer)
        made = [levels.get(value.name, 0) for value in body.output]
        before = list(given)
        given[first : first + carried] = map(max, given[first : first + carried], made)
        if given == before:
            outputs = [*given[first : first + carried], *made[carried:]][first:]
            return [max([level, *given[:control]]) for level in outputs]


def _elements_read(node: NodeProto) -> list[str]:
    """List the inputs whose elements the node reads, rather than only their shape or type."""
    return [] if node.op_type in _READ_NO_ELEMENT else list(node.input[: 1 if node.op_type == "CastLike" else None])
