"""Takes a partition out of the placed graph, as a model that runs."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from oxinb.errors import OxinbError
from oxinb.graph import walk
from oxinb.graph.cutting import cut, fed_values
from oxinb.graph.graph import ModelGraph
from oxinb.graph.tracing import shape_values
from oxinb.graph.values import Array, declaration
from oxinb.model.inputs.request import make_inputs
from oxinb.model.model import Model, graph_of
from oxinb.placement.optimised.placed_graph import PlacedGraph
from oxinb.runtime.engine import Engine
from oxinb.runtime.host import local_host
from oxinb.runtime.session import run_once


def extract(model: Model, placed: PlacedGraph, ids: Collection[str], name: str) -> Model:
    """`placed` has its weights and shapes. Sizes that come from shape arithmetic become constants."""
    graph, ids = placed.graph, set(ids)
    path, scope = next((p, each) for p, each in graph.scopes.items() if any(node.name in ids for node in each.node))
    nodes = [node for node in scope.node if node.name in ids]
    used = {name for node in scope.node if node.name not in ids for name in walk.reads(node)}
    used.update(each.name for each in scope.output)
    made = [name for node in nodes for name in node.output if name]
    needs, sizes = fed_values(graph, nodes), shape_values(graph)
    types = {name: graph.sized[name] for name in needs if name in graph.sized}
    unsure = [name for name in needs if name in sizes or (name in types and types[name].shape is None)]
    seen = _values_in_a_run(graph, unsure) if unsure and path == walk.MAIN else {}
    types.update((name, replace(types[name], dims=value.shape)) for name, value in seen.items())
    outputs = [name for name in made if name in used] or made[-1:]
    types.update((name, replace(graph.sized[name], dims=None)) for name in outputs if name in graph.sized)
    constants = {name: value for name, value in seen.items() if name in sizes}
    return model._derive(cut(graph, nodes, outputs, types, constants), name, placed.names(graph_of(model)))


def _values_in_a_run(graph: ModelGraph, names: list[str]) -> dict[str, Array]:
    """Empty where the CPU cannot run the model on generated inputs."""
    proto = graph.edit()
    proto.graph.output.extend(declaration(name, None) for name in names if name not in graph.outputs)
    try:
        feeds = make_inputs(graph, None, graph.shapes, seed=0).feeds
        values = run_once(Engine.cpu(local_host(), "none"), graph.derive(proto), feeds)
    except OxinbError:
        return {}
    return {name: values[name] for name in names if isinstance(values[name], np.ndarray)}
