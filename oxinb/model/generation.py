"""Makes up seeded values for an input."""

import re
from typing import Any

import numpy as np
from onnx import TensorProto

from oxinb.model.values import Array, Shape, ValueType, is_float, numpy_type

_SEQUENCE_ITEMS = 3
_INTEGER_LIMIT = 100


def generate(name: str, declared: ValueType, shape: Shape, random: np.random.Generator) -> tuple[Any, str]:
    """A value for the input, and a few words on how it was made."""
    if declared.kind == "map":
        keys = _tensor("", declared.key, (_SEQUENCE_ITEMS,), random)[0].tolist()
        values, how = _tensor(name, declared.element, (_SEQUENCE_ITEMS,), random)
        return dict(zip(keys, values.tolist(), strict=True)), how
    if declared.kind == "sequence":
        items = [_tensor(name, declared.element, shape, random) for _ in range(_SEQUENCE_ITEMS)]
        return [item for item, _ in items], f"{_SEQUENCE_ITEMS} items, {items[0][1]}"
    return _tensor(name, declared.element, shape, random)


def _tensor(name: str, element: int, shape: Shape, random: np.random.Generator) -> tuple[Array, str]:
    dtype = numpy_type(element)
    if element == TensorProto.STRING:
        return np.array(random.choice(list("abcdefgh"), shape), dtype=object), "random letters"
    if re.search(r"mask", name, re.IGNORECASE):
        return np.ones(shape, dtype), "ones (a mask)"
    if re.search(r"token_type|segment", name, re.IGNORECASE):
        return np.zeros(shape, dtype), "zeros (segment ids)"
    if is_float(dtype):
        return random.standard_normal(shape, np.float32).astype(dtype), "standard normal"
    if element == TensorProto.BOOL:
        return np.asarray(random.random(shape) < 0.5), "random"
    return np.asarray(random.integers(0, _INTEGER_LIMIT, shape)).astype(dtype), f"0 to {_INTEGER_LIMIT - 1}"
