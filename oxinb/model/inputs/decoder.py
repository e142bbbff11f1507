"""Finds the inputs of a language model whose lengths depend on each other: its tokens, mask, positions and cache."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from weakref import WeakKeyDictionary

from oxinb.graph.graph import ModelGraph
from oxinb.graph.site import Site
from oxinb.graph.staged import StagedGraph
from oxinb.graph.values import ValueType
from oxinb.model.inputs.roles import CACHE, PAST, axis_role, is_mask, says
from oxinb.model.inputs.sizes import Axis
from oxinb.model.inputs.state import token_input
from oxinb.model.inputs.usage import GROUPED, KEY_COUNTS, RESHAPERS, TOTAL_LENGTH, Usage

_EMBEDDINGS = r"inputs?_embeds?$|^hidden_states$|^query$"
_ANOTHERS = r"encoder|cross|global"
_MAY_ADD_POSITIONS = r"image|pixel|audio|feature|prompt|prefix"
_WHOLE = (*RESHAPERS, "Split", "Gather")  # older exports stack keys and values in one input
_GROWING = {"Attention": (4,), "QAttention": (8,), "MultiHeadAttention": (6, 7)}  # with the positions of the cache
_CACHE_POSITIONS = (3, 4)  # of GroupQueryAttention


@dataclass(frozen=True)
class Decoder:
    """Groups of axes that count the same thing. `new` and `batch` start with the tokens' own.

    past: of the caches that grow by the new positions, or that GroupQueryAttention reads, which is then `grouped`.
    total: the mask's length.  may_be_longer, may_be_new: the graph leaves open that the mask is longer than the keys,
    or is for the new tokens alone.  switch: the input that says whether the cache is read.
    counts, limit: inputs that give GroupQueryAttention each row's last position, and the total length.
    """

    new: tuple[Axis, ...]
    batch: tuple[Axis, ...]
    past: tuple[Axis, ...]
    total: Axis | None
    grouped: bool = False
    may_be_longer: bool = False
    may_be_new: bool = False
    switch: str = ""
    counts: str = ""
    limit: str = ""

    def declared(self, inputs: Mapping[str, ValueType]) -> Mapping[str, ValueType]:
        """The inputs, less a name that exporters give to the lengths of both the tokens and the mask."""
        if not (self.past and self.total and dim_of(inputs, self.total) == dim_of(inputs, self.new[0])):
            return inputs
        *rest, length = (mask := inputs[self.total[0]]).dims or (None,)
        return {**inputs, self.total[0]: replace(mask, dims=(*rest, length if isinstance(length, int) else None))}


_found: WeakKeyDictionary[ModelGraph, Decoder | None] = WeakKeyDictionary()


def decoder_of(graph: ModelGraph) -> Decoder | None:
    """None unless the graph itself shows how the lengths go together. A pipeline's stages each have their own."""
    if graph not in _found:
        _found[graph] = None if isinstance(graph, StagedGraph) or len(graph.inputs) < 2 else _find(graph)
    return _found[graph]


def dim_of(inputs: Mapping[str, ValueType], at: Axis) -> int | str | None:
    return (inputs[at[0]].dims or ())[at[1]]


def _find(graph: ModelGraph) -> Decoder | None:
    inputs = {name: each for name, each in graph.inputs.items() if each.kind == "tensor" and each.dims is not None}
    ranks = {name: len(each.dims or ()) for name, each in inputs.items()}
    tokens = token_input({name: inputs[name] for name in inputs if ranks[name] == 2})
    tokens = tokens or next((name for name in inputs if ranks[name] == 3 and says(name, _EMBEDDINGS)), "")
    if not tokens or any(says(name, _MAY_ADD_POSITIONS) for name in graph.inputs):
        return None
    usage, new, batch = Usage(graph), dim_of(inputs, (tokens, 1)), dim_of(inputs, (tokens, 0))
    own = [name for name in inputs if says(name, "decoder") or not says(tokens, "decoder") or says(name, CACHE)]
    own = [name for name in own if name != tokens and not says(name, _ANOTHERS)]
    caches = [name for name in own if says(name, CACHE) and ranks[name] > 2]
    grouped = [name for name in caches if usage.is_read_by(name, GROUPED, *_CACHE_POSITIONS)]
    past = [(name, _length_axis(name, inputs[name])) for name in grouped or caches if grouped or _grows(usage, name)]
    if not past and any(says(name, f"{CACHE}|coder|state") for name in graph.inputs):
        return None  # a sliding window, a cache of fixed size, or two texts
    masks = (name for name in own if is_mask(name) and says(name, "attention|attn|^mask$") and ranks[name] > 1)
    mask = next((name for name in masks if _covers_the_keys(usage, name, new, has_past=bool(past))), "")
    positions = [(name, ranks[name] - 1) for name in own if says(name, "position|token_type") and ranks[name] > 1]
    positions = [at for at in positions if dim_of(inputs, at) == new]
    decoder = Decoder(
        new=((tokens, 1), *positions),
        batch=(
            (tokens, 0),
            *((name, 0) for name in [mask] if name),
            *((name, axis - 1) for name, axis in positions),
            *((n, at) for n, _ in past for at in (0, 1) if (at == 0 if grouped else _is_named(inputs, (n, at), batch))),
        ),
        past=tuple(past),
        total=(mask, ranks[mask] - 1) if mask else None,
        grouped=bool(grouped),
        switch=next((name for name in own if "bool" in inputs[name].name and says(name, CACHE)), ""),
        counts=next((name for name in own if grouped and usage.is_read_by(name, GROUPED, KEY_COUNTS)), ""),
        limit=next((name for name in own if grouped and usage.is_read_by(name, GROUPED, TOTAL_LENGTH)), ""),
    )
    if not decoder.total or grouped:
        return decoder
    length = dim_of(inputs, decoder.total)
    is_declared = says(length, "past") or any(length in (each.dims or ())[1:] for each in graph.outputs.values())
    is_sliced = any(site.node.op_type == "Slice" for site, _ in usage.readers(mask, RESHAPERS))
    return replace(
        decoder,
        may_be_longer=is_sliced and not (isinstance(length, str) and is_declared),
        may_be_new=not says(length, "total|past"),
    )


def _is_named(inputs: Mapping[str, ValueType], at: Axis, dim: int | str | None) -> bool:
    return isinstance(dim, str) and dim_of(inputs, at) == dim


def _length_axis(name: str, declared: ValueType) -> int:
    dims = declared.dims or ()
    dynamic = (axis for axis, dim in enumerate(dims) if not isinstance(dim, int))
    return next((axis for axis in dynamic if axis_role(declared, axis, name) == PAST), len(dims) - 2)


def _grows(usage: Usage, cache: str) -> bool:
    """Whether the model gives the cache back whole, with the new positions after it."""
    readers = list(usage.readers(cache, _WHOLE))
    ends = (site for site, at in readers if site.node.op_type == "Concat" or (site.node.op_type in _WHOLE and at == 0))
    is_joined = any(site.node.op_type == "Concat" for site, _ in readers)
    is_returned = any(usage.graph.is_output(name) for site in ends for name in site.node.output)
    return (is_joined and is_returned) or any(_appends(site, at) for site, at in readers)


def _appends(site: Site, position: int) -> bool:
    """Whether it is one of the runtime's attention operators, and has no buffer to share."""
    op = site.node.op_type
    shares = site.has_input(8) if op == "MultiHeadAttention" else site.get("past_present_share_buffer", 0)
    return bool(site.node.domain) and position in _GROWING.get(op, ()) and not shares


def _covers_the_keys(usage: Usage, mask: str, new: int | str | None, *, has_past: bool) -> bool:
    """Not where the model lengthens the mask itself, or where it may be an encoder's under a plain name."""
    inputs = usage.graph.inputs
    length = (inputs[mask].dims or ())[-1]
    if any(site.node.op_type in ("Concat", "Pad") for site, _ in usage.readers(mask, RESHAPERS)):
        return False
    if not has_past:
        return isinstance(length, str) and length == new
    has_encoder = any(says(name, _ANOTHERS) for name in inputs)
    return not has_encoder or sum(map(is_mask, inputs)) > 1 or says(length, "total|past")
