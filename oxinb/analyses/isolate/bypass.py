"""Leaves out nodes that only link two others, which cutting cannot do without breaking the link."""

from collections.abc import Iterator

from oxinb.analyses.isolate.faults import FedModel
from oxinb.graph import walk
from oxinb.graph.cutting import cut
from oxinb.model.inputs.request import shapes_of


def bypassed(fed: FedModel) -> Iterator[FedModel]:
    """Yield the model without one node, for each inner node whose output has its input's type and shape."""
    graph = fed.graph.with_shapes(shapes_of(fed.feeds))
    for index, node in enumerate(graph.main_nodes):
        if len(node.output) != 1 or (result := node.output[0]) in graph.outputs:
            continue
        wanted = graph.sized.get(result)
        source = next(
            (name for name in node.input if name in graph.producers and graph.sized.get(name) == wanted), None
        )
        if source and wanted and wanted.shape is not None:
            proto = graph.edit()
            del proto.graph.node[index]
            walk.rename_values(proto.graph, {result: source})
            read = {name for other in proto.graph.node for name in walk.reads(other)}
            if (graph.producers.keys() & walk.reads(node)) - read - graph.outputs.keys():
                continue  # a result that nothing reads can itself make DirectML refuse a graph
            shorter = fed.graph.derive(cut(graph, list(proto.graph.node), graph.outputs, graph.inputs | graph.outputs))
            yield FedModel(shorter, {name: fed.feeds[name] for name in shorter.inputs})
