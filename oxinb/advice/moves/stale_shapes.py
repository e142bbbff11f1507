"""Deletes the declared sizes that no longer hold, as after a batch axis was made dynamic by hand."""

from onnx import helper

from oxinb.advice.move import Move, State
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import UNKNOWN
from oxinb.rewrites.dimension_names import DISTINCT_NAMES, with_distinct_names
from oxinb.rewrites.rule import Change


def change(graph: ModelGraph) -> Change:
    """A graph that is for rewriting has lost them already. But an output keeps its sizes unless they get names."""
    proto, doubled = graph.edit(), dict(graph.shapes)
    for name, shape in graph.shapes.items():
        dims = graph.inputs[name].dims or shape
        doubled[name] = tuple(size * (1 if isinstance(dim, int) else 2) for dim, size in zip(dims, shape, strict=True))
    sized = graph.sized, graph.with_shapes(doubled).sized
    for output in (each for each in proto.graph.output if graph.outputs[each.name].dims is None):
        first, second = (each.get(output.name, UNKNOWN) for each in sized)
        if first.kind == "tensor" and first.dims and second.dims:
            pairs = enumerate(zip(first.dims, second.dims, strict=False))
            named = [one if one == other else f"{output.name}_{axis}" for axis, (one, other) in pairs]
            output.type.CopyFrom(helper.make_tensor_type_proto(first.element, named))
    return Change("Delete the declared sizes (value_info) that do not follow from the inputs.", proto)


def _propose(state: State) -> Change | None:
    if state.warned_of("stale-shape"):
        return change(state.graph)
    return Change(DISTINCT_NAMES, with_distinct_names(state.graph)) if state.warned_of("same-names") else None


MOVE = Move("stale-shapes", _propose)
