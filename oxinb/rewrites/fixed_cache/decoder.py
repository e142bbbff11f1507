"""Traces a decoder's calls at any length, from what each of its inputs is for."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Array, Shape, ValueType, numpy_type
from oxinb.model.inputs.roles import says
from oxinb.model.inputs.state import State
from oxinb.rewrites.fixed_cache.trace import Trace, Tracer
from oxinb.rewrites.rule import CannotFix


@dataclass(frozen=True)
class Cache:
    """The input and the output of one tensor that grows along `axis`. `type` has the length 1 there."""

    past: str
    present: str
    axis: int
    type: ValueType

    def at(self, length: int) -> ValueType:
        """Its type at that length."""
        dims = self.type.dims or ()
        return replace(self.type, dims=(*dims[: self.axis], length, *dims[self.axis + 1 :]))


class Decoder:
    """A decoder's graph, and its traced calls.

    `state` has the graph's own names. `fed` are the shapes of a call, and `source` the inputs that never change.
    """

    def __init__(
        self, graph: ModelGraph, state: State, fed: Mapping[str, Shape], source: Mapping[str, ValueType]
    ) -> None:
        self.graph, self.state, self.source = graph, state, dict(source)
        self._tracer = Tracer(graph)
        self._carried = [
            _describe_cache(past, present, graph.inputs[past], fed[past]) for past, present in state.carry.items()
        ]

    @cached_property
    def first(self) -> Trace:
        """The trace of the first call, in which a merged decoder computes its cross-attention's keys and values."""
        return self._trace(1, 1, {cache.past: cache.at(1) for cache in self._carried}, uses_cache=False)

    @cached_property
    def cross(self) -> dict[str, str]:
        """The part of the cache that follows from the source alone: the output for each such input."""
        if not self.state.switches:
            return {}
        from_tokens = dependents(self.first, {self.state.tokens})
        return {past: present for past, present in self.state.carry.items() if present not in from_tokens}

    @cached_property
    def caches(self) -> list[Cache]:
        return [cache for cache in self._carried if cache.past not in self.cross]

    def call(self, past: int, count: int) -> Trace:
        """Trace a call of `count` tokens that follow `past` others."""
        carried = {cache.past: cache.at(past) for cache in self.caches}
        for name, present in self.cross.items():
            carried[name] = replace(self.graph.inputs[name], dims=self.first.shape(present))
        return self._trace(past, count, carried, uses_cache=True)

    def _trace(self, past: int, count: int, carried: Mapping[str, ValueType], *, uses_cache: bool) -> Trace:
        state, inputs = self.state, self.graph.inputs
        tokens = replace(inputs[state.tokens], dims=(*_unit_shape(inputs[state.tokens], 2)[1:], count))
        data = {state.tokens: tokens, **carried, **self.source}
        given: dict[str, Array] = {}
        for name in inputs.keys() - data.keys():
            value: Array | int = 1  # how many logits to keep
            if name in state.masks:
                if len(_unit_shape(inputs[name], 2)) != 2:
                    raise CannotFix(f"'{name}' has the shape {inputs[name].shape_text}, and not [batch, length].")
                value = np.ones(past + count)
            elif name in state.positions:
                value = np.arange(past, past + count)
            elif name in state.lengths:
                value = past if says(name, "past") else past + count - says(name, "seqlens")
            elif name in state.switches:
                value = uses_cache
            elif says(name, "token_type"):
                value = np.zeros(count)
            rank = len(_unit_shape(inputs[name], 2 * np.ndim(value)))
            given[name] = np.array(value, numpy_type(inputs[name].element), ndmin=rank)
        return self._tracer.trace(data, given)


def is_per_call(name: str, state: State) -> bool:
    """Whether an input follows from the tokens so far, and so is no part of the source."""
    return name == state.tokens or name in state.filled or says(name, "logits_to_keep|token_type")


def dependents(trace: Trace, start: set[str]) -> set[str]:
    """Find the values whose elements depend on those in `start`, which are included."""
    reached = set(start)
    for node in trace.nodes:
        if node.output[0] not in trace.known and not reached.isdisjoint(node.input):
            reached.update(filter(None, node.output))
    return reached


def _unit_shape(declared: ValueType, usual_rank: int) -> Shape:
    return (1,) * (usual_rank if declared.dims is None else len(declared.dims))


def _describe_cache(past: str, present: str, declared: ValueType, fed: Shape) -> Cache:
    """Find the axis along which a tensor of the cache grows, and its shape for one text."""
    dims = declared.dims or (None,) * len(fed)
    free = [axis for axis, dim in enumerate(dims) if not isinstance(dim, int)]
    named = [axis for axis in free if says(dims[axis], "past|seq|len")]
    if not free or (not named and len(dims) - 2 not in free):
        raise CannotFix(f"'{past}' has the shape {declared.shape_text}, in which no axis grows with the tokens.")
    axis = named[-1] if named else len(dims) - 2
    sizes = [1 if at == axis or str(dims[at]) in ("batch", "batch_size") else size for at, size in enumerate(fed)]
    return Cache(past, present, axis, replace(declared, dims=tuple(sizes)))
