"""Makes up seeded values for an input."""

from typing import Any

import numpy as np
from onnx import TensorProto

from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Array, Shape, ValueType, is_float, numpy_type
from oxinb.model.inputs.sizes import Sizes
from oxinb.model.inputs.special_values import special_value
from oxinb.model.inputs.usage import Usage

# Each style is tamer than the one before: floats become positive, and integers of unknown range small, then 1.
STYLES = 3
SEQUENCE_ITEMS = 3
_INTEGER_LIMIT = 100


class Generator:
    def __init__(self, graph: ModelGraph, sizes: Sizes, seed: int, style: int = 0) -> None:
        self._graph, self._sizes, self._style = graph, sizes, style
        self._random = np.random.default_rng(seed)

    def value(self, name: str, declared: ValueType, shape: Shape) -> tuple[Any, str]:
        """A value for the input, and a few words on how it was made."""
        if declared.kind == "map":
            keys = self._tensor("", declared.key, (SEQUENCE_ITEMS,))[0].tolist()
            values, how = self._tensor(name, declared.element, (SEQUENCE_ITEMS,))
            return dict(zip(keys, values.tolist(), strict=True)), how
        if declared.kind == "sequence":
            items = [self._tensor(name, declared.element, shape) for _ in range(SEQUENCE_ITEMS)]
            return [item for item, _ in items], f"{SEQUENCE_ITEMS} items, {items[0][1]}"
        if declared.element != TensorProto.STRING and (special := special_value(self._graph, name, self._sizes)):
            return np.broadcast_to(special[0], shape).astype(numpy_type(declared.element), order="C"), special[1]
        return self._tensor(name, declared.element, shape)

    def _tensor(self, name: str, element: int, shape: Shape) -> tuple[Array, str]:
        dtype, random = numpy_type(element), self._random
        if element == TensorProto.STRING:
            return np.array(random.choice(list("abcdefgh"), shape), dtype=object), "random letters"
        if is_float(dtype) and self._style:
            return np.asarray(random.random(shape, np.float32)).astype(dtype), "uniform, 0 to 1"
        if is_float(dtype):
            return np.asarray(random.standard_normal(shape, np.float32)).astype(dtype), "standard normal"
        if element == TensorProto.BOOL:
            return np.asarray(random.random(shape) < 0.5), "random"
        table = Usage(self._graph).index_limit(name)
        if not table and self._style == STYLES - 1:
            return np.ones(shape, dtype), "ones"
        pixels = element == TensorProto.UINT8 and len(shape) > 2
        limit = table or (2 if self._style else 256 if pixels else _INTEGER_LIMIT)
        limit = min(limit, int(np.iinfo(dtype).max) + 1) if dtype.kind in "iu" else limit
        how = f"0 to {limit - 1}" + " (the table that it indexes)" * bool(table)
        return np.asarray(random.integers(0, limit, shape)).astype(dtype), how
