"""Cuts a model into consecutive pieces whose tensors fit a memory budget."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper

from oxinb.graph import walk
from oxinb.graph.cutting import cut, fed_values
from oxinb.graph.graph import ModelGraph
from oxinb.graph.operators import is_random
from oxinb.graph.values import UNKNOWN, Shape, ValueType

Values = dict[str, Any]

ISOLATED = "::alone"  # ends the name of what a node gives when it is fed the reference's inputs
_MOST_NODES = 250
_MOST_UNKNOWN_SIZES = 64


@dataclass(frozen=True)
class Piece:
    """Consecutive nodes. `spent` are the values that no later piece reads. A random node is a piece of its own."""

    nodes: list[NodeProto]
    spent: list[str]
    random: bool

    @property
    def tensors(self) -> list[str]:
        return [name for node in self.nodes for name in node.output if name]


class Pieces:
    """Cuts one graph into pieces. Constant nodes count as weights, so that each piece has those that it reads."""

    def __init__(self, file: ModelGraph, shapes: Mapping[str, Shape]) -> None:
        self.graph = file.as_loaded().with_shapes(shapes)
        self.nodes = self.graph.main_nodes
        self._largest = 0

    def within(self, limit: float) -> Iterator[Piece]:
        """Yield pieces of up to `limit` bytes. A size that only a run reveals is taken to be the largest yet seen."""
        last_use = {name: at for at, node in enumerate(self.nodes) for name in (*walk.reads(node), *node.output)}
        start = 0
        while start < len(self.nodes):
            end, random = start + 1, is_random(self.nodes[start])
            used = self._bytes(self.nodes[start], limit)
            while not random and end < min(len(self.nodes), start + _MOST_NODES):
                used += self._bytes(self.nodes[end], limit)
                if used > limit or is_random(self.nodes[end]):
                    break
                end += 1
            nodes = self.nodes[start:end]
            touched = {name for node in nodes for name in (*walk.reads(node), *node.output)}
            yield Piece(nodes, [name for name in touched if last_use[name] < end], random)
            start = end

    def note_sizes(self, values: Values) -> None:
        """Remember the largest tensor so far, as the estimate for those of unknown size."""
        self._largest = max([self._largest, *(getattr(value, "nbytes", 0) for value in values.values())])

    def exposed(self, piece: Piece, values: Values) -> tuple[ModelProto, Values]:
        """Return the piece as a model whose outputs are all its tensors, and what to feed it."""
        return self._cut(piece.nodes, values)

    def isolated(self, piece: Piece, values: Values) -> tuple[ModelProto, Values]:
        """Return the piece as `exposed` does, but with every node reading from `values` and not from another node."""
        nodes = [walk.copy_of(node) for node in piece.nodes]
        for node in nodes:
            node.output[:] = [name and name + ISOLATED for name in node.output]
        return self._cut(nodes, values)

    def _cut(self, nodes: list[NodeProto], values: Values) -> tuple[ModelProto, Values]:
        feeds = {name: values[name] for name in fed_values(self.graph, nodes)}
        types = {name: self._input_type(name, value) for name, value in feeds.items()}
        return cut(self.graph, nodes, [name for node in nodes for name in node.output if name], types), feeds

    def _input_type(self, name: str, value: Any) -> ValueType:
        """Choose an input's type, no more static than in the whole model: DirectML treats static shapes differently."""
        known = self.graph.declared.get(name, UNKNOWN)
        if isinstance(value, np.ndarray) and known.kind != "optional":
            dims = known.without_dimension_names().dims
            fits = dims is not None and len(dims) == value.ndim
            fits = fits and all(dim in (None, size) for dim, size in zip(dims or (), value.shape, strict=True))
            return ValueType("tensor", helper.np_dtype_to_tensor_dtype(value.dtype), dims if fits else None)
        if isinstance(value, list) and value and isinstance(value[0], np.ndarray) and known.kind != "optional":
            return ValueType("sequence", helper.np_dtype_to_tensor_dtype(value[0].dtype))
        return known if known.key else replace(known, dims=None)

    def _bytes(self, node: NodeProto, limit: float) -> float:
        """Estimate the bytes of a node's weights and outputs."""
        weights = [name for name in walk.reads(node) if name in self.graph.weights]
        types = [self.graph.sized.get(name, UNKNOWN) for name in (*weights, *node.output) if name]
        guess = max(self._largest, limit / _MOST_UNKNOWN_SIZES)
        return sum(guess if sized.bytes is None else sized.bytes for sized in types)
