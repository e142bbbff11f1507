"""The connected runs of nodes on one device."""

from collections import defaultdict
from collections.abc import Mapping

from onnx import GraphProto, NodeProto

from oxinb.graph import walk


def find_partitions(graph: GraphProto, devices: Mapping[str, str]) -> list[list[NodeProto]]:
    """The partitions of one graph, in an order in which they can run: none both feeds another and waits for it."""
    nodes = list(graph.node)
    device = [devices[node.name] for node in nodes]
    producer = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    feeders = [{producer[name] for name in walk.reads(node) if name in producer} for node in nodes]
    stage: list[int] = []  # the most changes of device on any path to the node
    for index, own in enumerate(feeders):
        stage.append(max((stage[each] + (device[each] != device[index]) for each in own), default=0))
    edges = [(each, index) for index, own in enumerate(feeders) for each in own]
    joined = [(a, b) for a, b in edges if (stage[a], device[a]) == (stage[b], device[b])]
    group = walk.connected_groups(len(nodes), joined)

    # A run that feeds only one later run on its own device, as when weights are prepared, belongs to that.
    fed = defaultdict(set)
    for a, b in edges:
        if group[a] != group[b]:
            fed[group[a]].add(group[b])
    home = {each: each for each in group}
    for each in sorted(fed, key=stage.__getitem__, reverse=True):
        targets = {home[target] for target in fed[each]}
        if len(targets) == 1 and device[target := targets.pop()] == device[each]:
            home[each] = target
    members = defaultdict(list)
    for node, each in zip(nodes, group, strict=True):
        members[home[each]].append(node)
    return [members[each] for each in sorted(members, key=lambda each: (stage[each], each))]
