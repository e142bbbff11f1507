"""Declares the inputs with the sizes that are fed, and folds what that makes constant."""

from dataclasses import replace

from onnx import ModelProto

from oxinb.advice.fix import PIN, Case, Change, Fix
from oxinb.graph import walk
from oxinb.graph.values import Dimension
from oxinb.rewrites.folding import folded
from oxinb.wording import count


def _pinned_dims(case: Case) -> dict[str, tuple[Dimension, ...]]:
    """The new shape of each input that gets one."""
    pinned = {}
    for name, shape in case.fed.shapes.items():
        declared = case.model._copy.inputs.get(name)
        if declared is None or declared.kind != "tensor":
            continue
        dims = tuple(
            dim if not isinstance(dim, int) and case.keep & {dim, f"{name}[{axis}]"} else size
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
    proto = folded(case.model._copy.pinned(pinned))  # type: ignore[arg-type]
    shapes = ", ".join(
        f"'{name}' to {replace(case.model._copy.inputs[name], dims=dims).shape_text}" for name, dims in pinned.items()
    )
    fewer = _computing_nodes(case.model._copy.proto) - _computing_nodes(proto)
    return Change(f"Pin {shapes}" + (f", which folds {count(fewer, 'node')} away." if fewer > 0 else "."), proto)


FIX = Fix("pin", _propose, PIN)
