"""Makes a call's feeds from those of the call before it. The notebook uses it as the worker does."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Values = Mapping[str, Any]


class Carrier:
    """`state` has the fields of the notebook's `State`, which says what each input is."""

    def __init__(self, state: Mapping[str, Any]) -> None:
        self.carry: Mapping[str, str] = state["carry"]
        self.tokens: str = state["tokens"]
        self.logits: str = state["logits"]
        self._state = state

    def next_feeds(self, feeds: Values, outputs: Values, given: Values) -> dict[str, Any]:
        """The feeds of the call after `feeds`. What is neither `given` nor follows from the state stays as it was."""
        new = self.length({**feeds, **given})
        return {**feeds, **self.carried(feeds, outputs), **self._following(feeds, new), **given}

    def with_token(self, feeds: Values, tokens: Any) -> dict[str, Any]:
        """The input for one more token: one for each row of the batch, or the same for all."""
        before = feeds[self.tokens]
        rows = np.broadcast_to(tokens, math.prod(before.shape[:-1]))
        return {self.tokens: rows.reshape(*before.shape[:-1], 1).astype(before.dtype)}

    def carried(self, feeds: Values, outputs: Values) -> dict[str, Any]:
        """A merged decoder gives an empty output for the part of its cache that stays, and a pair gives none."""
        gives = {name: outputs[output] for name, output in self.carry.items() if is_filled(outputs.get(output))}
        return {name: gives[name] if name in gives else feeds[name] for name in self.carry}

    def last_scores(self, outputs: Values) -> NDArray[Any]:
        """The logits of the last position, for each row of the batch."""
        logits = np.asarray(outputs[self.logits])
        return logits[:, -1] if logits.ndim == 3 else logits.reshape(-1, logits.shape[-1])

    def length(self, feeds: Values) -> int:
        """How many positions a call is fed."""
        if self.tokens:
            return int(feeds[self.tokens].shape[-1])
        data = (each for name, each in feeds.items() if name not in self.carry and not _has(name, "encoder", "mask"))
        return next((each.shape[1] for each in data if np.ndim(each) in (2, 3)), 1)

    def cached(self, feeds: Values) -> int:
        """How many positions the cache holds that a call is fed."""
        caches = (feeds[name] for name in self.carry if _has(name, "past", "cache") and not _has(name, "encoder"))
        lengths = (feeds[name].shape[-1] - self.length(feeds) for name in self._state["masks"])
        return max(next(lengths, None) or next((each.shape[-2] for each in caches if np.ndim(each) > 2), 0), 0)

    def _following(self, feeds: Values, new: int) -> dict[str, Any]:
        """The masks, positions, lengths and switches for the call after `feeds`, which brings `new` positions."""
        after: dict[str, Any] = {n: np.ones_like(feeds[n]) for n in self._state["switches"] if not feeds[n].all()}
        for name in self._state["masks"]:
            mask = feeds[name][..., -1:, :].repeat(new, -2) if feeds[name].ndim > 2 else feeds[name]
            visible = np.ones_like(mask[..., :1]) if mask.ndim == 2 else mask[..., -1:]
            after[name] = np.concatenate([mask, visible.repeat(new, -1)], -1)
        for name in self._state["positions"]:
            after[name] = feeds[name][..., -1:] + np.arange(1, new + 1, dtype=feeds[name].dtype)
        for name in self._state["lengths"]:
            after[name] = np.asarray(feeds[name] + (self.length(feeds) if _has(name, "past") else new))
        return after


def shape_of(value: Any) -> tuple[int, ...]:
    """Of an array, or of a value on the device."""
    shape = getattr(getattr(value, "raw", value), "shape", ())
    return tuple(shape() if callable(shape) else shape)


def is_filled(value: Any) -> bool:
    return value is not None and math.prod(shape_of(value)) > 0


def _has(name: str, *words: str) -> bool:
    return any(word in name.lower() for word in words)
