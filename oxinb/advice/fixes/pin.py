"""Declares the inputs with the sizes that are fed, and folds what that makes constant."""

from dataclasses import replace

from onnx import ModelProto

from oxinb.advice.data_sizes import is_mostly_sized_by_data
from oxinb.advice.fix import PIN, Case, Fix
from oxinb.analyses.profile.result import Part
from oxinb.graph import walk
from oxinb.graph.values import Dimension
from oxinb.model.inputs.sizes import dimension_labels
from oxinb.rewrites.folding import folded
from oxinb.rewrites.rule import CannotFix, Change
from oxinb.wording import count


def _pinned_dims(case: Case) -> dict[str, tuple[Dimension, ...]]:
    """The new shape of each input that gets one."""
    pinned, labels = {}, dimension_labels(case.graph.inputs)
    for name, shape in case.fed.shapes.items():
        declared = case.graph.inputs.get(name)
        if declared is None or declared.kind != "tensor":
            continue
        dims = tuple(
            dim if labels.get((name, axis)) in case.keep else size
            for axis, (dim, size) in enumerate(zip(declared.dims or [None] * len(shape), shape, strict=True))
        )
        if dims != declared.dims:
            pinned[name] = dims
    return pinned


def _computing_nodes(proto: ModelProto) -> int:
    return sum(node.op_type != "Constant" for _, node in walk.nodes(proto.graph))


def _propose(case: Case) -> Change | None:
    pinned = _pinned_dims(case)
    if not any(pinned.values()):
        return None
    proto = folded(case.graph.pinned(pinned))
    if is_mostly_sized_by_data(case.graph.derive(proto)):
        raise CannotFix(
            "Most of its weights work on sizes that follow from the data, which pinning the inputs leaves dynamic."
        )
    shapes = ", ".join(
        f"'{name}' to {replace(case.graph.inputs[name], dims=dims).shape_text}" for name, dims in pinned.items()
    )
    fewer = _computing_nodes(case.graph.proto) - _computing_nodes(proto)
    return Change(f"Pin {shapes}" + (f", which folds {count(fewer, 'node')} away." if fewer > 0 else "."), proto)


FIX = Fix("pin", _propose, PIN, (Part.DISPATCH, Part.CPU, Part.GPU))
