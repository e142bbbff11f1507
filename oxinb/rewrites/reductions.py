"""Reduces an output inside the model, so that less is copied from the GPU: to the best class, or to 8-bit pixels."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from onnx import ModelProto, TensorProto, helper

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import UNKNOWN, Array, Dimension, numpy_type
from oxinb.rewrites.patch import Patch

_FIRST_OPSET_WITH_CLIP_INPUTS, _WHITE = 11, 255
_MASKED = 1000  # a score so far below the best belongs to a class that is ruled out


class Reduction(Protocol):
    """A smaller form of an output, computed inside the model."""

    word: ClassVar[str]  # by which a user asks for it

    @property
    def description(self) -> str: ...

    def add(self, patch: Patch, value: str, element: int) -> int:
        """Add the nodes that reduce a value of this element type, and return the result's element type."""

    def dims(self, dims: tuple[Dimension, ...]) -> tuple[Dimension, ...]: ...

    def restored(self, original: Array, reduced: Array) -> Array:
        """Return the values nearest to the `original` output that reduce to `reduced`.

        The usual tolerance then tells a near tie from a fault.
        """


@dataclass(frozen=True)
class Classes:
    """Reduces scores to the best class along an axis. `count` is None where it may depend on the inputs."""

    word: ClassVar[str] = "classes"
    axis: int
    count: int | None

    @property
    def description(self) -> str:
        which = f"of {self.count:,} classes" if self.count else "class"
        return f"the best {which} along axis {self.axis}, as {numpy_type(self._element)}"

    @property
    def _element(self) -> int:
        return TensorProto.UINT8 if self.count and self.count <= _WHITE + 1 else TensorProto.INT32

    def add(self, patch: Patch, value: str, element: int) -> int:
        patch.add("Cast", patch.add("ArgMax", value, axis=self.axis, keepdims=0), to_=self._element)
        return self._element

    def dims(self, dims: tuple[Dimension, ...]) -> tuple[Dimension, ...]:
        return *dims[: self.axis], *dims[self.axis + 1 :]

    def rows(self, scores: Array) -> Array:
        """Reshape the scores to a row for each decision, and a column for each class."""
        return np.moveaxis(scores, self.axis, -1).reshape(-1, scores.shape[self.axis])

    def without_offset(self, scores: Array) -> Array:
        """Subtract what all classes of a decision share. It does not change the best one, but widens a tolerance."""
        best = scores.max(self.axis, keepdims=True)
        shared = np.clip(0, np.where(scores > best - _MASKED, scores, best).min(self.axis, keepdims=True), best)
        return np.asarray(scores - np.nan_to_num(shared, posinf=0, neginf=0), scores.dtype)

    def restored(self, original: Array, reduced: Array) -> Array:
        """Swap the scores of the chosen class and the best one."""
        if reduced.shape != self.dims(original.shape) or ((reduced < 0) | (reduced >= original.shape[self.axis])).any():
            return reduced
        chosen, best = np.expand_dims(reduced, self.axis), original.argmax(self.axis, keepdims=True)
        swapped = original.copy()
        for place, source in ((chosen, best), (best, chosen)):
            np.put_along_axis(swapped, place, np.take_along_axis(original, source, self.axis), self.axis)
        return swapped


@dataclass(frozen=True)
class Picture:
    """Reduces floats to 8-bit pixels, with `low` as black and `high` as white."""

    word: ClassVar[str] = "picture"
    low: float
    high: float

    @property
    def description(self) -> str:
        return f"uint8, with {self.low:g} as 0 and {self.high:g} as {_WHITE}"

    def add(self, patch: Patch, value: str, element: int) -> int:
        if element != TensorProto.FLOAT:  # few versions of Clip take doubles, and the scale may overflow float16
            value = patch.add("Cast", value, to_=TensorProto.FLOAT)
        dtype, scale = numpy_type(TensorProto.FLOAT), _WHITE / (self.high - self.low)
        scaled = patch.add("Mul", value, patch.constant(scale, dtype))
        scaled = patch.add("Add", scaled, patch.constant(0.5 - self.low * scale, dtype))  # since Cast rounds down
        if patch.site.graph.opset < _FIRST_OPSET_WITH_CLIP_INPUTS:
            clipped = patch.add("Clip", scaled, min=0.0, max=float(_WHITE))
        else:
            clipped = patch.add("Clip", scaled, patch.constant(0, dtype), patch.constant(_WHITE, dtype))
        patch.add("Cast", clipped, to_=TensorProto.UINT8)
        return TensorProto.UINT8

    def dims(self, dims: tuple[Dimension, ...]) -> tuple[Dimension, ...]:
        return dims

    def restored(self, original: Array, reduced: Array) -> Array:
        if reduced.shape != original.shape:
            return reduced
        edges = self.low + (np.arange(_WHITE + 2) - 0.5) * (self.high - self.low) / _WHITE
        edges[[0, -1]] = -np.inf, np.inf
        edges = edges.astype(original.dtype)
        return np.asarray(np.clip(original, edges[:-1][reduced], edges[1:][reduced]))


def reduced(graph: ModelGraph, reductions: Mapping[str, Reduction]) -> ModelProto:
    """Return the model with these outputs reduced. Each keeps its name and its place, and a node must make it."""
    proto, taken = graph.edit(), walk.defined_anywhere(graph.proto.graph)
    for output in (value for value in proto.graph.output if value.name in reductions):
        name, reduction = output.name, reductions[output.name]
        patch, before = Patch(graph.site(graph.producers[name]), taken), graph.declared.get(name, UNKNOWN)
        walk.rename_values(proto.graph, {name: (whole := patch.fresh("whole"))})
        element, dims = reduction.add(patch, whole, before.element), graph.outputs[name].dims
        patch.nodes[-1].output[0] = name
        for node in patch.nodes:
            node.name = f"{node.name}/{name}"  # one node may make several outputs
        proto.graph.node.extend(patch.nodes)
        output.CopyFrom(helper.make_tensor_value_info(name, element, dims and reduction.dims(dims)))
    return proto
