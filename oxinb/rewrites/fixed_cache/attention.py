"""Attention over a cache of fixed length, whose empty places are hidden.

Plain attention keeps its nodes. Its cache is filled from the right, so the newest token is always last, and every mask
or bias that depends on distance is a constant. GroupQueryAttention's cache is filled from the left, in plain nodes:
its kernel on DirectML starts again at position 0 whenever it is given several tokens.
"""

import numpy as np
from onnx import NodeProto, TensorProto

from oxinb.graph import walk
from oxinb.graph.site import Site
from oxinb.graph.values import Array, numpy_type
from oxinb.rewrites.fixed_cache.positions import PositionBuilder
from oxinb.rewrites.patch import node_label
from oxinb.rewrites.rule import CannotFix
from oxinb.rewrites.slicing import add_slice

GROUPED = "GroupQueryAttention"
_PAST, _COS, _GROUPED_INPUTS = 3, 7, 9
_BIAS, _MULTI_HEAD_PAST = 5, 6
_OVER_AN_AXIS = ("Reduce", "Arg", "TopK", "Global")
_FLOAT32 = np.dtype(np.float32)


class AttentionBuilder(PositionBuilder):
    """Builds a call whose attention skips the empty places of the cache."""

    has_mask = False  # whether any node has been given the mask of the empty places

    def copy(self, node: NodeProto) -> None:
        site = self.trace.graph.site(node)
        if node.op_type == GROUPED:
            self._write_grouped(site)
        elif node.op_type == "RotaryEmbedding" and node.domain and self._has_consecutive_positions(node):
            self._write_rotary(site)
        elif node.op_type == "Softmax" and self.lengths.grows(node.input[0]):
            self._copy_softmax(site)
        elif "Attention" in node.op_type and any(self.lengths.grows(name) for name in node.input if name):
            self._copy_multi_head(site)
        elif node.op_type.startswith(_OVER_AN_AXIS) and self._reduces_the_cache(node):
            raise CannotFix(f"{node_label(site)} works on the whole cache, whose empty places only attention can skip.")
        else:
            super().copy(node)

    def _reduces_the_cache(self, node: NodeProto) -> bool:
        return self.lengths.grows(node.input[0]) and not self.lengths.grows(node.output[0])

    def _copy_softmax(self, site: Site) -> None:
        """Copy a Softmax over the cache, with the mask of the empty places added to its scores."""
        trace, scores = self.trace, site.node.input[0]
        shape = trace.shape(scores)
        if shape[-1] != self.max_length or (self.count > 1 and shape[-2] != self.count):
            raise CannotFix(f"{node_label(site)} does not have a row for each token and a column for each key.")
        model_mask, before = "", trace.producers[scores]
        masks = [name for name in before.input if name in trace.derived and self.lengths.grows(name)]
        if before.op_type == "Add" and masks:  # one addition serves for both
            model_mask, scores = self.operand(before, masks[0]), next(name for name in before.input if name != masks[0])
        masked = self.add(
            "Add", scores, self._mask_as_bias(self._right_aligned_mask(), self._dtype(scores), model_mask)
        )
        self.nodes.append(walk.copy_of(site.node, [masked]))

    def _copy_multi_head(self, site: Site) -> None:
        """Copy a MultiHeadAttention, with the mask of the empty places as its bias."""
        node = site.node
        if node.op_type != "MultiHeadAttention" or any(node.input[_MULTI_HEAD_PAST + 2 :]):
            raise CannotFix(f"{node_label(site)} reads the cache in a way that oxinb cannot give a fixed length.")
        inputs = [self.operand(node, name) for name in node.input] + [""] * (_BIAS + 1 - len(node.input))
        bias = self._mask_as_bias(self._right_aligned_mask(), self._dtype(node.input[0]), inputs[_BIAS])
        shape = (1, site.get("num_heads"), self.count, self.max_length)
        inputs[_BIAS] = self.once((bias, shape), lambda: self.add("Expand", bias, self.constant(shape)))
        if node.input[_BIAS - 1 : _BIAS] and node.input[_BIAS - 1] in self.trace.known:
            inputs[_BIAS - 1] = ""  # its padding mask hides nothing
        self.nodes.append(copy := walk.copy_of(node, inputs))
        walk.remove_named(copy.attribute, ["unidirectional"])

    def _right_aligned_mask(self) -> str:
        """Add the mask, true where a key is hidden, for a cache that is filled from the right.

        Padding sees only itself, so that it computes the same as the first token and cannot overflow.
        """

        def make() -> str:
            places = np.arange(self.count - self.max_length, self.count)
            keys = self.add("Add", self.position, self.constant(places[None]))
            if self.count == 1:
                return self.add("Less", keys, self.constant(0))
            first = self.reshape(self.add("Sub", self.signed_rows, self.rows), -1, 1)
            return self.add("Or", self.add("Less", keys, first), self.array(places > np.arange(self.count)[:, None]))

        return self.once(("hidden",), make)

    def _left_aligned_mask(self, repeats: int, window: int) -> str:
        """Add the mask for a cache that is filled from the left, with its rows once for each head that shares a key."""

        def make() -> str:
            rows = self.add("Concat", *[self.rows] * repeats, axis=0) if self.count > 1 else self.rows
            behind = self.add("Sub", self.reshape(rows, -1, 1), self.constant(np.arange(self.max_length)))
            ahead = self.add("Less", behind, self.constant(0))
            if window <= 0:
                return ahead
            return self.add("Or", ahead, self.add("Greater", behind, self.constant(window - 1)))

        return self.once(("hidden", repeats, window), make)

    def _mask_as_bias(self, hidden: str, dtype: np.dtype[np.floating], base: str = "") -> str:
        """Add a bias that is very negative where a key is `hidden`, and elsewhere `base` or 0."""

        def make() -> str:
            lowest = self.constant(np.finfo(dtype).min / 2, dtype)
            return self.add("Where", hidden, lowest, base or self.constant(0, dtype))

        self.has_mask = True
        return self.once((hidden, dtype, base), make)

    def _write_grouped(self, site: Site) -> None:
        """Write a GroupQueryAttention in standard operators."""
        node, heads, kv_heads, count = site.node, site.get("num_heads"), site.get("kv_num_heads"), self.count
        is_supported = not (any(node.input[_GROUPED_INPUTS:]) or site.has_output(3) or site.get("smooth_softmax") > 0)
        if not (is_supported and site.has_input(_PAST)):
            raise CannotFix(f"{node_label(site)} has inputs or options that oxinb cannot give a fixed length.")
        size = self.trace.shape(node.input[_PAST])[-1]
        parts = [self._split_heads(name, size) for name in node.input[:3] if name]
        if not parts[1:]:
            edges = (0, heads), (heads, heads + kv_heads), (heads + kv_heads, heads + 2 * kv_heads)
            parts = [add_slice(self, parts[0], [start], [end], [1]) for start, end in edges]
        if site.get("do_rotary"):
            cos, sin = node.input[_COS:_GROUPED_INPUTS]
            parts[:2] = (self._add_rotation(part, cos, sin, size, site.get("rotary_interleaved")) for part in parts[:2])
        keys, values = (self._update_cache(node.input[_PAST + at], parts[1 + at], node.output[1 + at]) for at in (0, 1))
        # The heads that share a key follow each other as rows, so the cache is not repeated.
        # Scores are in float32, as the kernel has them: in float16 those of some models overflow.
        query, keys = (self.add("Cast", part, to_=TensorProto.FLOAT) for part in (parts[0], keys))
        keys = self.add("Transpose", keys, perm=[0, 1, 3, 2])
        scores = self.add("MatMul", self.reshape(query, 1, kv_heads, -1, size), keys)
        scores = self.add("Mul", scores, self.constant(site.get("scale") or size**-0.5, _FLOAT32))
        if site.get("softcap"):
            cap = self.constant(site.get("softcap"), _FLOAT32)
            scores = self.add("Mul", self.add("Tanh", self.add("Div", scores, cap)), cap)
        bias = self._mask_as_bias(self._left_aligned_mask(heads // kv_heads, site.get("local_window_size")), _FLOAT32)
        weights = self.add("Softmax", self.add("Add", scores, bias), axis=3)
        mixed = self.add("MatMul", self.add("Cast", weights, to_=self.trace.types[node.input[0]].element), values)
        if count > 1:
            mixed = self.add("Transpose", self.reshape(mixed, 1, heads, count, size), perm=[0, 2, 1, 3])
        self.reshape(mixed, 1, count, heads * size, to=node.output[0])

    def _split_heads(self, value: str, size: int) -> str:
        if self.count == 1:
            return self.reshape(value, 1, -1, 1, size)
        return self.add("Transpose", self.reshape(value, 1, self.count, -1, size), perm=[0, 2, 1, 3])

    def _update_cache(self, past: str, new: str, present: str) -> str:
        """Write the new keys or values into the cache at their positions, and return it."""
        places, length = np.arange(self.max_length), self.max_length

        def here() -> str:
            return self.add("Equal", self.constant(places[:, None]), self.position)

        def sources() -> str:
            offsets = self.add("Sub", unchanged := self.constant(places), self.position)
            is_new = self.add("Greater", offsets, self.constant(-1))
            is_new = self.add("And", is_new, self.add("Less", offsets, self.constant(self.count)))
            return self.add("Where", is_new, self.add("Add", offsets, self.constant(length)), unchanged)

        if self.count == 1:
            return self.add("Where", self.once("here", here), new, past, to=present)
        joined = self.add("Concat", past, new, axis=2)
        return self.add("Gather", joined, self.once("sources", sources), to=present, axis=2)

    def _has_consecutive_positions(self, node: NodeProto) -> bool:
        """Whether a RotaryEmbedding has constant caches, and is given just the positions of the call's tokens."""
        trace, given = self.trace, node.input[1]
        usual = np.arange(self.max_length - self.count, self.max_length)
        is_known = trace.known.keys() >= {*node.input[1:]}
        return is_known and np.array_equal(trace.value(given).ravel(), usual)

    def _write_rotary(self, site: Site) -> None:
        """Write a RotaryEmbedding in standard operators, so that all layers share one look-up of the angles."""
        (value, _, cos, sin), shape = site.node.input, self.trace.shape(site.node.input[0])
        is_flat, interleaved = len(shape) == 3, site.get("interleaved")
        size = shape[-1]
        if is_flat:
            size = size // site.get("num_heads") if site.get("rotary_embedding_dim") else 2 * self.trace.shape(cos)[-1]
            value = self.reshape(value, self.count, -1, size)
        rotated = self._add_rotation(value, cos, sin, size, interleaved, is_flat, site.get("rotary_embedding_dim"))
        self.reshape(rotated, *shape, to=site.node.output[0])

    def _add_rotation(
        self, value: str, cos: str, sin: str, size: int, interleaved: int, is_flat: bool = False, width: int = 0
    ) -> str:
        """Rotate each token by its position.

        `value` is [1, heads, tokens, size], or [tokens, heads, size] if it `is_flat`.
        """
        trace = self.trace
        positions, half = trace.shape(cos)[0], width // 2 or trace.shape(cos)[1]
        if positions < self.max_length:
            raise CannotFix(f"The model has only {positions:,} positions.")
        a, b = np.arange(2 * half).reshape(-1, 2).T if interleaved else np.arange(2 * half).reshape(2, -1)
        partners = np.arange(size)
        partners[a], partners[b] = b, a

        def factors(name: str, sign: int, rest: int) -> str:
            angles: Array = trace.value(name)[: self.max_length, :half]
            table = np.full((self.max_length, size), rest, angles.dtype)
            table[:, a], table[:, b] = sign * angles, angles
            return self.add("Gather", self.array(table[:, None] if is_flat else table), self.rows)

        layout = size, half, interleaved, is_flat
        straight = self.add("Mul", value, self.once((trace.known[cos], layout), lambda: factors(cos, 1, 1)))
        swapped = self.add("Gather", value, self.array(partners), axis=2 if is_flat else 3)
        crossed = self.add("Mul", swapped, self.once((trace.known[sin], layout), lambda: factors(sin, -1, 0)))
        return self.add("Add", straight, crossed)

    def _dtype(self, name: str) -> np.dtype[np.floating]:
        return numpy_type(self.trace.types[name].element)
