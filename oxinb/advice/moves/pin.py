"""Declares the inputs with the sizes that are fed, and folds what that makes constant."""

from dataclasses import replace

from onnx import ModelProto

from oxinb.advice.data_sizes import is_mostly_sized_by_data
from oxinb.advice.move import PIN, Move, Role, State
from oxinb.graph import walk
from oxinb.graph.values import Dimension
from oxinb.model.inputs.sizes import dimension_labels
from oxinb.model.model import graph_of
from oxinb.rewrites.folding import folded
from oxinb.rewrites.rule import CannotFix, Change
from oxinb.wording import count


def _pinned_dims(state: State) -> dict[str, tuple[Dimension, ...]]:
    """Return the new shape of each input that pinning changes."""
    pinned, labels = {}, dimension_labels(state.graph.inputs)
    for name, shape in state.fed.shapes.items():
        declared = state.graph.inputs.get(name)
        if declared is None or declared.kind != "tensor":
            continue
        dims = tuple(
            dim if labels.get((name, axis)) in state.keep_dynamic else size
            for axis, (dim, size) in enumerate(zip(declared.dims or [None] * len(shape), shape, strict=True))
        )
        if dims != declared.dims:
            pinned[name] = dims
    return pinned


def _count_computing_nodes(proto: ModelProto) -> int:
    return sum(node.op_type != "Constant" for _, node in walk.nodes(proto.graph))


def _propose(state: State) -> Change | None:
    """Pin the inputs and fold constants. Raises CannotFix if most of the model would stay dynamic."""
    pinned = _pinned_dims(state)
    if not any(pinned.values()):
        return None
    proto = folded(state.graph.pinned(pinned))
    if is_mostly_sized_by_data(state.graph.derive(proto)):
        raise CannotFix(
            "Most of its layers get their sizes from the input's values, so they stay dynamic when its shape is pinned."
        )
    shapes = ", ".join(
        f"'{name}' to {replace(state.graph.inputs[name], dims=dims).shape_text}" for name, dims in pinned.items()
    )
    fewer = _count_computing_nodes(state.graph.proto) - _count_computing_nodes(proto)
    removed = f", which makes {count(fewer, 'node')} unnecessary" if fewer > 0 else ""
    return Change(f"Pin the shape of {shapes}{removed}.", proto)


def _gain(state: State) -> float:
    """Expect a large gain for a dynamic model, since DirectML fuses only nodes whose every size is known."""
    if (
        graph_of(state.model).is_static
        or state.provider.max_length
        or (state.lab.has_growing_inputs and not state.keep_dynamic)
    ):
        return 0
    if is_mostly_sized_by_data(graph_of(state.model)):  # only folding can tell for sure, and that takes long
        return 1.01
    return 1.2 if state.keep_dynamic else 3


MOVE = Move("pin", _propose, Role.SPEED, PIN, gain=_gain, cost=1.5)
