"""Splits a model into stages, so that some of its nodes can run elsewhere than the rest."""

from collections.abc import Collection
from dataclasses import replace
from itertools import groupby

from onnx import NodeProto, helper

from oxinb.graph import walk
from oxinb.graph.cutting import cut, fed_values
from oxinb.graph.graph import ModelGraph
from oxinb.graph.identity import identify
from oxinb.graph.staged import Part, StagedGraph
from oxinb.graph.values import UNKNOWN, declaration


def split(file: ModelGraph, apart: Collection[str], names: tuple[str, str]) -> StagedGraph:
    """`apart` are values of the main graph. The stages that make them are named by `names[1]`, the rest by `names[0]`.

    There are as few stages as the wiring allows. The whole has the model's own inputs and outputs.
    """
    graph, level = file.as_loaded(), dict[str, int]()

    def place(node: NodeProto) -> int:
        """Odd for a node that is apart."""
        earliest = max((level.get(name, 0) for name in walk.reads(node)), default=0)
        own = earliest + (earliest % 2 != any(name in apart for name in node.output))
        level.update(dict.fromkeys(node.output, own))
        return own

    levels = {node.name: place(node) for node in walk.needed(graph.main_nodes, graph.outputs)[0]}
    ordered = sorted(levels, key=levels.__getitem__)
    stages = [(at, [graph.by_id[each] for each in ids]) for at, ids in groupby(ordered, levels.__getitem__)]
    wanted = {*graph.outputs, *(name for _, nodes in stages for name in fed_values(graph, nodes))}
    # The names of dimensions in a file are not to be trusted, and the runtime would.
    between = {name: graph.declared.get(name, UNKNOWN) for name in wanted}
    types = {
        name: replace(each, dims=each.dims and tuple(dim if isinstance(dim, int) else None for dim in each.dims))
        for name, each in between.items()
    } | graph.inputs
    parts = []
    for number, (at, nodes) in enumerate(stages, 1):
        proto = cut(graph, nodes, [name for node in nodes for name in node.output if name in wanted], types)
        for name in (each for each in graph.outputs if each in graph.weights and number == len(stages)):
            proto.graph.output.append(declaration(name, types[name]))
            if name not in walk.weight_names(proto.graph):
                proto.graph.initializer.append(graph.weights[name])
        for _, node in walk.nodes(proto.graph):
            node.name = graph.file_names.get(node.name, "")
        own = replace(graph, proto=proto, file_names=identify(proto), shapes={})
        parts.append(Part(f"{names[at % 2]}_{number}", own, {n: n for n in own.inputs}, {n: n for n in own.outputs}))
    fed = [each for each in graph.proto.graph.input if each.name in graph.inputs]
    outline = helper.make_graph([], "pipeline", fed, graph.proto.graph.output)
    return StagedGraph(helper.make_model(outline, ir_version=10, opset_imports=graph.proto.opset_import), parts=parts)
