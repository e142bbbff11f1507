"""Measures the sizes that inference cannot give, such as those that depend on the data, in one run on the CPU."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from weakref import WeakKeyDictionary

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
# A model is often placed several times over, as for each target.
_on_made_up_inputs: WeakKeyDictionary[ModelGraph, dict[Hashable, dict[str, Shape]]] = WeakKeyDictionary()


def measured_sizes(file: ModelGraph, placed: ModelGraph, feeds: Feeds | None) -> dict[str, Shape]:
    """Return the main graph's unknown shapes. Without `feeds` inputs are made up. Empty if the model cannot run."""
    made = {name for node in file.main_nodes for name in node.output}
    unknown = [
        name for name, each in placed.sized.items() if name in made and each.kind == "tensor" and each.shape is None
    ]
    weights = sum(ValueType.of_stored(each).bytes or 0 for each in file.weights.values())
    if not unknown or weights > _MOST_WEIGHT_BYTES:
        return {}
    if feeds is not None:
        return _measure(file, unknown, placed.shapes, feeds, weights)
    known, key = _on_made_up_inputs.setdefault(file, {}), (tuple(unknown), tuple(placed.shapes.items()))
    known[key] = known.get(key) or _measure(file, unknown, placed.shapes, None, weights)
    return known[key]


def _measure(
    file: ModelGraph, unknown: list[str], inputs: Mapping[str, Shape], feeds: Feeds | None, weights: int
) -> dict[str, Shape]:
    """Run the model once, with the shapes of the `unknown` tensors as its outputs. `weights` is in bytes."""
    proto, taken = file.edit(), walk.defined_anywhere(file.proto.graph)
    shapes = {walk.fresh_name(f"{name}/shape", taken): name for name in unknown}
    proto.graph.node.extend(helper.make_node("Shape", [name], [shape]) for shape, name in shapes.items())
    del proto.graph.output[:]
    proto.graph.output.extend(declaration(each, None) for each in shapes)
    engine = replace(Engine.cpu(local_host(), "none"), reuses_buffers=False, patience=_SECONDS)
    try:
        feeds = make_inputs(file, None, inputs, seed=0).feeds if feeds is None else feeds
        with growing_at_most(_MOST_RUN_BYTES + _WEIGHT_COPIES * weights):
            found = run_once(engine, file.derive(proto), feeds)
    except OxinbError:
        return {}
    return {shapes[name]: tuple(each.tolist()) for name, each in found.items()}
