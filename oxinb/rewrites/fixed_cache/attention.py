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
from oxinb.rewrites.fixed_cache.positions import Positioned
from oxinb.rewrites.patch import node_label
from oxinb.rewrites.rule import CannotFix
from oxinb.rewrites.slicing import add_slice

GROUPED = "GroupQueryAttention"
_PAST, _COS, _GROUPED_INPUTS = 3, 7, 9
_BIAS, _MULTI_HEAD_PAST = 5, 6
_OVER_AN_AXIS = ("Reduce", "Arg", "TopK", "Global")
_WIDE = np.dtype(np.float32)


class Attending(Positioned):
    """A call whose attention skips the empty places."""

    def copy(self, node: NodeProto) -> None:
        site = self.trace.graph.site(node)
        if node.op_type == GROUPED:
            self._grouped(site)
        elif node.op_type == "RotaryEmbedding" and node.domain and self._takes_positions(node):
            self._rotary(site)
        elif node.op_type == "Softmax" and self.lengths.grows(node.input[0]):
            self._softmax(site)
        elif "Attention" in node.op_type and any(self.lengths.grows(name) for name in node.input if name):
            self._multi_head(site)
        elif node.op_type.startswith(_OVER_AN_AXIS) and self._sums_the_cache(node):
            raise CannotFix(f"{node_label(site)} works on the whole cache, whose empty places only attention can skip.")
        else:
            super().copy(node)

    @property
    def attends(self) -> bool:
        """Whether any node has been given the mask of the empty places."""
        return any(isinstance(key, tuple) and key[0] == "hidden" for key in self._made)

    def _sums_the_cache(self, node: NodeProto) -> bool:
        return self.lengths.grows(node.input[0]) and not self.lengths.grows(node.output[0])

    def _softmax(self, site: Site) -> None:
        trace, scores = self.trace, site.node.input[0]
        shape = trace.shape(scores)
        if shape[-1] != self.max_length or (self.count > 1 and shape[-2] != self.count):
            raise CannotFix(f"{node_label(site)} does not have a row for each token and a column for each key.")
        own, before = "", trace.producers[scores]
        masks = [name for name in before.input if name in trace.derived and self.lengths.grows(name)]
        if before.op_type == "Add" and masks:  # one addition serves for both
            own, scores = self.operand(before, masks[0]), next(name for name in before.input if name != masks[0])
        masked = self.add("Add", scores, self._bias(self._hidden_from_right(), self._dtype(scores), own))
        self.nodes.append(walk.copy_of(site.node, [masked]))

    def _multi_head(self, site: Site) -> None:
        node = site.node
        if node.op_type != "MultiHeadAttention" or any(node.input[_MULTI_HEAD_PAST + 2 :]):
            raise CannotFix(f"{node_label(site)} reads the cache in a way that oxinb cannot give a fixed length.")
        inputs = [self.operand(node, name) for name in node.input] + [""] * (_BIAS + 1 - len(node.input))
        bias = self._bias(self._hidden_from_right(), self._dtype(node.input[0]), inputs[_BIAS])
        shape = (1, site.get("num_heads"), self.count, self.max_length)
        inputs[_BIAS] = self.once((bias, shape), lambda: self.add("Expand", bias, self.constant(shape)))
        if node.input[_BIAS - 1 : _BIAS] and node.input[_BIAS - 1] in self.trace.known:
            inputs[_BIAS - 1] = ""  # its padding mask hides nothing
        self.nodes.append(copy := walk.copy_of(node, inputs))
        walk.remove_named(copy.attribute, ["unidirectional"])

    def _hidden_from_right(self) -> str:
        """Padding sees only itself, so that it computes the same as the first token and cannot overflow."""

        def make() -> str:
            places = np.arange(self.count - self.max_length, self.count)
            keys = self.add("Add", self.position, self.constant(places[None]))
            if self.count == 1:
                return self.add("Less", keys, self.constant(0))
            first = self.reshape(self.add("Sub", self.signed_rows, self.rows), -1, 1)
            return self.add("Or", self.add("Less", keys, first), self.array(places > np.arange(self.count)[:, None]))

        return self.once(("hidden",), make)

    def _hidden_from_left(self, repeats: int, window: int) -> str:
        def make() -> str:
            rows = self.add("Concat", *[self.rows] * repeats, axis=0) if self.count > 1 else self.rows
            behind = self.add("Sub", self.reshape(rows, -1, 1), self.constant(np.arange(self.max_length)))
            ahead = self.add("Less", behind, self.constant(0))
            return (
                self.add("Or", ahead, self.add("Greater", behind, self.constant(window - 1))) if window > 0 else ahead
            )

        return self.once(("hidden", repeats, window), make)

    def _bias(self, hidden: str, dtype: np.dtype[np.floating], own: str = "") -> str:
        def make() -> str:
            return self.add(
                "Where", hidden, self.constant(np.finfo(dtype).min / 2, dtype), own or self.constant(0, dtype)
            )

        return self.once((hidden, dtype, own), make)

    def _grouped(self, site: Site) -> None:
        node, heads, shared, count = site.node, site.get("num_heads"), site.get("kv_num_heads"), self.count
        is_usual = not (any(node.input[_GROUPED_INPUTS:]) or site.has_output(3) or site.get("smooth_softmax") > 0)
        if not (is_usual and site.has_input(_PAST)):
            raise CannotFix(f"{node_label(site)} has inputs or options that oxinb cannot give a fixed length.")
        size = self.trace.shape(node.input[_PAST])[-1]
        parts = [self._by_head(name, size) for name in node.input[:3] if name]
        if not parts[1:]:
            edges = (0, heads), (heads, heads + shared), (heads + shared, heads + 2 * shared)
            parts = [add_slice(self, parts[0], [start], [end], [1]) for start, end in edges]
        if site.get("do_rotary"):
            cos, sin = node.input[_COS:_GROUPED_INPUTS]
            parts[:2] = (self._rotated(part, cos, sin, size, site.get("rotary_interleaved")) for part in parts[:2])
        keys, values = (self._written(node.input[_PAST + at], parts[1 + at], node.output[1 + at]) for at in (0, 1))
        # The heads that share a key follow each other as rows, so the cache is not repeated.
        # Scores are in float32, as the kernel has them: in float16 those of some models overflow.
        query, keys = (self.add("Cast", part, to_=TensorProto.FLOAT) for part in (parts[0], keys))
        keys = self.add("Transpose", keys, perm=[0, 1, 3, 2])
        scores = self.add("MatMul", self.reshape(query, 1, shared, -1, size), keys)
        scores = self.add("Mul", scores, self.constant(site.get("scale") or size**-0.5, _WIDE))
        if site.get("softcap"):
            cap = self.constant(site.get("softcap"), _WIDE)
            scores = self.add("Mul", self.add("Tanh", self.add("Div", scores, cap)), cap)
        bias = self._bias(self._hidden_from_left(heads // shared, site.get("local_window_size")), _WIDE)
        weights = self.add("Softmax", self.add("Add", scores, bias), axis=3)
        mixed = self.add("MatMul", self.add("Cast", weights, to_=self.trace.types[node.input[0]].element), values)
        if count > 1:
            mixed = self.add("Transpose", self.reshape(mixed, 1, heads, count, size), perm=[0, 2, 1, 3])
        self.reshape(mixed, 1, count, heads * size, to=node.output[0])

    def _by_head(self, value: str, size: int) -> str:
        if self.count == 1:
            return self.reshape(value, 1, -1, 1, size)
        return self.add("Transpose", self.reshape(value, 1, self.count, -1, size), perm=[0, 2, 1, 3])

    def _written(self, past: str, new: str, present: str) -> str:
        """The cache, with the new keys or values at their positions."""
        places, length = np.arange(self.max_length), self.max_length

        def here() -> str:
            return self.add("Equal", self.constant(places[:, None]), self.position)

        def sources() -> str:
            offsets = self.add("Sub", own := self.constant(places), self.position)
            is_new = self.add("Greater", offsets, self.constant(-1))
            is_new = self.add("And", is_new, self.add("Less", offsets, self.constant(self.count)))
            return self.add("Where", is_new, self.add("Add", offsets, self.constant(length)), own)

        if self.count == 1:
            return self.add("Where", self.once("here", here), new, past, to=present)
        return self.add(
            "Gather", self.add("Concat", past, new, axis=2), self.once("sources", sources), to=present, axis=2
        )

    def _takes_positions(self, node: NodeProto) -> bool:
        trace, given = self.trace, node.input[1]
        usual = np.arange(self.max_length - self.count, self.max_length)
        is_known = trace.known.keys() >= {*node.input[1:]}
        return is_known and np.array_equal(trace.value(given).ravel(), usual)

    def _rotary(self, site: Site) -> None:
        """The kernel would look its angles up again in every layer."""
        (value, _, cos, sin), shape = site.node.input, self.trace.shape(site.node.input[0])
        is_flat, interleaved = len(shape) == 3, site.get("interleaved")
        size = shape[-1]
        if is_flat:
            size = size // site.get("num_heads") if site.get("rotary_embedding_dim") else 2 * self.trace.shape(cos)[-1]
            value = self.reshape(value, self.count, -1, size)
        rotated = self._rotated(value, cos, sin, size, interleaved, is_flat, site.get("rotary_embedding_dim"))
        self.reshape(rotated, *shape, to=site.node.output[0])

    def _rotated(
        self, value: str, cos: str, sin: str, size: int, interleaved: int, is_flat: bool = False, width: int = 0
    ) -> str:
        """`value` is [1, heads, tokens, size], or [tokens, heads, size] if it `is_flat`."""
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
