"""Which sizes depend on the values that are fed, and not only on their shapes."""

from oxinb.backends.directml.queries import host_inputs
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.operators import SHAPE_OPERATORS, is_random

_SELECTING = ("NonZero", "NonMaxSuppression", "Compress", "Unique", "StringNormalizer", "StringSplit", "ImageDecoder")
_KNOWN_DOMAINS = ("", "com.microsoft")


def data_sized(graph: ModelGraph) -> set[str]:
    """The values of the main graph whose sizes may. Control flow and unknown operators are taken to do anything."""
    data, sized = set(graph.inputs), set[str]()
    for node in graph.main_nodes:
        reads = walk.reads(node)
        opaque = node.op_type in _SELECTING or node.domain not in _KNOWN_DOMAINS or any(walk.bodies(node))
        sizing = reads if opaque else [node.input[at] for at in host_inputs(graph.site(node)) if at < len(node.input)]
        if not (sized.isdisjoint(reads) and data.isdisjoint(sizing)):
            data.update(node.output)
            sized.update(() if node.op_type in SHAPE_OPERATORS else node.output)
        elif is_random(node) or not (node.op_type in SHAPE_OPERATORS or data.isdisjoint(reads)):
            data.update(node.output)
    return sized - {""}
