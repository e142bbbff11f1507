"""What the fixes that change types have in common."""

from collections import defaultdict

from onnx import NodeProto

from oxinb.fixes.fix import Case
from oxinb.model import walk
from oxinb.runtime import probes
from oxinb.runtime.devices import engines_for
from oxinb.runtime.providers import labelled

MOVES = (
    *("Reshape", "Transpose", "Squeeze", "Unsqueeze", "Flatten", "Identity", "Expand", "Tile"),
    *("Concat", "Split", "Slice", "Gather", "Where", "Pad"),
)


def adapter_types(case: Case) -> set[str]:
    """The optional types that the adapter has. A prediction shows only in its reasons which it did without."""
    if case.placement is None:
        return set(probes.DEFAULT_ADAPTER_TYPES)
    if case.placement.source == "observed" and (engine := engines_for(labelled([case.provider]))[0]).adapter:
        return set(probes.adapter_types(engine.host, engine.adapter))
    details = " ".join(case.placement.nodes["detail"].dropna())
    return {each for each in probes.DEFAULT_ADAPTER_TYPES if f"the adapter lacks {each}." not in details}


def runs(nodes: list[NodeProto]) -> list[list[NodeProto]]:
    """The groups of these nodes that are connected by what they compute."""
    producers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    pairs = ((at, producers[name]) for at, node in enumerate(nodes) for name in node.input if name in producers)
    groups = defaultdict(list)
    for node, group in zip(nodes, walk.connected_groups(len(nodes), pairs), strict=True):
        groups[group].append(node)
    return list(groups.values())
