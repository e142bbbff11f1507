"""The declared type and shape of a value."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, ValueInfoProto, helper

from oxinb.graph.identity import text

Array = NDArray[Any]
Shape = tuple[int, ...]
Dimension = int | str | None

FLOAT16_MAX = float(np.finfo(np.float16).max)
SMALL_ELEMENTS = 256  # oxinb reads the values of constants up to this size

_RENAMED: dict[int, str] = {
    TensorProto.FLOAT: "float32",
    TensorProto.DOUBLE: "float64",
    TensorProto.UNDEFINED: "unknown",
}
_TYPE_NAMES = {number: _RENAMED.get(number, name.lower()) for name, number in TensorProto.DataType.items()}


def type_name(element: int) -> str:
    """Name one of ONNX's element types as numpy does."""
    return _TYPE_NAMES.get(element, "unknown")


def numpy_type(element: int) -> np.dtype[Any]:
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element))


def is_float(dtype: np.dtype[Any]) -> bool:
    """Whether it is a type of float, including bfloat16 and the 8-bit floats, which numpy does not count."""
    return "float" in dtype.name


@dataclass(frozen=True)
class ValueType:
    """A value's type and dimensions.

    kind: tensor, sequence, map, optional or unknown.
    dims: None where the rank is not declared.
    key: the type of a map's keys.
    """

    kind: str = "unknown"
    element: int = TensorProto.UNDEFINED
    dims: tuple[Dimension, ...] | None = None
    key: int = TensorProto.UNDEFINED

    @classmethod
    def of(cls, declared: onnx.TypeProto) -> "ValueType":
        match declared.WhichOneof("value"):
            case "tensor_type":
                tensor = declared.tensor_type
                dims = tuple(map(_dimension, tensor.shape.dim)) if tensor.HasField("shape") else None
                return cls("tensor", tensor.elem_type, dims)
            case "sequence_type":
                item = cls.of(declared.sequence_type.elem_type)
                return cls("sequence", item.element, item.dims, item.key)
            case "optional_type":
                item = cls.of(declared.optional_type.elem_type)
                return cls("optional", item.element, item.dims)
            case "map_type":
                return cls("map", cls.of(declared.map_type.value_type).element, (), declared.map_type.key_type)
        return cls()

    @classmethod
    def of_stored(cls, tensor: TensorProto) -> "ValueType":
        return cls("tensor", tensor.data_type, tuple(tensor.dims))

    @property
    def name(self) -> str:
        element = type_name(self.element)
        if self.key:
            element = f"map of {type_name(self.key)} to {element}"
        return f"{self.kind} of {element}" if self.kind in ("sequence", "optional") else element

    @cached_property
    def shape(self) -> Shape | None:
        """The shape, if every dimension is a number."""
        sizes = tuple(dim for dim in self.dims or () if isinstance(dim, int))
        return sizes if self.kind == "tensor" and self.dims == sizes else None

    def without_dimension_names(self) -> "ValueType":
        """Return the type with each named dimension unknown."""
        return replace(self, dims=self.dims and tuple(dim if isinstance(dim, int) else None for dim in self.dims))

    @property
    def shape_text(self) -> str:
        if self.dims is None:
            return "unknown"
        return f"[{', '.join('?' if dim is None else str(dim) for dim in self.dims)}]"

    @property
    def elements(self) -> int | None:
        return None if self.shape is None else math.prod(self.shape)

    @property
    def bytes(self) -> int | None:
        if self.elements is None or type_name(self.element) in ("string", "unknown"):
            return None
        return self.elements * numpy_type(self.element).itemsize


UNKNOWN = ValueType()


def _dimension(dim: onnx.TensorShapeProto.Dimension) -> Dimension:
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    # Exporters write "?" for any unknown size, so it does not name one.
    return text(dim.dim_param) if dim.dim_param not in ("", "?", "None", "-1") else None


def value_types(graph: onnx.GraphProto) -> dict[str, ValueType]:
    """Return what the graph itself declares about its values; its bodies are not included."""
    types = {value.name: ValueType.of(value.type) for value in (*graph.value_info, *graph.input)}
    for output in graph.output:
        declared = ValueType.of(output.type)
        if declared.dims is not None or output.name not in types:
            types[output.name] = declared
    types.update((tensor.name, ValueType.of_stored(tensor)) for tensor in graph.initializer)
    return types


def declaration(name: str, value_type: ValueType | None) -> ValueInfoProto:
    """Declare a value. Without a type it has only its name, which is enough for an output."""
    if value_type is None or not value_type.element:
        return ValueInfoProto(name=name)
    declared = helper.make_tensor_type_proto(value_type.element, value_type.dims)
    if value_type.key:
        declared = helper.make_map_type_proto(value_type.key, declared)
    wrap = {"sequence": helper.make_sequence_type_proto, "optional": helper.make_optional_type_proto}
    return helper.make_value_info(name, wrap[value_type.kind](declared) if value_type.kind in wrap else declared)
