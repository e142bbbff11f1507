"""Makes a decoder's positions an input, whether it was given them or took them from the length of its cache.

Whatever follows from the position alone, such as an embedding or the angles of a rotation, becomes a table.
"""

from functools import cached_property

import numpy as np
from onnx import NodeProto

from oxinb.graph.values import Array
from oxinb.rewrites.fixed_cache.decoder import Decoder
from oxinb.rewrites.fixed_cache.static import StaticBuilder
from oxinb.rewrites.fixed_cache.trace import Trace
from oxinb.rewrites.patch import node_label
from oxinb.rewrites.rule import CannotFix

_EARLY = 2  # a position; 0 and 1 would broadcast


class LengthProbe:
    """Tells what changes with the length of the cache, by comparing an early step with the last."""

    def __init__(self, decoder: Decoder, max_length: int) -> None:
        self.decoder, self.max_length = decoder, max_length
        self.early, self.last = decoder.call(_EARLY, 1), decoder.call(max_length - 1, 1)

    def grows(self, name: str) -> bool:
        """Whether the value has an element for each place of the cache."""
        return self.early.shape(name) != self.last.shape(name)

    def is_positional(self, node: NodeProto, name: str) -> bool:
        """Whether a known input of the node holds values for each token that change with the token's position."""
        if self.grows(name) or np.array_equal(self.early.value(name), self.last.value(name)):
            return False
        is_size = self.last.value(name).ndim < 2 and (self.grows(node.output[0]) or self.grows(node.input[0]))
        return not is_size

    def table(self, node: NodeProto, name: str) -> tuple[Array, int]:
        """Compute a positional value at every position. Return the table, and its axis of positions.

        The axis is -1 for the position of a call's first token, which has no axis for the tokens.
        """
        early, last, length = self.early.value(name), self.last.value(name), self.max_length
        if last.size == 1 and last.dtype.kind == "i" and last.item() - early.item() == length - 1 - _EARLY:
            offsets = np.arange(length, dtype=last.dtype) - _EARLY + early.item()
            if self._whole_text.shape(name) == last.shape:  # the position of a call's first token
                return offsets.reshape(-1, *last.shape), -1
        table = self._whole_text.value(name)
        axes = [axis for axis, (a, b) in enumerate(zip(table.shape, last.shape, strict=False)) if a != b]
        if len(axes) == 1 and table.shape[axes[0]] == length:
            rows = (table.take([at], axes[0]) for at in (_EARLY, length - 1))
            if all(np.allclose(row, expected, 1e-3, 1e-4) for row, expected in zip(rows, (early, last), strict=True)):
                return table, axes[0]
        label = node_label(self.last.graph.site(node))
        raise CannotFix(f"What {label} reads changes with the length of the text, and not only with the position.")

    @cached_property
    def _whole_text(self) -> Trace:
        return self.decoder.call(0, self.max_length)


class PositionBuilder(StaticBuilder):
    """Builds a call of `count` tokens, the first of which is at the input `position`.

    `signed_rows` are the tokens' positions, which are below 0 for padding. In `rows`, padding has the position 0.
    """

    def __init__(self, lengths: LengthProbe, count: int) -> None:
        super().__init__(lengths.last if count == 1 else lengths.decoder.call(lengths.max_length - count, count))
        self.lengths, self.count, self.max_length = lengths, count, lengths.max_length
        self.position = self.signed_rows = self.rows = self.fresh("position")
        if count > 1:
            zero = self.constant(0)
            self.signed_rows = self.add("Add", self.position, self.constant(np.arange(count)))
            self.rows = self.add("Where", self.add("Less", self.signed_rows, zero), zero, self.signed_rows)

    def operand(self, node: NodeProto, name: str) -> str:
        if name in self.trace.derived and self.lengths.is_positional(node, name):
            return self.once(("table", self.lengths.last.known[name]), lambda: self._look_up_in_table(node, name))
        return super().operand(node, name)

    def _look_up_in_table(self, node: NodeProto, name: str) -> str:
        table, axis = self.lengths.table(node, name)
        if axis >= 0:
            return self.add("Gather", self.array(table), self.rows, axis=axis)
        if self.count > 1:
            raise CannotFix("It counts positions from its first token, which may be padding.")
        return self.reshape(self.add("Gather", self.array(table), self.rows), *table.shape[1:])
