"""Splits a model into stages, so that some of its nodes can run elsewhere than the rest."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import replace

from onnx import NodeProto, helper

from oxinb.graph import walk
from oxinb.graph.cutting import cut_into_stages
from oxinb.graph.graph import ModelGraph
from oxinb.graph.identity import identify
from oxinb.graph.staged import Part, StagedGraph


def split(file: ModelGraph, apart: Collection[str], names: tuple[str, str]) -> StagedGraph:
    """Split a model into as few stages as keep the nodes that make the values `apart` from the other nodes.

    Their stages are named after `names[1]`, and the others after `names[0]`. The whole has the model's inputs and
    outputs.
    """
    graph, value_levels = file.as_loaded(), dict[str, int]()
    by_level: defaultdict[int, list[NodeProto]] = defaultdict(list)  # odd levels hold the nodes that are apart
    for node in walk.needed(graph.main_nodes, graph.outputs)[0]:
        level = max((value_levels.get(name, 0) for name in walk.reads(node)), default=0)
        if level % 2 != any(name in apart for name in node.output):
            level += 1
        value_levels |= dict.fromkeys(node.output, level)
        by_level[level].append(node)
    # The names of dimensions in a file are not to be trusted, and the runtime would.
    types = {name: declared.without_dimension_names() for name, declared in graph.declared.items()} | graph.inputs
    levels, parts = sorted(by_level), list[Part]()
    for level, proto in zip(levels, cut_into_stages(graph, [by_level[level] for level in levels], types), strict=True):
        for _, node in walk.nodes(proto.graph):
            node.name = graph.file_names.get(node.name, "")
        stage = replace(graph, proto=proto, file_names=identify(proto), shapes={})
        parts.append(Part.with_own_names(f"{names[level % 2]}_{len(parts) + 1}", stage))
    fed = [value for value in graph.proto.graph.input if value.name in graph.inputs]
    outline = helper.make_graph([], "pipeline", fed, graph.proto.graph.output)
    return StagedGraph(helper.make_model(outline, ir_version=10, opset_imports=graph.proto.opset_import), parts=parts)
