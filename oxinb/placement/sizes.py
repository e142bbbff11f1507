"""Measures the sizes that inference cannot give, such as those that depend on the data, in one run on the CPU."""

from dataclasses import replace

from onnx import helper

from oxinb.errors import OxinbError
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Shape, ValueType, declaration
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import make_inputs
from oxinb.runtime.engine import Engine
from oxinb.runtime.host import local_host
from oxinb.runtime.memory import growing_at_most
from oxinb.runtime.session import run_once

_SECONDS = 30  # for each call: placing a model must not hang on one that never ends
_MOST_WEIGHT_BYTES = 1e9
_MOST_RUN_BYTES, _WEIGHT_COPIES = 1e9, 4  # a made-up input can be a shape, and ask for any amount


def measured_sizes(file: ModelGraph, placed: ModelGraph, feeds: Feeds | None) -> dict[str, Shape]:
    """Those of the main graph's tensors. Without `feeds` they are made up. Empty where the model cannot be run."""
    made = {name for node in file.main_nodes for name in node.output}
    unknown = [
        name for name, each in placed.sized.items() if name in made and each.kind == "tensor" and each.shape is None
    ]
    weights = sum(ValueType.of_stored(each).bytes or 0 for each in file.weights.values())
    if not unknown or weights > _MOST_WEIGHT_BYTES:
        return {}
    proto, taken = file.edit(), walk.defined_anywhere(file.proto.graph)
    shapes = {walk.fresh_name(f"{name}/shape", taken): name for name in unknown}
    proto.graph.node.extend(helper.make_node("Shape", [name], [shape]) for shape, name in shapes.items())
    del proto.graph.output[:]
    proto.graph.output.extend(declaration(each, None) for each in shapes)
    engine = replace(Engine.cpu(local_host(), "none"), reuses_buffers=False, patience=_SECONDS)
    try:
        feeds = make_inputs(file, None, placed.shapes, seed=0).feeds if feeds is None else feeds
        with growing_at_most(_MOST_RUN_BYTES + _WEIGHT_COPIES * weights):
            found = run_once(engine, file.derive(proto), feeds)
    except OxinbError:
        return {}
    return {shapes[name]: tuple(each.tolist()) for name, each in found.items()}
