"""Makes up seeded values for an input."""

import re
from typing import Any

import numpy as np
from onnx import TensorProto

from oxinb.model.usage import Usage
from oxinb.model.values import Array, Shape, ValueType, is_float, numpy_type

_SEQUENCE_ITEMS = 3
_INTEGER_LIMIT = 100


class Generator:
    def __init__(self, usage: Usage, seed: int) -> None:
        self._usage = usage
        self._random = np.random.default_rng(seed)

    def value(self, name: str, declared: ValueType, shape: Shape) -> tuple[Any, str]:
        """A value for the input, and a few words on how it was made."""
        if declared.kind == "map":
            keys = self._tensor("", declared.key, (_SEQUENCE_ITEMS,))[0].tolist()
            values, how = self._tensor(name, declared.element, (_SEQUENCE_ITEMS,))
            return dict(zip(keys, values.tolist(), strict=True)), how
        if declared.kind == "sequence":
            items = [self._tensor(name, declared.element, shape) for _ in range(_SEQUENCE_ITEMS)]
            return [item for item, _ in items], f"{_SEQUENCE_ITEMS} items, {items[0][1]}"
        return self._tensor(name, declared.element, shape)

    def _tensor(self, name: str, element: int, shape: Shape) -> tuple[Array, str]:
        dtype, random = numpy_type(element), self._random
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
        table = self._usage.index_limit(name)
        limit = table or _INTEGER_LIMIT
        how = f"0 to {limit - 1}" + " (the table that it indexes)" * bool(table)
        return np.asarray(random.integers(0, limit, shape)).astype(dtype), how
