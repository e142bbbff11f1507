"""Makes the static graphs of a language model, or of an encoder and its decoder.

| Graph | Takes | Gives |
|---|---|---|
| encoder | the source, padded | what the decoder reads of its outputs |
| cross | that | `cross.N`: all that the decoder computes from the source alone |
| step | `ids` [1, 1], `position` [1], `past.N`, `cross.N` | `token` [1], `logits` [1, vocabulary], `present.N` |
| prompt | the same, with a piece of a prompt as `ids` | the same, for its last token |
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from onnx import helper

from oxinb.graph.graph import ModelGraph
from oxinb.graph.identity import identify
from oxinb.graph.staged import Part, parts_in
from oxinb.graph.values import Shape, ValueType, declaration
from oxinb.graph.walk import fresh_name
from oxinb.model.inputs.roles import is_mask
from oxinb.model.inputs.state import State
from oxinb.model.inputs.usage import Usage
from oxinb.rewrites.fixed_cache.call import Call
from oxinb.rewrites.fixed_cache.decoder import Decoder, dependents, is_per_call
from oxinb.rewrites.fixed_cache.positions import LengthProbe
from oxinb.rewrites.fixed_cache.static import StaticBuilder, assemble
from oxinb.rewrites.fixed_cache.trace import Tracer
from oxinb.rewrites.opsets.inlining import inlined
from oxinb.rewrites.rule import CannotFix

SHORTEST_CACHE = 4
_PROMPT_PIECE, _OLDEST_OPSET = 64, 11


@dataclass(frozen=True)
class FixedCache:
    """A model's static `graphs`, in running order, and the `plan` that the worker's `Decoder` needs to run them."""

    graphs: Mapping[str, ModelGraph]
    plan: dict[str, Any]
    step_types: dict[str, ValueType]  # of the original decoder's values, in a step

    def replayed(self) -> "FixedCache":
        """Add the graph that copies a step's ids and position to the device, which a replay of the step needs."""
        ports = {name: self.graphs["step"].inputs[name] for name in ("ids", "position")}
        nodes = [helper.make_node("Identity", [f"new_{name}"], [name], f"n{at}") for at, name in enumerate(ports)]
        inputs, outputs = (
            [declaration(prefix + name, found) for name, found in ports.items()] for prefix in ("new_", "")
        )
        graph = helper.make_graph(nodes, "upload", inputs, outputs)
        model = helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)])
        return replace(self, graphs={**self.graphs, "upload": ModelGraph(model, file_names=identify(model))})


def fix_cache(graph: ModelGraph, state: State, max_length: int, feeds: Mapping[str, Any]) -> FixedCache:
    """Rewrite a model for one text of at most `max_length` tokens. Nothing is run, and the graph is not changed.

    Of `feeds`, which are those of any call, only the shapes are read. Raises CannotFix where it cannot be done.
    """
    if not (state.tokens and state.carry):
        raise CannotFix("A cache of fixed length needs a model that takes token ids and a cache, and gives logits.")
    if max_length < SHORTEST_CACHE:
        raise CannotFix(f"A cache of fixed length has at least {SHORTEST_CACHE} places, not {max_length}.")
    *encoders, last = parts_in(graph)
    if not {state.tokens, *state.carry} <= {*last.inputs.values()}:
        raise CannotFix("A cache of fixed length needs the decoder to be the last stage.")
    shapes = {name: np.shape(feeds[name]) for name in graph.inputs}
    encoded = {name for part in encoders if not part.when for name in part.inputs.values()}
    types, padded = _source_inputs(graph, state, shapes, max_length, encoded)
    source, graphs, taken = list(types), {}, {"cross", "step", "prompt"}
    read = {name for part in (*encoders, last) for name in part.inputs.values()}
    for part in encoders:
        if found := _cross_cache_graph(part, state, types) if part.when else _static_encoder(part, types, read):
            graphs[fresh_name("encoder", taken)] = found
    fed = {own: shapes[name] for own, name in last.inputs.items() if name in shapes}
    names = {own: name for own, name in last.inputs.items() if name in types}
    growing = replace(state, carry={past: present for past, present in state.carry.items() if past not in types})
    own_types = {own: types[name] for own, name in names.items()}
    decoder = Decoder(_checked_and_inlined(last.graph), _state_in_part(growing, last), fed, own_types)
    lengths = LengthProbe(decoder, max_length)
    step, cross = Call(lengths, 1).graphs(names)
    graphs |= {"cross": cross, "step": step} if cross else {"step": step}
    piece = 0
    if not cross:  # a decoder with a source starts from a few tokens
        with suppress(CannotFix):  # then the step takes the prompt
            graphs["prompt"], _ = Call(lengths, count := min(_PROMPT_PIECE, max_length // 2)).graphs(names)
            piece = count
    before = [name for name in graphs if name not in ("step", "prompt")]
    plan: dict[str, Any] = {
        "max_length": max_length,
        "piece": piece,
        "before": before,
        "source": source,
        "padded": padded,
    }
    ids = ((name, own) for name in before for own in graphs[name].inputs.keys() & source)
    limits = ((own, Usage(graphs[name]).index_limit(own)) for name, own in ids if "int" in types[own].name)
    plan["vocabularies"] = {name: limit for name, limit in limits if limit and not is_mask(name)}
    return FixedCache(graphs, plan, lengths.last.types)


def _checked_and_inlined(graph: ModelGraph) -> ModelGraph:
    if graph.opset < _OLDEST_OPSET:
        raise CannotFix(f"A cache of fixed length needs opset {_OLDEST_OPSET} or later, and this has {graph.opset}.")
    return inlined(graph)


def _source_inputs(
    graph: ModelGraph, state: State, shapes: Mapping[str, Shape], max_length: int, encoded: set[str]
) -> tuple[dict[str, ValueType], dict[str, int]]:
    """Find the inputs that stay the same throughout a text, as all do that an encoder reads (`encoded`).

    Return their static types, and the padded axis of each one that a mask allows to be padded.
    """
    inputs = graph.inputs
    names = [name for name in inputs if name in encoded or not is_per_call(name, state)]
    masks = [name for name in names if is_mask(name) and len(shapes[name]) == 2]
    is_pinned = any(isinstance((inputs[name].dims or (None,))[-1], int) for name in masks)
    lengths = set() if is_pinned else {shapes[name][1] for name in masks}
    types, padded = {}, {}
    for name in names:
        shape, dims = list(shapes[name]), inputs[name].dims or (None,) * len(shapes[name])
        if len(shape) > 1 and not isinstance(dims[0], int):
            shape[0] = 1
        if len(shape) > 1 and shape[1] in lengths and not isinstance(dims[1], int):
            shape[1], padded[name] = max(max_length, shape[1]), 1
        types[name] = replace(inputs[name], dims=tuple(shape))
    return types, padded


def _static_encoder(part: Part, types: dict[str, ValueType], read: set[str]) -> ModelGraph:
    """Make the static graph of a stage before the decoder, with the pipeline's names.

    It keeps the outputs that are `read`, and adds their types to `types`.
    """
    part = replace(part, outputs={own: name for own, name in part.outputs.items() if name in read})
    graph, inputs = _checked_and_inlined(part.graph), {own: types[name] for own, name in part.inputs.items()}
    builder = StaticBuilder(Tracer(graph).trace(inputs, {}))
    builder.copy_for(part.outputs)
    outputs = {own: replace(graph.outputs[own], dims=builder.trace.shape(own)) for own in part.outputs}
    types.update((part.outputs[own], found) for own, found in outputs.items())
    return assemble(builder.trace, builder.nodes, inputs, outputs, {**part.inputs, **part.outputs})


def _cross_cache_graph(part: Part, state: State, types: dict[str, ValueType]) -> ModelGraph | None:
    """Cut the first of a pair of decoders down to the cache that it computes from the source.

    The outputs' types are added to `types`. None if there is no such cache.
    """
    source = {own: types[name] for own, name in part.inputs.items() if name in types}
    trace = Decoder(_checked_and_inlined(part.graph), own_state := _state_in_part(state, part), {}, source).first
    from_tokens, pasts = dependents(trace, {own_state.tokens}), {present: past for past, present in state.carry.items()}
    names = {own: pasts[name] for own, name in part.outputs.items() if name in pasts and own not in from_tokens}
    if not names:
        return None
    (builder := StaticBuilder(trace)).copy_for(names)
    outputs = {own: trace.types[own] for own in names}
    types.update((names[own], found) for own, found in outputs.items())
    return assemble(trace, builder.nodes, source, outputs, {own: part.inputs[own] for own in source} | names)


def _state_in_part(state: State, part: Part) -> State:
    """Translate the state from the pipeline's names to those of one of its parts."""
    inputs, outputs = ({name: own for own, name in ports.items()} for ports in (part.inputs, part.outputs))
    kinds = ("masks", "positions", "lengths", "switches")
    others: dict[str, Any] = {
        kind: tuple(inputs[name] for name in getattr(state, kind) if name in inputs) for kind in kinds
    }
    carry = {
        inputs[past]: outputs[present] for past, present in state.carry.items() if past in inputs and present in outputs
    }
    return replace(state, carry=carry, tokens=inputs[state.tokens], logits=outputs[state.logits], **others)
