"""The greedy loop of a language model. How the cache is kept is the decoder's affair."""

import time
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from . import fixed_cache
from .carrying import Carrier


class Decoder(Protocol):
    """One sequence of tokens, and the cache of what has been read."""

    def reset(self, source: Any) -> None:
        """Begin a new sequence. `source` has the feeds of the model's first call."""

    def feed(self, ids: Sequence[int]) -> int:
        """Append these tokens, and return the best next one."""

    def logits(self, ids: Sequence[int]) -> Any:
        """Append these tokens, and return the scores for the next one."""


class Growing:
    """The model as it is, whose session gives its cache back one position longer. The prompt is that of `source`."""

    def __init__(self, session: Any, state: dict[str, Any], on_device: bool) -> None:
        self._session, self._carrier = session, Carrier(state)
        self._kept = set(self._carrier.carry.values() if on_device else ())
        self._feeds: dict[str, Any] = {}
        self._outputs: dict[str, Any] = {}

    def reset(self, source: Any) -> None:
        self._feeds, self._outputs = source, {}

    def feed(self, ids: Sequence[int]) -> int:
        return int(self.logits(ids).argmax())

    def logits(self, ids: Sequence[int]) -> Any:
        carrier, before, changed = self._carrier, self._feeds, set(self._feeds)
        if self._outputs:
            self._feeds = carrier.next_feeds(before, self._outputs, carrier.with_token(before, ids))
            changed = {name for name, each in self._feeds.items() if each is not before[name]}
        self._outputs = self._session.step(self._feeds, changed, self._kept)
        return carrier.last_scores(self._outputs)[0]


class Fixed(fixed_cache.Decoder):
    """The fixed cache's decoder, which owns its sessions."""

    def __init__(self, graphs: dict[str, Any], plan: dict[str, Any]) -> None:
        super().__init__({name: live.session for name, live in graphs.items()}, plan)
        self._graphs = graphs

    def prepare(self) -> None:
        for live in self._graphs.values():
            live.prepare()

    def release(self) -> None:
        for live in self._graphs.values():
            live.release()


def generate(
    decoder: Decoder,
    source: Any,
    prompt: list[int],
    max_tokens: int,
    forced: list[int],
    end: list[int],
    scores: bool,
    seconds: float,
) -> dict[str, Any]:
    """The best token, the milliseconds and perhaps the scores of each step. The first includes an encoder's time.

    Without a `source` it goes on with the last sequence. `forced` tokens are fed in place of the decoder's own.
    After `seconds` it pauses, so that a slow model is not taken for one that hangs: "next" is then what to feed.
    """
    tokens, times, rows, ids = list[int](), list[float](), list[Any](), prompt
    began = start = time.perf_counter()
    if source is not None:
        decoder.reset(source)
    for step in range(max_tokens):
        if scores:
            rows.append(np.array(decoder.logits(ids), np.float32))
        tokens.append(int(rows[-1].argmax()) if scores else decoder.feed(ids))
        times.append(((now := time.perf_counter()) - start) * 1e3)
        ids, start = forced[step : step + 1] or tokens[-1:], now
        if (is_done := ids[0] in end or step + 1 == max_tokens) or now - began > seconds:
            break
    return {"tokens": tokens, "ms": times, "scores": rows, "next": [] if is_done else ids}
