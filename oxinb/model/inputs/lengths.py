"""Keeps a language model's lengths in step. On some that contradict each other the runtime hangs, crashes or reads
stray bytes, so the user's are refused and oxinb's own are fitted to them.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Shape
from oxinb.model.inputs.decoder import Decoder, decoder_of, dim_of
from oxinb.model.inputs.roles import says
from oxinb.model.inputs.sizes import Axis, Guess, Sizes, asked_sizes, choose_sizes
from oxinb.model.io import companions

_HOW_TO_SHARE = (
    " For a buffer that past and present share, give the cache and the mask one length, or set "
    "past_present_share_buffer in a genai_config.json beside the model."
)


def check_lengths(graph: ModelGraph, values: Mapping[str, Any]) -> None:
    """Raise if these values contradict each other. Inputs may be left out."""
    if decoder := decoder_of(graph):
        known = {(name, at): size for name in values for at, size in enumerate(getattr(values[name], "shape", ()))}
        _Lengths(graph, decoder, known, values).check()


def consistent_sizes(
    graph: ModelGraph, whole: Mapping[str, Shape], named: Mapping[str, int], guess: Guess, values: Mapping[str, Any]
) -> Sizes:
    """`choose_sizes`, with what the user left open fitted to what they set. Raises if that cannot be done."""
    if not (decoder := decoder_of(graph)):
        return choose_sizes(graph.inputs, whole, named, guess)
    inputs = decoder.declared(graph.inputs)
    sizes, asked = choose_sizes(inputs, whole, named, guess), asked_sizes(inputs, whole, named)
    guessed = {(name, axis): size for name, shape in sizes.shapes.items() for axis, size in enumerate(shape)}
    free = {at for at in guessed if at not in asked and inputs[at[0]].dims and not isinstance(dim_of(inputs, at), int)}
    settled = _Lengths(graph, decoder, {at: size for at, size in guessed.items() if at not in free}, values)
    settled.check()
    for groups in _fittings(settled, first := replace(settled, known=guessed)):
        by_name = {dim: size for group, size in groups for at in group if (dim := dim_of(inputs, at))}
        changes = {at: by_name[dim] for at in free if (dim := dim_of(inputs, at)) in by_name}
        changes |= {at: size for group, size in groups for at in group if at in free}
        if not (fitted := replace(settled, known=guessed | changes)).contradiction():
            shapes = {n: tuple(fitted.known[n, at] for at in range(len(each))) for n, each in sizes.shapes.items()}
            return replace(sizes, shapes=shapes, past=fitted.cached)
    if asked:
        first.check()
    return sizes


def _fittings(settled: "_Lengths", guessed: "_Lengths") -> Iterator[list[tuple[tuple[Axis, ...], int]]]:
    """Sizes for the decoder's groups of axes, those nearest to the guess first. What is settled stays."""
    decoder = settled.decoder
    batch = max(settled.sizes(decoder.batch) or guessed.sizes(decoder.batch[:1]))
    new = max(settled.sizes(decoder.new) or guessed.sizes(decoder.new[:1]))
    past = max(settled.sizes(decoder.past) or guessed.sizes(decoder.past), default=0)
    mask = (decoder.total,) if decoder.total else ()
    if (total := settled.total) is None:
        tried = [(new, past, new + past * (settled.is_cache_read is not False))]
    else:
        longer_past, longer_prompt = (new, total - new), (total - past, past)
        # A guess with a cache is for a model that decodes token by token, and one without is for a prompt.
        order = (longer_past, longer_prompt) if past else (longer_prompt, longer_past)
        tried = [(*each, total) for each in ((new, past), *order, (total, 0), (1, total - 1))]
    for new, past, total in tried:
        if past >= 0 and (new > 0 or settled.new == 0):
            yield [(decoder.batch, batch), (decoder.new, new), (decoder.past, past), (mask, total)]


@dataclass(frozen=True)
class _Lengths:
    """What is `known` of a decoder's axes, and the user's `values`."""

    graph: ModelGraph
    decoder: Decoder
    known: Mapping[Axis, int]
    values: Mapping[str, Any]

    def sizes(self, group: tuple[Axis, ...]) -> list[int]:
        return [self.known[at] for at in group if at in self.known]

    @property
    def new(self) -> int | None:
        return self.known.get(self.decoder.new[0])

    @property
    def total(self) -> int | None:
        if np.size(limit := self.values.get(self.decoder.limit, ())):
            return int(np.max(limit))
        return self.known.get(self.decoder.total) if self.decoder.total else None

    @property
    def is_cache_read(self) -> bool | None:
        """None where the model has a switch for that, and the user has not set it."""
        switch = self.decoder.switch
        return bool(np.all(self.values[switch])) if switch in self.values else None if switch else True

    @property
    def filled(self) -> tuple[str, list[int]]:
        """The input that tells GroupQueryAttention how many positions each row has, and those numbers."""
        decoder = self.decoder
        if decoder.counts in self.values:
            return decoder.counts, (np.ravel(self.values[decoder.counts]) + 1).tolist()
        mask = decoder.total[0] if decoder.grouped and decoder.total and not decoder.counts else ""
        return mask, np.sum(self.values[mask], -1).tolist() if np.ndim(self.values.get(mask, ())) == 2 else []

    @property
    def cached(self) -> int:
        """How many positions come before the new ones. A shared buffer is longer than that."""
        past = max(self.sizes(self.decoder.past), default=0) * (self.is_cache_read is not False)
        used = max(self.filled[1], default=self.total)
        return past if used is None else max(0, min(past, used - (self.new or 0)))

    def check(self) -> None:
        """A file's fixed sizes are its own affair."""
        inputs, axes = self.graph.inputs, (*self.decoder.batch, *self.decoder.new, *self.decoder.past)
        is_open = any(not isinstance(dim_of(inputs, at), int) for at in (*axes, *filter(None, [self.decoder.total])))
        if why := self.contradiction() if is_open else self._rows():
            raise OxinbError(f"The inputs' sizes contradict each other. {why}")

    def contradiction(self) -> str:
        """Empty if there is none."""
        decoder = self.decoder
        unequal = self._unequal(decoder.batch, "a batch", decoder.grouped) or self._unequal(decoder.new, "a length")
        return unequal or self._mask() or self._rows()

    def _unequal(self, group: tuple[Axis, ...], what: str, is_strict: bool = False) -> str:
        """A mask or positions of size 1 are broadcast, except by GroupQueryAttention."""
        first, exact = group[0], {name for name, _ in self.decoder.past}
        if is_strict and self.decoder.total:
            exact.add(self.decoder.total[0])
        for at in (at for at in group[1:] if at in self.known and first in self.known):
            if self.known[at] != self.known[first] and (self.known[at] != 1 or at[0] in exact):
                return f"'{first[0]}' has {what} of {self._size(first)}, and '{at[0]}' one of {self._size(at)}."
        return ""

    def _mask(self) -> str:
        decoder, new, total = self.decoder, self.new, self.total
        if new is None or total is None or (total == 1 and not decoder.past):
            return ""
        covers = f"'{decoder.limit}' is {total}"
        if decoder.total and decoder.limit not in self.values:
            covers = f"'{decoder.total[0]}' has a length of {self._size(decoder.total)}"
        tokens = f"the {self._size(decoder.new[0])} of '{decoder.new[0][0]}'"
        caches = sorted((at for at in decoder.past if at in self.known), key=self.known.__getitem__, reverse=True)
        if total < new or not decoder.past or self.is_cache_read is False:
            fits = total == new or (total > new and decoder.may_be_longer)
            return "" if fits else f"{covers}, which does not match {tokens}."
        # Elsewhere a shorter cache may be a layer's sliding window.
        for at in caches if decoder.grouped else caches[:1] * (len(caches) == len(decoder.past)):
            if not self._fits(at, new, total):
                needed = f"the {self._size(at)} of '{at[0]}' plus {tokens}, which is {self.known[at] + new}"
                may_share = decoder.grouped and total < self.known[at]
                return f"{covers}, and it should be {needed}.{_HOW_TO_SHARE if may_share else ''}"
        return ""

    def _fits(self, cache: Axis, new: int, total: int) -> bool:
        decoder, past = self.decoder, self.known[cache]
        if total == past + new or (total == new and (decoder.may_be_new or self.is_cache_read is None)):
            return True
        if not decoder.grouped:
            return total > past + new and decoder.may_be_longer
        return total <= past and self._shares_buffer(cache, total)

    def _shares_buffer(self, cache: Axis, total: int) -> bool:
        """Whether the cache is a buffer of full length, which GroupQueryAttention fills in place."""
        dim = dim_of(self.graph.inputs, cache)
        is_returned = dim and any(dim in (each.dims or ()) for each in self.graph.outputs.values())
        if isinstance(dim, int) or says(dim, "max") or is_returned or self.decoder.counts:
            return True
        search = companions.settings(self.graph, "genai_config.json").get("search")
        setting = search.get("past_present_share_buffer") if isinstance(search, dict) else None
        return total == self.known[cache] if setting is None else bool(setting)

    def _rows(self) -> str:
        """GroupQueryAttention takes a row's filled positions less the new ones as its past, and does not check it."""
        (name, filled), new, total = self.filled, self.new, self.total
        if not filled or new is None or total is None:
            return ""
        least, most = 1 if total == new else new, min([total, *(past + new for past in self.sizes(self.decoder.past))])
        if wrong := [each for each in filled if not least <= each <= most]:
            return (
                f"'{name}' makes a row {wrong[0]} positions long. With {new} new ones in '{self.decoder.new[0][0]}', "
                f"it can have from {least} to {most}."
            )
        return ""

    def _size(self, at: Axis) -> str:
        """With the name by which `shapes` sets it."""
        dim = dim_of(self.graph.inputs, at)
        return f"{self.known[at]} ({dim})" if isinstance(dim, str) else str(self.known[at])
