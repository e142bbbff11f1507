"""Shares a graph's nodes out between a back end and the CPU as the runtime would, without that back end's device."""

import contextlib
from collections.abc import Collection, Mapping

import onnx.inliner
from onnx import GraphProto, NodeProto

from oxinb.backends.kernels import cpu_kernels
from oxinb.backends.protocol import Backend
from oxinb.graph import walk
from oxinb.graph.functions import expanded, runtime_can_expand
from oxinb.graph.graph import ModelGraph
from oxinb.graph.identity import sort_nodes
from oxinb.graph.operators import SHAPE_OPERATORS
from oxinb.graph.site import Site
from oxinb.graph.tracing import SMALL_CONSTANT
from oxinb.graph.values import type_name
from oxinb.placement.optimised.linking import link
from oxinb.placement.optimised.placed_graph import PlacedGraph
from oxinb.placement.optimised.restoring import collapse_expansions, restore_casts
from oxinb.placement.optimised.runtime_graph import RuntimeGraph, runtime_graph
from oxinb.placement.optimised.widening import widened
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.providers import CPU, DIRECTML

_NARROW_FLOATS = ("float16", "bfloat16", "float8", "float4")


def predict(
    engine: Engine, file: ModelGraph, backend: Backend, *, with_weights: bool
) -> tuple[PlacedGraph, dict[str, str]]:
    """The placed graph, and each node's device by id.

    `engine` is a CPU: up to partitioning, the runtime treats a model alike whichever provider it has.
    """
    # With local functions the runtime expands operators before it optimises, and the CPU would expand other ones.
    source = file.derive(onnx.inliner.inline_local_functions(file.proto)) if file.proto.functions else file
    try:
        found = runtime_graph(engine, source, with_weights=with_weights)
    except RuntimeFailure as error:
        if not error.lacks_operator:
            raise
        found = RuntimeGraph(None, [], error.raw, may_lack_casts=False)
    failure = found.failure
    if found.proto is None:
        with contextlib.suppress(RuntimeFailure):
            found = runtime_graph(engine, widened(source, cpu_kernels(engine.host)), with_weights=with_weights)
    proto = found.proto or source.edit()
    walk.constants_to_initializers(proto.graph)  # as on loading; a saved graph keeps those of bodies within bodies
    collapse_expansions(source, proto.graph)
    if found.may_lack_casts:
        restore_casts(source, proto.graph)
    sort_nodes(proto.graph)

    # The runtime partitions, expands the function operators that nobody took, and partitions again.
    devices: dict[str, str] = {}  # by a node's first output, which outlasts the renaming of nodes
    while True:
        graph = file.derive(proto)
        for _, scope in walk.graphs(proto.graph):
            preferred = cpu_preferred(
                graph, scope, backend, {name for name, device in devices.items() if device == CPU}
            )
            for site in (graph.site(node) for node in scope.node if key(node) not in devices):
                if key(site.node) not in preferred and not backend.refusal(site):
                    devices[key(site.node)] = DIRECTML
                elif cpu_kernels(engine.host).matches(site):
                    devices[key(site.node)] = CPU
        if not (further := expanded(graph, lambda site: key(site.node) not in devices and runtime_can_expand(site))):
            break
        proto = further
    in_order = [devices.get(key(node), CPU) for node in graph.nodes]
    links = link(file, proto.graph)
    placed = PlacedGraph(file.derive(proto), links, found.proto is not None, failure=failure)
    return placed, dict(zip(links, in_order, strict=True))


def route(file: ModelGraph, backend: Backend) -> tuple[PlacedGraph, dict[str, str]]:
    """The same for a back end that judges the file's own nodes. Those in subgraphs are judged like any other."""
    placed = PlacedGraph.unoptimised(file)
    sites = map(placed.graph.site, placed.graph.nodes)
    return placed, {site.node.name: CPU if backend.refusal(site) else DIRECTML for site in sites}


def key(node: NodeProto) -> str:
    return next(filter(None, node.output), node.name)


def cpu_preferred(
    graph: ModelGraph, scope: GraphProto, backend: Backend, on_cpu: Collection[str] = ()
) -> dict[str, NodeProto]:
    """The nodes that the runtime keeps on the CPU because their inputs are there, by `key`.

    Each comes with its root: the Shape that starts its chain, or the last node on the way that the back end cannot run.
    """
    root_of: dict[str, NodeProto] = {}  # for each value that is in CPU memory because of a shape
    inputs = {each.name for each in scope.input}
    preferred = {}
    for node in scope.node:
        site = graph.site(node)
        roots = [root_of[name] for name in walk.reads(node) if name in root_of]
        if not roots and not backend.host_outputs(site):
            continue
        if key(node) in on_cpu or not backend.has_kernel(site):
            root = node if roots else None
        elif roots and _follows(site, root_of, inputs, backend.host_inputs(site)):
            root = preferred[key(node)] = next((r for r in roots if r.op_type not in SHAPE_OPERATORS), roots[0])
        else:
            root = node if backend.host_outputs(site) else None
        if root:  # to the runtime, every skipped input and output is one value, with the empty name
            root_of.update((name, root) for name in node.output)
    return preferred


def _follows(
    site: Site, on_host: Mapping[str, NodeProto], graph_inputs: set[str], host_inputs: tuple[int, ...]
) -> bool:
    for index, name in enumerate(site.node.input):
        value = site.type_of(name)
        if type_name(value.element).startswith(_NARROW_FLOATS):
            return False
        is_small = name in site.graph.weights and (value.elements or 0) <= SMALL_CONSTANT
        if not is_small and name not in graph_inputs and (name not in on_host or index in host_inputs):
            return False
    return True
