"""Decides the shape of each input, from what the user asked for and what its dimensions mean."""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from oxinb.errors import OxinbError
from oxinb.model.values import Shape, ValueType
from oxinb.wording import quoted

Shapes = Mapping[str, Sequence[int] | int]

_DEFAULT_SIZES = {"batch": 1, "channels": 3, "side": 224, "length": 32}
_ROLE_BY_NAME = (
    ("batch", r"batch|^n$|^b$|^bs$"),
    ("channels", r"channel|^c$"),
    ("side", r"height|width|^h$|^w$"),
    ("length", r"seq|len|time|token|frame"),
)


@dataclass(frozen=True)
class Sizes:
    """The shape of each input, and the inputs for which oxinb chose a dimension."""

    shapes: dict[str, Shape]
    chosen: frozenset[str]


def choose_sizes(inputs: Mapping[str, ValueType], shapes: Shapes | None) -> Sizes:
    whole, named = _split_request(inputs, shapes or {})
    result, chosen = {}, set()
    asked = set(named)
    for name, declared in inputs.items():
        if name in whole:
            result[name] = whole[name]
        elif declared.dims is not None:
            sizes = []
            for axis, dim in enumerate(declared.dims):
                if not isinstance(dim, int):
                    if dim not in asked:
                        chosen.add(name)
                    default = _DEFAULT_SIZES[axis_role(declared, axis)]
                    dim = named.setdefault(dim, default) if dim else default
                sizes.append(dim)
            result[name] = tuple(sizes)
    return Sizes(result, frozenset(chosen))


def check_shape(name: str, declared: ValueType, shape: Shape) -> None:
    dims = declared.dims
    if dims is not None and (
        len(dims) != len(shape) or any(isinstance(d, int) and d != s for d, s in zip(dims, shape, strict=True))
    ):
        raise OxinbError(f"Input '{name}' has shape {declared.shape_text}, which {shape} does not fit.")


def axis_role(declared: ValueType, axis: int) -> str:
    dims = declared.dims or ()
    for role, pattern in _ROLE_BY_NAME:
        if re.search(pattern, str(dims[axis] or ""), re.IGNORECASE):
            return role
    if axis == 0 and len(dims) > 1:
        return "batch"
    if len(dims) == 4:
        return "channels" if axis == 1 and dims[3] not in (1, 3, 4) else "side"
    return "length"


def _split_request(inputs: Mapping[str, ValueType], shapes: Shapes) -> tuple[dict[str, Shape], dict[str, int]]:
    """Whole shapes by input name, and sizes by dimension name, including those that whole shapes imply."""
    if not isinstance(shapes, Mapping):
        raise OxinbError("shapes is a dict, such as {'x': (1, 3, 224, 224)} or {'batch': 4}.")
    dimension_names = sorted({dim for each in inputs.values() for dim in each.dims or () if isinstance(dim, str)})
    whole, named = {}, {}
    for name, value in shapes.items():
        is_shape = hasattr(value, "__len__")
        if name in dimension_names and not is_shape:
            named[name] = _size(name, value)
        elif name in inputs and is_shape:
            whole[name] = tuple(_size(name, each) for each in value)  # type: ignore[union-attr]
            check_shape(name, inputs[name], whole[name])
        elif name in inputs and len(inputs[name].dims or ()) == 1:
            whole[name] = (_size(name, value),)
            check_shape(name, inputs[name], whole[name])
        else:
            raise OxinbError(
                f"Cannot set '{name}' to {value!r}. shapes takes a whole shape for an input "
                f"({quoted(inputs)}) or one size for a named dimension ({quoted(dimension_names)})."
            )
    for name, shape in whole.items():
        for dim, size in zip(inputs[name].dims or (), shape, strict=False):
            if isinstance(dim, str):
                named.setdefault(dim, size)
    return whole, named


def _size(name: str, value: object) -> int:
    if not hasattr(value, "__index__") or operator.index(value) < 0:
        raise OxinbError(f"The sizes for '{name}' must be whole numbers, 0 or more; {value!r} is not.")
    return operator.index(value)
