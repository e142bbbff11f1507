"""Which sizes depend on the values that are fed, and not only on their shapes."""

import math
from collections.abc import Collection

from oxinb.backends.directml.queries import host_inputs
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.operators import SHAPE_OPERATORS, is_random
from oxinb.graph.values import SMALL_ELEMENTS

_SELECTING = ("NonZero", "NonMaxSuppression", "Compress", "Unique", "StringNormalizer", "StringSplit", "ImageDecoder")
_KNOWN_DOMAINS = ("", "com.microsoft")
_FEW_LAYERS = 0.4


def settings_of(graph: ModelGraph) -> set[str]:
    """The inputs that only describe the work, such as a Slice's ends or TopK's k."""
    readers = {name: graph.consumers(name) for name in graph.inputs}
    return {
        name for name, own in readers.items() if own and all(at in host_inputs(graph.site(node)) for node, at in own)
    }


def data_sized(graph: ModelGraph, *, opaque: bool = True, fixed: Collection[str] = ()) -> set[str]:
    """The values of the main graph whose sizes may, where the inputs `fixed` keep their values.

    opaque: control flow and unknown operators may do anything.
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
    """Judged by the layers, which are the nodes with weights. A detector's one large layer at the end is not enough."""
    sized, layers = data_sized(graph, opaque=False), list[tuple[int, bool]]()
    for node in graph.main_nodes:
        weights = sum(math.prod(graph.stored[name].dims) for name in node.input if name in graph.stored)
        dynamic = any(name in sized and graph.site(node).type_of(name).shape is None for name in node.output)
        layers += [(weights, dynamic)] * (weights > SMALL_ELEMENTS)
    dynamic_ones = [weights for weights, dynamic in layers if dynamic]
    is_most = 2 * sum(dynamic_ones) > sum(weights for weights, _ in layers)
    return is_most and len(dynamic_ones) > _FEW_LAYERS * len(layers)
