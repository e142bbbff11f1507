"""Takes a partition out of the placed graph, as a model that runs."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np

from oxinb.errors import OxinbError
from oxinb.graph import walk
from oxinb.graph.cutting import Cutter, declaration
from oxinb.graph.inference import Inference
from oxinb.graph.values import Array, Shape
from oxinb.model.inputs.request import make_inputs
from oxinb.model.model import Model
from oxinb.placement.node_table import placed_names
from oxinb.placement.optimised.placed_graph import PlacedGraph
from oxinb.placement.reasons import shape_values
from oxinb.runtime.engine import Engine
from oxinb.runtime.host import local_host
from oxinb.runtime.providers import CPU, Provider
from oxinb.runtime.session import WorkerSession


def extract(model: Model, placed: PlacedGraph, shapes: Mapping[str, Shape], ids: Collection[str], name: str) -> Model:
    """`placed` has its weights. Sizes that the partition would get from shape arithmetic become constants."""
    copy, ids = placed.copy, set(ids)
    path, graph = next((p, g) for p, g in walk.graphs(copy.proto.graph) if any(node.name in ids for node in g.node))
    nodes = [node for node in graph.node if node.name in ids]
    used = {name for node in graph.node if node.name not in ids for name in walk.reads(node)}
    used.update(each.name for each in graph.output)
    made = [name for node in nodes for name in node.output if name]
    known, cutter = Inference(copy, shapes), Cutter(copy)
    needs, sizes = cutter.needs(nodes), shape_values(known)
    types = {name: known.sized[name] for name in needs if name in known.sized}
    unsure = [name for name in needs if name in sizes or (name in types and types[name].shape is None)]
    seen = _values_in_a_run(placed, shapes, unsure) if unsure and path == walk.MAIN else {}
    types.update((name, replace(types[name], dims=value.shape)) for name, value in seen.items())
    outputs = [name for name in made if name in used] or made[-1:]
    types.update((name, replace(known.sized[name], dims=None)) for name in outputs if name in known.sized)
    constants = {name: value for name, value in seen.items() if name in sizes}
    return model._derive(cutter.cut(nodes, outputs, types, constants), name, placed_names(model, placed))


def _values_in_a_run(placed: PlacedGraph, shapes: Mapping[str, Shape], names: list[str]) -> dict[str, Array]:
    """Empty where the CPU cannot run the model on generated inputs."""
    proto = placed.copy.edit()
    proto.graph.output.extend(declaration(name, None) for name in names if name not in placed.copy.outputs)
    engine = Engine(local_host(), Provider(CPU, optimization="none"))
    try:
        with WorkerSession(engine, placed.copy.derive(proto)) as session:
            values, _ = session.run(make_inputs(placed.copy, None, shapes, seed=0).feeds)
    except OxinbError:
        return {}
    return {name: values[name] for name in names if isinstance(values[name], np.ndarray)}
