"""How a graph uses an input, which says what values make sense for it."""

from collections.abc import Iterator
from functools import cached_property

from onnx import NodeProto

from oxinb.graph.graph import ModelGraph
from oxinb.graph.operators import RANDOM_OPERATORS
from oxinb.graph.site import Site

# Operators whose output holds values of their first input.
RESHAPERS = ("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Expand", "Tile")
_CARRIERS = (*RESHAPERS, "Slice", "Split", "Pad", "Gather")
_LOOK_UPS = ("Gather", "GatherElements", "GatherBlockQuantized")
RECURRENT = ("LSTM", "GRU", "RNN", "DynamicQuantizeLSTM")
GROUPED = "GroupQueryAttention"
KEY_COUNTS, TOTAL_LENGTH = 5, 6  # the positions of its inputs seqlens_k and total_sequence_length


class Usage:
    def __init__(self, graph: ModelGraph) -> None:
        self.graph = graph

    def index_limit(self, name: str) -> int | None:
        """The size of the smallest table that the input indexes."""
        limits = []
        for site, position in self.readers(name):
            op = site.node.op_type
            if op in _LOOK_UPS and position == 1:
                limits.append(_axis_size(site, 0, site.get("axis", site.get("gather_axis"))))
            elif op == "EmbedLayerNormalization" and position < 2:
                limits.append(_axis_size(site, (2, 4)[position], 0))
            elif op == "OneHot" and position == 0:
                limits += map(int, site.constant(1))
        return min(filter(None, limits), default=None)

    def compared_with(self, name: str) -> float | None:
        """The first constant that the input is tested for being equal to."""
        tests = (site.constant(1 - position) for site, position in self.readers(name) if site.node.op_type == "Equal")
        return next((each[0] for each in tests if len(each) == 1), None)

    def is_recurrent(self, name: str, *positions: int) -> bool:
        """Whether a recurrent layer reads the input at one of these positions."""
        return any(site.node.op_type in RECURRENT and position in positions for site, position in self.readers(name))

    def is_read_by(self, name: str, op_type: str, *positions: int) -> bool:
        """Whether such a node reads the whole input at one of these positions."""
        return any(site.node.op_type == op_type and at in positions for site, at in self.readers(name, RESHAPERS))

    def noise_scales(self, name: str, size: int) -> list[int]:
        """Which of a small input's elements multiply random numbers."""
        found: set[int] = set()
        for node, position in self.graph.consumers(name) if self._noise else ():
            picked = self._picked(node) if position == 0 else []
            for output, elements in picked or [(name, list(range(size)))]:
                if self._scales_noise(output, whole=not picked):
                    found.update(each % size for each in elements)
        return sorted(found)

    def readers(self, name: str, carriers: tuple[str, ...] = _CARRIERS) -> Iterator[tuple[Site, int]]:
        """The nodes that the input's values reach unchanged, each with the position at which it reads them."""
        pending, seen = [name], {name}
        while pending:
            for node, position in self.graph.consumers(pending.pop()):
                yield self.graph.site(node), position
                if (node.op_type in carriers and position == 0) or node.op_type == "Concat":
                    pending += (each for each in node.output if each not in seen)
                    seen.update(node.output)

    def _picked(self, node: NodeProto) -> list[tuple[str, list[int]]]:
        """The outputs of a node that takes a vector apart, each with the elements that it holds."""
        site = self.graph.site(node)
        if node.op_type == "Gather":
            return [(node.output[0], site.constant(1))]
        if node.op_type == "Slice":
            return [(node.output[0], site.constant(1)[:1])]
        return [(output, [index]) for index, output in enumerate(node.output) if node.op_type == "Split"]

    def _scales_noise(self, name: str, *, whole: bool) -> bool:
        readers = self.readers(name, RESHAPERS if whole else _CARRIERS)
        return any(site.node.op_type == "Mul" and not self._noise.isdisjoint(site.node.input) for site, _ in readers)

    @cached_property
    def _noise(self) -> set[str]:
        """Random values, and their multiples."""
        noise: set[str] = set()
        for node in self.graph.nodes:
            passes_on = node.op_type in (*RESHAPERS, "Mul") and not noise.isdisjoint(node.input)
            if passes_on or node.op_type in RANDOM_OPERATORS:
                noise.update(node.output)
        return noise


def _axis_size(site: Site, position: int, axis: int) -> int | None:
    dims = (site.type_of(site.node.input[position]).dims if site.has_input(position) else None) or ()
    size = dims[axis] if -len(dims) <= axis < len(dims) else None
    return size if isinstance(size, int) else None
