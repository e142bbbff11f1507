"""A tensor in a graph that is being built."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike
from onnx import NodeProto, TensorProto, ValueInfoProto, helper

from oxinb.errors import OxinbError
from oxinb.graph.values import Dimension, ValueType, numpy_type

if TYPE_CHECKING:
    from oxinb.builder.core import Core

Operand: TypeAlias = "Value | ArrayLike"


@dataclass(eq=False)
class Scope:
    """The main graph, or a body. Its values can be used while it is open."""

    nodes: list[NodeProto] = field(default_factory=list)
    is_open: bool = True


def _operator(op: str, *, reflected: bool = False) -> Callable[["Value", Operand], "Value"]:
    def apply(self: "Value", other: Operand) -> "Value":
        return self._graph._one(op, *((other, self) if reflected else (self, other)))

    return apply


@dataclass(eq=False, repr=False)
class Value:
    """What a `Graph`'s methods take and return. It has a type and a shape, but no numbers until the model runs."""

    _graph: "Core"
    _scope: Scope
    _key: str  # stands for its name until the model is built, so that names can be given late
    _type: ValueType
    _stored: TensorProto | None = None

    @property
    def shape(self) -> tuple[Dimension, ...] | None:
        """Each size is a number, a name, or None if only a run can tell. None if even the rank is unknown."""
        return self._type.dims

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_type(self._type.element)

    def named(self, name: str) -> Self:
        """Give the tensor this name in the model, and return it."""
        self._graph._names.give(self._graph._own(self), name)
        return self

    def _info(self) -> ValueInfoProto:
        return helper.make_tensor_value_info(self._key, self._type.element, self.shape)

    def __str__(self) -> str:
        return f"{self._type.name} {self._type.shape_text}"

    def __repr__(self) -> str:
        return f"Value: {self}"

    def __bool__(self) -> NoReturn:
        raise OxinbError(f"A value ({self}) is neither true nor false until the model runs. Branch with if_op.")

    __array_ufunc__ = None  # makes numpy leave `array + value` to the reflected operator

    __add__, __radd__ = _operator("Add"), _operator("Add", reflected=True)
    __sub__, __rsub__ = _operator("Sub"), _operator("Sub", reflected=True)
    __mul__, __rmul__ = _operator("Mul"), _operator("Mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("Div"), _operator("Div", reflected=True)
    __pow__, __rpow__ = _operator("Pow"), _operator("Pow", reflected=True)
    __matmul__, __rmatmul__ = _operator("MatMul"), _operator("MatMul", reflected=True)
    __lt__, __gt__ = _operator("Less"), _operator("Greater")
    __le__, __ge__ = _operator("LessOrEqual"), _operator("GreaterOrEqual")

    def __neg__(self) -> "Value":
        return self._graph._one("Neg", self)

    def __abs__(self) -> "Value":
        return self._graph._one("Abs", self)
