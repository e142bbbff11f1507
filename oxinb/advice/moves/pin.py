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
    """The new shape of each input that gets one."""
    pinned, labels = {}, dimension_labels(state.graph.inputs)
    for name, shape in state.fed.shapes.items():
        declared = state.graph.inputs.get(name)
        if declared is None or declared.kind != "tensor":
            continue
        dims = tuple(
            dim if labels.get((name, axis)) in state.keep else size
            for axis, (dim, size) in enumerate(zip(declared.dims or [None] * len(shape), shape, strict=True))
        )
        if dims != declared.dims:
            pinned[name] = dims
    return pinned


def _computing_nodes(proto: ModelProto) -> int:
    return sum(node.op_type != "Constant" for _, node in walk.nodes(proto.graph))


def _propose(state: State) -> Change | None:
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
    fewer = _computing_nodes(state.graph.proto) - _computing_nodes(proto)
    removed = f", which makes {count(fewer, 'node')} unnecessary" if fewer > 0 else ""
    return Change(f"Pin the shape of {shapes}{removed}.", proto)


def _gain(state: State) -> float:
    """DirectML fuses only nodes whose every size is known."""
    if graph_of(state.model).is_static or state.provider.max_length or (state.lab.grows and not state.keep):
        return 0
    if is_mostly_sized_by_data(graph_of(state.model)):  # only folding can tell for sure, and that takes long
        return 1.01
    return 1.2 if state.keep else 3


MOVE = Move("pin", _propose, Role.SPEED, PIN, gain=_gain, cost=1.5)
