"""Lets the CPU load a model that has nodes only DirectML can run."""

import itertools

from onnx import GraphProto, NodeProto, TensorProto, helper

from oxinb.backends.kernels import KernelTable, type_key
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.placement.optimised.runtime_graph import INSERTED_CAST


def widened(graph: ModelGraph, kernels: KernelTable) -> ModelGraph:
    """A copy of which the CPU can make a session: nodes on types that it lacks get casts like the runtime's own."""
    numbers = itertools.count()

    def with_casts(node: NodeProto, _scope: GraphProto) -> list[NodeProto]:
        site = graph.site(node)
        operator = kernels.find(site)
        candidates = operator.kernels_at(site.opset) if operator and not kernels.matches(site) else []
        refusals = filter(None, (each.refused_type(site) for each in candidates))
        if not (lacking := {found for found, accepted in refusals if "float32" in accepted}):
            return []
        before: list[NodeProto] = []
        after: list[NodeProto] = []
        for names, casts in ((node.input, before), (node.output, after)):
            for index, name in enumerate(names):
                if type_key(site.type_of(name)) in lacking:
                    wide = names[index] = f"{INSERTED_CAST}{name}_token_{next(numbers)}"
                    ends = ([name], [wide]) if casts is before else ([wide], [name])
                    to = TensorProto.FLOAT if casts is before else site.type_of(name).element
                    casts.append(helper.make_node("Cast", *ends, doc_string=INSERTED_CAST, name=wide, to=to))
        return [*before, node, *after]

    walk.substitute((proto := graph.edit()).graph, with_casts)
    return graph.derive(proto)
