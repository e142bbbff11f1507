"""What the fixes that change types have in common."""

from collections import defaultdict

from onnx import NodeProto

from oxinb.advice.fix import Case
from oxinb.backends.directml import probes
from oxinb.graph import walk

MOVES = (
    *("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Expand", "Tile"),
    *("Concat", "Split", "Slice", "Gather", "Where", "Pad"),
)


def adapter_types(case: Case) -> set[str]:
    return set(case.placement._adapter_types if case.placement else probes.DEFAULT_ADAPTER_TYPES)


def runs(nodes: list[NodeProto]) -> list[list[NodeProto]]:
    """The groups of these nodes that are connected by what they compute."""
    producers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    pairs = ((at, producers[name]) for at, node in enumerate(nodes) for name in node.input if name in producers)
    groups = defaultdict(list)
    for node, group in zip(nodes, walk.connected_groups(len(nodes), pairs), strict=True):
        groups[group].append(node)
    return list(groups.values())
