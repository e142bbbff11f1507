"""Operators that make, move and select elements."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oxinb.builder.arguments import TypeLike, dimensions, element_type, integers, several
from oxinb.builder.arithmetic import Axes
from oxinb.builder.checks import Dims, require
from oxinb.builder.core import Core
from oxinb.builder.inference import explained
from oxinb.builder.reshaping import reshaped
from oxinb.builder.value import Operand, Value
from oxinb.errors import OxinbError
from oxinb.graph.values import Dimension, numpy_type

Sizes = int | Sequence[Dimension]
Positions = int | Sequence[int] | Value


class Shaping(Core):
    def zeros(self, dims: Sizes, *, dtype: TypeLike = np.float32, name: str | None = None) -> Value:
        """A tensor of zeros. A size may be the name of an input's dimension."""
        return self._filled(0, dims, dtype, name)

    def ones(self, dims: Sizes, *, dtype: TypeLike = np.float32, name: str | None = None) -> Value:
        """A tensor of ones. A size may be the name of an input's dimension."""
        return self._filled(1, dims, dtype, name)

    def reshape(self, t: Operand, dims: Sizes | Value, *, name: str | None = None) -> Value:
        """A size may be a dimension's name; 0 keeps the size of that axis, and -1 takes what is left."""
        t = self._value(t)
        if isinstance(dims, Value):
            return self._one("Reshape", t, dims, name=name)
        with explained("Reshape", [t]):
            kept = {axis: dim for axis, dim in enumerate(t.shape or ()) if not isinstance(dim, int)}
            wanted = tuple(0 if kept.get(at, 0) == dim else dim for at, dim in enumerate(dimensions(dims, least=-1)))
            shape, sizes = reshaped(t.shape, wanted), self._sizes(wanted)
        return _with_shape(self._one("Reshape", t, sizes, name=name), shape)

    def transpose(self, t: Operand, perm: Sequence[int] | None = None, *, name: str | None = None) -> Value:
        """Without `perm`, the axes are reversed."""
        return self._one("Transpose", t, name=name, perm=perm if several(perm) else None)

    def concat(self, tensors: Sequence[Operand], axis: int, *, name: str | None = None) -> Value:
        """The tensors joined along `axis`."""
        require(isinstance(tensors, list | tuple), f"concat takes a list of values, not {type(tensors).__name__}.")
        return self._one("Concat", *tensors, name=name, axis=axis)

    def split(self, t: Operand, axis: int = 0, sizes: Sequence[int] = (), *, name: str | None = None) -> list[Value]:
        """A value for each of `sizes`, which must add up to the size of the axis."""
        parts = integers(sizes, "sizes")
        values = self.node("Split", t, name=name, n_outputs=len(parts), axis=axis, split=parts)
        for value, size in zip(values, parts, strict=True):
            if value.shape:  # ONNX drops the sizes where the axis has a name
                at = (axis or 0) % len(value.shape)
                _with_shape(value, (*value.shape[:at], size, *value.shape[at + 1 :]))
        return values

    def slice(
        self,
        t: Operand,
        starts: Positions,
        ends: Positions,
        axes: Axes = None,
        steps: Positions | None = None,
        *,
        name: str | None = None,
    ) -> Value:
        """`t[start:end:step]` along each of `axes`, which by default are the first ones."""
        given = {"starts": starts, "ends": ends, "axes": axes, "steps": steps}
        lists = [each if isinstance(each, Value | None) else integers(each, what) for what, each in given.items()]
        t = self._value(t)
        with explained("Slice", [t]):
            lengths = {len(each) for each in lists if isinstance(each, list)}
            require(len(lengths) <= 1, "starts, ends, axes and steps must be equally long.")
        result = self._one("Slice", t, *lists, name=name)
        return result if t.shape is None or result.shape is not None else _with_shape(result, (None,) * len(t.shape))

    def squeeze(self, t: Operand, axes: Axes = None, *, name: str | None = None) -> Value:
        """Without `axes`, every axis of size 1 goes."""
        t = self._value(t)
        if axes is None and t._type.shape is None:
            raise OxinbError(f"Squeeze of {t}: only a run can tell which sizes are 1. Give the axes.")
        return self._one("Squeeze", t, name=name, axes=axes) if several(axes) else self.identity(t, name=name)

    def unsqueeze(self, t: Operand, axes: Positions, *, name: str | None = None) -> Value:
        """`t` with a new axis of size 1 at each of `axes`."""
        return self._one("Unsqueeze", t, name=name, axes=axes) if several(axes) else self.identity(t, name=name)

    def identity(self, t: Operand, *, name: str | None = None) -> Value:
        """`t` unchanged, as a node of its own."""
        return self._one("Identity", t, name=name)

    def cast(self, t: Operand, to: TypeLike, *, name: str | None = None) -> Value:
        """`to` is a numpy type or ONNX's number for one."""
        return self._one("Cast", t, name=name, to=to)

    def gather(self, data: Operand, indices: Operand, axis: int = 0, *, name: str | None = None) -> Value:
        """The entries of `data` at `indices` along `axis`, as `numpy.take` gives them."""
        return self._one("Gather", data, indices, name=name, axis=axis)

    def scatter(
        self, data: Operand, indices: Operand, updates: Operand, axis: int = 0, *, name: str | None = None
    ) -> Value:
        """ScatterElements: a copy of `data` with `updates` put along `axis`."""
        return self._one("ScatterElements", data, indices, updates, name=name, axis=axis)

    def _filled(self, number: int, dims: Sizes, dtype: TypeLike, name: str | None) -> Value:
        shape, value = dimensions(dims), np.full(1, number, numpy_type(element_type(dtype)))
        return _with_shape(self._one("ConstantOfShape", self._sizes(shape), name=name, value=value), shape)

    def _sizes(self, dims: Dims) -> Value:
        """A shape as a tensor. Named sizes are read from the graph's inputs when the model runs."""
        if all(isinstance(dim, int) for dim in dims):
            return self.constant(np.array(dims, np.int64))
        return self.concat([[dim] if isinstance(dim, int) else self._size(dim) for dim in dims], 0)

    def _size(self, dim: str | None) -> Value:
        for each in self._inputs:
            if dim and each.shape and dim in each.shape:
                return self.gather(self._one("Shape", each), [each.shape.index(dim)])
        raise OxinbError(f"No input has a dimension named {dim!r}. Give a number, or the name of an input's dimension.")


def _with_shape(value: Value, shape: Dims) -> Value:
    value._type = replace(value._type, dims=shape)
    return value
