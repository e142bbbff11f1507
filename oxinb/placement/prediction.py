"""Shares a graph's nodes out between DirectML and the CPU as the runtime would, without DirectML."""

import contextlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import onnx.inliner
from onnx import GraphProto, NodeProto

from oxinb.backends.directml.queries import HOST_OUTPUT_OPERATORS, host_inputs
from oxinb.backends.directml.rules import refusal
from oxinb.backends.kernels import cpu_kernels, directml_kernels
from oxinb.graph import walk
from oxinb.graph.functions import expand_nodes, runtime_can_expand
from oxinb.graph.graph import ModelGraph
from oxinb.graph.identity import sort_nodes
from oxinb.graph.inference import Inference, Site
from oxinb.graph.values import type_name
from oxinb.placement.optimised.linking import link
from oxinb.placement.optimised.placed_graph import PlacedGraph, file_nodes
from oxinb.placement.optimised.restoring import collapse_expansions, restore_casts
from oxinb.placement.optimised.runtime_graph import RuntimeGraph, runtime_graph
from oxinb.placement.optimised.widening import widened
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, lacks_operator
from oxinb.runtime.providers import CPU, DIRECTML

SMALL_CONSTANT = 100
_NARROW_FLOATS = ("float16", "bfloat16", "float8", "float4")


@dataclass(frozen=True)
class Prediction:
    placed: PlacedGraph
    devices: dict[str, str]


def predict(
    engine: Engine, copy: ModelGraph, adapter_types: Collection[str], *, with_weights: bool = False
) -> Prediction:
    """`engine` is a CPU: up to partitioning, the runtime treats a model alike whichever provider it has."""
    # With local functions the runtime expands operators before it optimises, and the CPU would expand other ones.
    source = copy.derive(onnx.inliner.inline_local_functions(copy.proto)) if copy.proto.functions else copy
    try:
        graph = runtime_graph(engine, source, with_weights=with_weights)
    except RuntimeFailure as error:
        if not lacks_operator(error.raw):
            raise
        graph = RuntimeGraph(None, [], error.raw, may_lack_casts=False)
    failure = graph.failure
    if graph.proto is None:
        with contextlib.suppress(RuntimeFailure):
            graph = runtime_graph(engine, widened(source, cpu_kernels(engine.host)), with_weights=with_weights)
    proto = graph.proto or file_nodes(source)
    collapse_expansions(source.proto.graph, proto.graph)
    if graph.may_lack_casts:
        restore_casts(source, proto.graph)
    sort_nodes(proto.graph)

    # The runtime partitions, expands the function operators that nobody took, and partitions again.
    devices: dict[str, str] = {}  # by a node's first output, which outlasts the renaming of nodes
    while True:
        known = Inference(copy.derive(proto), {})
        for _, each in walk.graphs(proto.graph):
            preferred = cpu_preferred(each, known, {name for name, device in devices.items() if device == CPU})
            for site in (known.site(node) for node in each.node if key(node) not in devices):
                if key(site.node) not in preferred and not refusal(site, adapter_types):
                    devices[key(site.node)] = DIRECTML
                elif cpu_kernels(engine.host).matches(site):
                    devices[key(site.node)] = CPU
        if not expand_nodes(proto, known, lambda site: key(site.node) not in devices and runtime_can_expand(site)):
            break
    in_order = [devices.get(key(node), CPU) for _, node in walk.nodes(proto.graph)]
    links = link(copy.proto.graph, proto.graph)
    placed = PlacedGraph(copy.derive(proto), links, graph.proto is not None, failure=failure)
    return Prediction(placed, dict(zip(links, in_order, strict=True)))


def key(node: NodeProto) -> str:
    return next(filter(None, node.output), node.name)


def cpu_preferred(graph: GraphProto, known: Inference, on_cpu: Collection[str] = ()) -> dict[str, NodeProto]:
    """The nodes that the runtime keeps on the CPU because their inputs are there, by `key`.

    Each comes with its root: the Shape that starts its chain, or the last node on the way that DirectML cannot run.
    """
    root_of: dict[str, NodeProto] = {}  # for each value that is in CPU memory because of a shape
    inputs = {each.name for each in graph.input}
    preferred = {}
    for node in graph.node:
        site = known.site(node)
        roots = [root_of[name] for name in walk.reads(node) if name in root_of]
        if not roots and node.op_type not in HOST_OUTPUT_OPERATORS:
            continue
        if key(node) in on_cpu or not directml_kernels().matches(site):
            root = node if roots else None
        elif roots and _follows(site, root_of, inputs):
            root = preferred[key(node)] = next((r for r in roots if r.op_type not in HOST_OUTPUT_OPERATORS), roots[0])
        else:
            root = node if node.op_type in HOST_OUTPUT_OPERATORS else None
        if root:
            root_of.update((name, root) for name in node.output if name)
    return preferred


def _follows(site: Site, on_host: Mapping[str, NodeProto], graph_inputs: set[str]) -> bool:
    for index, name in enumerate(site.node.input):
        value = site.type_of(name)
        if type_name(value.element).startswith(_NARROW_FLOATS):
            return False
        is_small = name in site.known.weights and (value.elements or 0) <= SMALL_CONSTANT
        if not is_small and name not in graph_inputs and (name not in on_host or index in host_inputs(site)):
            return False
    return True
