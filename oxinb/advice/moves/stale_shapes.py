"""Deletes the declared sizes that no longer hold, as after a batch axis was made dynamic by hand."""

from onnx import helper

from oxinb.advice.move import Move, State
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import UNKNOWN
from oxinb.rewrites.dimension_names import DISTINCT_NAMES, with_distinct_names
from oxinb.rewrites.rule import Change


def delete_stale(graph: ModelGraph) -> Change:
    """Return the model without its stale sizes, which a graph for rewriting has lost already.

    An output would keep its old sizes, so those that vary with the inputs are given names.
    """
    proto, doubled = graph.edit(), dict(graph.shapes)
    for name, shape in graph.shapes.items():
        dims = graph.inputs[name].dims or shape
        doubled[name] = tuple(size * (1 if isinstance(dim, int) else 2) for dim, size in zip(dims, shape, strict=True))
    sized = graph.sized, graph.with_shapes(doubled).sized
    for output in (output for output in proto.graph.output if graph.outputs[output.name].dims is None):
        first, second = (shapes.get(output.name, UNKNOWN) for shapes in sized)
        if first.kind == "tensor" and first.dims and second.dims:
            pairs = enumerate(zip(first.dims, second.dims, strict=False))
            named = [one if one == other else f"{output.name}_{axis}" for axis, (one, other) in pairs]
            output.type.CopyFrom(helper.make_tensor_type_proto(first.element, named))
    return Change("Delete the declared sizes (value_info) that do not follow from the inputs.", proto)


def _propose(state: State) -> Change | None:
    if state.warned_of("stale-shape"):
        return delete_stale(state.graph)
    return Change(DISTINCT_NAMES, with_distinct_names(state.graph)) if state.warned_of("same-names") else None


MOVE = Move("stale-shapes", _propose)
