"""How a graph uses an input, which says what values make sense for it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from onnx import NodeProto

from oxinb.model import walk
from oxinb.model.inference import Inference, Site, without_weights
from oxinb.model.working_copy import WorkingCopy

# Operators whose output holds values of their first input.
_CARRIERS = (
    *("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
    *("Slice", "Split", "Expand", "Tile", "Pad", "Gather"),
)
_LOOK_UPS = ("Gather", "GatherElements", "GatherBlockQuantized")


class Usage:
    def __init__(self, copy: WorkingCopy) -> None:
        self._copy = copy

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

    def readers(self, name: str) -> Iterator[tuple[Site, int]]:
        """The nodes that the input's values reach unchanged, each with the position at which it reads them."""
        pending, seen = [name], {name}
        while pending:
            for node, position in self._consumers[pending.pop()]:
                yield self._known.site(node), position
                if (node.op_type in _CARRIERS and position == 0) or node.op_type == "Concat":
                    pending += (each for each in node.output if each not in seen)
                    seen.update(node.output)

    @cached_property
    def _known(self) -> Inference:
        proto = without_weights(self._copy)
        walk.constants_to_initializers(proto.graph)
        return Inference(self._copy.derive(proto), {})

    @cached_property
    def _consumers(self) -> dict[str, list[tuple[NodeProto, int]]]:
        consumers = defaultdict(list)
        for _, node in walk.nodes(self._known.copy.proto.graph):
            for position, name in enumerate(node.input):
                consumers[name].append((node, position))
        return consumers


def _axis_size(site: Site, position: int, axis: int) -> int | None:
    dims = (site.type_of(site.node.input[position]).dims if site.has_input(position) else None) or ()
    size = dims[axis] if -len(dims) <= axis < len(dims) else None
    return size if isinstance(size, int) else None
