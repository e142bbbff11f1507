"""Leaves out nodes that only link two others, which cutting cannot do without breaking the link."""

from collections.abc import Iterator

from oxinb.analyses.isolate.faults import Case
from oxinb.graph import walk
from oxinb.graph.cutting import Cutter
from oxinb.graph.inference import Inference
from oxinb.model.inputs.request import shapes_of


def bypassed(case: Case) -> Iterator[Case]:
    """For each inner node that keeps its input's type and shape, the model with that input wired past it."""
    known = Inference(case.copy, shapes_of(case.feeds))
    made = {name for node in case.copy.proto.graph.node for name in node.output}
    for index, node in enumerate(case.copy.proto.graph.node):
        if len(node.output) != 1 or (result := node.output[0]) in case.copy.outputs:
            continue
        wanted = known.sized.get(result)
        source = next((name for name in node.input if name in made and known.sized.get(name) == wanted), None)
        if source and wanted and wanted.shape is not None:
            proto = case.copy.edit()
            del proto.graph.node[index]
            walk.rename_values(proto.graph, {result: source})
            read = {name for each in proto.graph.node for name in walk.reads(each)}
            if made.intersection(walk.reads(node)) - read - case.copy.outputs.keys():
                continue  # a result that nothing reads can itself make DirectML refuse a graph
            types = {**case.copy.inputs, **case.copy.outputs}
            copy = case.copy.derive(Cutter(case.copy).cut(list(proto.graph.node), case.copy.outputs, types))
            yield Case(copy, {name: case.feeds[name] for name in copy.inputs})
