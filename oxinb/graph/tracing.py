"""Works out facts about a value from the nodes that make it."""

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.operators import MOVES, SHAPE_OPERATORS, is_random, quantises
from oxinb.graph.staged import graphs_in
from oxinb.graph.values import type_name

SMALL_CONSTANT = 100  # the runtime's own limit for a constant that may be part of a shape
_FILLS_A_SHAPE = ("ConstantOfShape", "Range", "Expand", "Tile", "OneHot")
_RANDOM_CONTRIB = ("Sampling", "BiasDropout", "BitmaskDropout", "BitmaskBiasDropout")
_KEEP_ELEMENTS = ("Concat", "Unsqueeze", "Squeeze", "Reshape", "Identity", "Cast")


def shape_values(graph: ModelGraph) -> set[str]:
    """Return the values that are computed from shapes and small constants alone."""

    def is_small(name: str, most: int) -> bool:
        elements = graph.declared[name].elements if name in graph.declared else None
        return elements is not None and elements <= most

    constants = {name for name in graph.weights if is_small(name, SMALL_CONSTANT)}
    # A single integer that is fed, such as a length or a loop's counter, is as good as a shape.
    fed = (value.name for inner in graph.scopes.values() for value in inner.input)
    counters = {name for name in fed if is_small(name, 1) and "int" in type_name(graph.declared[name].element)}
    shapes: set[str] = set()
    for node in graph.nodes:
        reads = walk.reads(node)
        rest = [name for name in reads if name not in constants]
        if node.op_type not in SHAPE_OPERATORS:
            if not reads or is_random(node) or any(walk.bodies(node)):
                continue
            if any(name not in shapes and name not in counters for name in rest) or (rest and shapes.isdisjoint(rest)):
                continue
            if node.op_type in _FILLS_A_SHAPE and not is_small(node.output[0], SMALL_CONSTANT):
                continue
        shapes.update(node.output)
    return shapes - {""}


def always_holds(graph: ModelGraph, name: str, element: int) -> bool:
    """Whether the value has this element on every run, though its others may be computed."""
    waiting, seen = [name], {name}
    while waiting:
        if element in graph.elements(name := waiting.pop()):
            return True
        node = graph.producers.get(name)
        if node and node.op_type in _KEEP_ELEMENTS:
            parts = set(node.input if node.op_type == "Concat" else node.input[:1]) - seen
            waiting += parts
            seen |= parts
    return False


def is_rounded(graph: ModelGraph, name: str) -> bool:
    """Whether the value is a real number that was rounded to an integer, as a picture or a quantised tensor is."""
    while node := graph.producers.get(name):
        site = graph.site(node)
        if quantises(node) or (node.op_type == "Resize" and site.get("mode") in ("linear", "cubic")):
            return True
        if node.op_type in ("Cast", "CastLike") and "float" in site.type_of(node.input[0]).name:
            return not _holds_only_integers(graph, node.input[0])
        if node.op_type not in (*MOVES, "Cast", "Clip", "DepthToSpace", "MaxPool", "Resize") or node.op_type == "Where":
            break
        name = node.input[0]
    return False


def _holds_only_integers(graph: ModelGraph, name: str) -> bool:
    """Whether a float only carries integers, such as labels."""
    while (
        (node := graph.producers.get(name)) and node.op_type in (*MOVES, "Cast", "Resize") and node.op_type != "Where"
    ):
        site, name = graph.site(node), node.input[0]
        if node.op_type == "Resize" and site.get("mode", "nearest") != "nearest":
            break
        if "int" in site.type_of(name).name:
            return True
    return False


def may_be_random(graph: ModelGraph) -> bool:
    """Whether two runs may differ by design. An operator from a custom library counts, as it may do anything."""
    graphs = graphs_in(graph)
    nodes = (node for part in graphs for node in walk.every_node(part.proto))
    return any(part.custom_ops for part in graphs) or any(
        is_random(node) or node.op_type in _RANDOM_CONTRIB for node in nodes
    )
