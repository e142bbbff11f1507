"""The inputs of a recipe: their shapes at a given size, and values within the operator's domain."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from oxinb.graph.values import Array, Shape

_WIDEST_ROW, _CHANNELS, _STEPS, _HIDDEN = 256, 16, 4, 16


@dataclass(frozen=True)
class Operand:
    """`shape` is a word for each axis: a number, or a name from `dimensions`.

    floats, integers: the range of its values in a type of that kind. `how` is "uniform", "whole" (the integers, even
    in a float type), "halves", "distinct" (no ties in a row), "order" (a permutation in each row) or "special".
    type: its own; by default the one that is surveyed.
    """

    shape: str = "rows columns"
    floats: tuple[float, float] = (-2, 2)
    integers: tuple[int, int] = (-9, 9)
    how: str = "uniform"
    type: str = ""
    constant: bool = False

    def sized(self, size: int) -> Shape:
        known = dimensions(size)
        return tuple(known.get(word) or int(word) for word in self.shape.split())

    def values(self, size: int, dtype: np.dtype[Any], random: np.random.Generator) -> Array:
        shape, floating = self.sized(size), dtype.kind == "f"
        made: Any
        if self.how in ("distinct", "order"):
            made = random.permuted(np.broadcast_to(np.arange(shape[-1]), shape), axis=-1)
            if self.how == "distinct" and dtype.kind != "u":
                made = (made - shape[-1] // 2) / (64 if floating else 1)
        elif dtype.kind == "b":
            made = random.integers(0, 2, shape, np.int8)
        elif floating and self.how in ("uniform", "special"):
            low, high = self.floats
            made = low + (high - low) * random.random(shape, np.float32)
            if self.how == "special":
                made.flat[::5], made.flat[1::7], made.flat[2::11] = np.nan, np.inf, -np.inf
        else:
            least, most = self.integers
            made = random.integers(max(least, 0) if dtype.kind == "u" else least, most + 1, shape, np.int16)
            made = made + 0.5 if floating and self.how == "halves" else made
        return np.array(made, dtype, order="C")


def dimensions(size: int) -> dict[str, int]:
    """A matrix, an image and a batch of sequences, each of about `size` elements."""
    columns = min(2 ** int(math.log2(size) / 2), _WIDEST_ROW)
    height = 2 ** int(math.log2(size / _CHANNELS) / 2)
    return {
        "rows": size // columns,
        "columns": columns,
        "channels": _CHANNELS,
        "height": height,
        "width": size // (_CHANNELS * height) // 2 * 2,
        "steps": _STEPS,
        "batch": size // (_STEPS * _HIDDEN),
        "hidden": _HIDDEN,
    }
