"""Finds the sizes that depend on the values that are fed, and not only on their shapes."""

import math
from collections.abc import Collection

from oxinb.backends.directml.queries import host_inputs
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.operators import SHAPE_OPERATORS, is_random
from oxinb.graph.values import SMALL_ELEMENTS

_SELECTING = ("NonZero", "NonMaxSuppression", "Compress", "Unique", "StringNormalizer", "StringSplit", "ImageDecoder")
_KNOWN_DOMAINS = ("", "com.microsoft")
_LEAST_SHARE_OF_LAYERS = 0.4


def setting_inputs(graph: ModelGraph) -> set[str]:
    """Name the inputs that only set how an operator works, such as a Slice's ends or TopK's k."""
    readers = {name: graph.consumers(name) for name in graph.inputs}
    return {
        name for name, uses in readers.items() if uses and all(at in host_inputs(graph.site(node)) for node, at in uses)
    }


def sized_by_data(graph: ModelGraph, *, opaque: bool = True, fixed: Collection[str] = ()) -> set[str]:
    """Name the values of the main graph whose sizes may depend on the inputs' values.

    opaque: count control flow and unknown operators as able to give any size.
    fixed: inputs whose values are taken to stay the same.
    """
    data, sized = set(graph.inputs).difference(fixed), set[str]()
    for node in graph.main_nodes:
        reads = walk.reads(node)
        sizing = [node.input[at] for at in host_inputs(graph.site(node)) if at < len(node.input)]
        if node.op_type in _SELECTING or (opaque and (node.domain not in _KNOWN_DOMAINS or any(walk.bodies(node)))):
            sizing = list(reads)
        if not (sized.isdisjoint(reads) and data.isdisjoint(sizing)):
            data.update(node.output)
            sized.update(() if node.op_type in SHAPE_OPERATORS else node.output)
        elif is_random(node) or not (node.op_type in SHAPE_OPERATORS or data.isdisjoint(reads)):
            data.update(node.output)
    return sized - {""}


def is_mostly_sized_by_data(graph: ModelGraph) -> bool:
    """True if most weights, in many of the layers, work on sizes that depend on the inputs' values.

    A layer is a node with weights. A detector's one large layer at the end is not enough.
    """
    sized, layers = sized_by_data(graph, opaque=False), list[tuple[int, bool]]()
    for node in graph.main_nodes:
        weights = sum(math.prod(graph.stored[name].dims) for name in node.input if name in graph.stored)
        is_dynamic = any(name in sized and graph.site(node).type_of(name).shape is None for name in node.output)
        if weights > SMALL_ELEMENTS:
            layers.append((weights, is_dynamic))
    dynamic_weights = [weights for weights, is_dynamic in layers if is_dynamic]
    has_most_weights = 2 * sum(dynamic_weights) > sum(weights for weights, _ in layers)
    return has_most_weights and len(dynamic_weights) > _LEAST_SHARE_OF_LAYERS * len(layers)
