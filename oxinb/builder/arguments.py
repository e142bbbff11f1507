"""Turns Python's numbers, lists and types into ONNX's tensors and attributes."""

import operator
from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from onnx import AttributeProto, TensorProto, helper, numpy_helper
from onnx.defs import OpSchema

from oxinb.errors import OxinbError
from oxinb.graph.values import Array, Dimension, is_float, numpy_type, type_name
from oxinb.wording import shorten

TypeLike = DTypeLike | int
_BY_SCHEMA_NAME = {f"tensor({name.lower()})": number for name, number in TensorProto.DataType.items()}


def shown(thing: object) -> str:
    return shorten(repr(thing), 60)


def element_type(dtype: TypeLike) -> int:
    try:
        numpy = numpy_type(dtype) if isinstance(dtype, int) else np.dtype(dtype)
        if dtype is not None:
            return int(helper.np_dtype_to_tensor_dtype(numpy))
    except (TypeError, ValueError, KeyError):
        pass
    raise OxinbError(f"A type is one of numpy's or ONNX's, such as 'float16' or TensorProto.INT64, not {shown(dtype)}.")


def allowed_types(formal: OpSchema.FormalParameter) -> list[int]:
    return sorted(_BY_SCHEMA_NAME[each] for each in formal.types if each in _BY_SCHEMA_NAME)


def integer(given: Any, what: str) -> int:
    try:
        return int(np.int64(operator.index(given)))
    except (TypeError, OverflowError):
        raise OxinbError(f"Expected a whole number for {what}, not {shown(given)}.") from None


def several(given: Any) -> list[Any]:
    """One item stands for a list of one."""
    given = given.tolist() if isinstance(given, np.ndarray) else given
    return list(given) if isinstance(given, list | tuple | range) else [given]


def integers(given: Any, what: str) -> list[int]:
    return [integer(each, what) for each in several(given)]


def dimensions(given: Any, *, least: int = 0) -> tuple[Dimension, ...]:
    if given is None:
        raise OxinbError("A shape is a list of sizes, such as ('batch', 3), or () for a scalar; not None.")
    dims = tuple(each if isinstance(each, str | None) else integer(each, "a size") for each in several(given))
    if any(each == "" or (isinstance(each, int) and each < least) for each in dims):
        raise OxinbError(
            f"The shape {list(dims)} has a negative or empty size. Name a size that varies, as in 'batch'."
        )
    return dims


def to_array(given: Any) -> Array:
    """An array keeps its type; Python's floats become float32."""
    array = _numbers(given)
    from_python = not isinstance(given, np.ndarray | np.generic)
    return converted(array, TensorProto.FLOAT) if from_python and array.dtype == np.float64 else array


def _numbers(given: Any) -> Array:
    try:
        array = np.asarray(given)
    except ValueError:
        array = np.asarray(None)
    if array.dtype.kind in "OSUMm":
        raise OxinbError(f"Expected a value of this graph, a number or an array of numbers, not {shown(given)}.")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


def converted(given: Any, element: int) -> Array:
    """Floats may be rounded to the nearest of the type. Any other change to a number is refused."""
    array, dtype = _numbers(given), numpy_type(element)
    with np.errstate(all="ignore"):
        result = array.real.astype(dtype)
    if is_float(dtype) and array.dtype.kind != "c":
        kept = np.array_equal(np.isfinite(result), np.isfinite(array)) and result.any() == array.any()
    else:
        kept = np.array_equal(result, array)
    if not kept:
        raise OxinbError(f"{type_name(element)} cannot hold {shown(given)}. Cast the other operand to a type that can.")
    return result


def operand_array(given: Any, allowed: Collection[int], same_as: int | None, beside: int | None) -> Array:
    """`same_as` is the type that the operator demands, given its other inputs; `beside` that of its first value."""
    if same_as:
        return converted(given, same_as)
    if beside and beside in allowed and is_float(numpy_type(beside)):
        return converted(given, beside)
    array = to_array(given)
    plain_integers = array.dtype.kind == "i" and not isinstance(given, np.ndarray | np.generic)
    if plain_integers and not beside and TensorProto.FLOAT in allowed and np.array_equal(array.astype("f4"), array):
        return converted(given, TensorProto.FLOAT)
    if element_type(array.dtype) in allowed:
        return array
    usual = (TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL)
    return next((converted(given, each) for each in usual if each in allowed), array)


def attribute(name: str, given: Any, formal: OpSchema.Attribute) -> AttributeProto:
    declared: Any = formal.type
    kind: Any = int(declared)
    try:
        match kind:
            case AttributeProto.INT:
                given = element_type(given) if name in ("to", "dtype") else integer(given, name)
            case AttributeProto.INTS:
                given = integers(given, name)
            case AttributeProto.FLOAT:
                given = float(given)
            case AttributeProto.FLOATS:
                given = [float(each) for each in several(given)]
            case AttributeProto.TENSOR if not isinstance(given, TensorProto):
                given = numpy_helper.from_array(to_array(given))
            case AttributeProto.GRAPH:
                raise OxinbError("Only if_op and loop_op take bodies.")
        return helper.make_attribute(name, given, attr_type=kind)
    except (TypeError, ValueError):
        raise OxinbError(f"Expected {declared.name.lower()} for {name}, not {shown(given)}.") from None
