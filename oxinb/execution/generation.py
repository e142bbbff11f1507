"""Greedy generation on a provider: chooses the session, checks the prompt, and limits the length."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oxinb.errors import OxinbError
from oxinb.execution.fixed_session import FixedSession
from oxinb.execution.prompts import position_limit, stated_positions
from oxinb.graph.graph import ModelGraph
from oxinb.graph.staged import StagedGraph, graphs_in
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.one_buffer import grouped_caches, shared_cache
from oxinb.model.inputs.state import State
from oxinb.model.io import companions
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.providers import DIRECTML
from oxinb.runtime.session import WorkerSession, carrier_of


@dataclass(frozen=True)
class Generation:
    """What a model has written.

    tokens: all ids after the prompt or the decoder's start token, the end token included.
    text: their text; the ids, where the model has no tokenizer.  ended: whether it reached an end token.
    prompt_ms: reading the prompt, with an encoder's time.  step_ms: the median for a token after that.
    """

    tokens: list[int]
    text: str
    ended: bool
    prompt_ms: float
    step_ms: float


def check_prompt(graph: ModelGraph, state: State, feeds: Feeds) -> None:
    """Raise unless `feeds` hold one prompt that fits the model's vocabulary and positions.

    Past the end of either table, DirectML would silently take its last row.
    """
    ids, vocabulary = feeds[state.tokens], (graph.outputs[state.logits].dims or (None,))[-1]
    if not ids.size or ids.size != ids.shape[-1]:
        raise OxinbError(f"generate() takes one prompt of at least one token, and '{state.tokens}' is {ids.shape}.")
    for name, value in feeds.items():
        if name in state.filled or not isinstance(value, np.ndarray) or value.ndim < 2:
            continue
        if len(value) > 1:
            raise OxinbError(f"generate() takes one prompt, and '{name}' is a batch of {len(value):,}.")
        if value.dtype.kind == "i" and value.shape[1] > (limit := stated_positions(graph) or value.shape[1]):
            raise OxinbError(f"'{name}' has {value.shape[1]:,} tokens, and the model {limit:,} positions. Shorten it.")
    if isinstance(vocabulary, int) and not 0 <= ids.min() <= ids.max() < vocabulary:
        raise OxinbError(f"The model's token ids are from 0 to {vocabulary - 1:,}.")


def check_cache_works(session: WorkerSession, graph: ModelGraph) -> None:
    """Raise RuntimeFailure where DirectML would lose the cache, and write nonsense."""
    engine, decoder = session.engine, graphs_in(graph)[-1]
    if engine.stages and isinstance(graph, StagedGraph):
        engine = engine.stages.get(graph.parts[-1].name, engine)
    is_on_directml = engine.runs_on == DIRECTML and not (session.engine.fell_back or isinstance(session, FixedSession))
    if is_on_directml and grouped_caches(decoder) and not shared_cache(decoder):
        raise RuntimeFailure(
            "DirectML's GroupQueryAttention is wrong with a growing cache. It works with past and present in one "
            "buffer: set past_present_share_buffer in a genai_config.json. Or use Provider(max_length=...)."
        )


def generate_in(
    session: WorkerSession, graph: ModelGraph, state: State, feeds: Feeds, max_tokens: int, opening: Sequence[int] = ()
) -> Generation:
    """Generate up to an end token or `max_tokens`. `opening` are the prompt's last tokens that count as output."""
    end = companions.end_tokens(graph)
    found = session.generate(state, feeds, max(max_tokens - len(opening), 1), end=end)
    tokens = [*opening, *found.tokens][:max_tokens]
    text = companions.decode(graph, tokens)
    text = " ".join(map(str, tokens)) if text is None else text
    return Generation(tokens, text, tokens[-1] in end, found.prompt_ms, found.step_ms)


def steps_and_positions(graph: ModelGraph, state: State, feeds: Feeds) -> tuple[int, int] | None:
    """Return how many steps the model's positions allow from this first call on, and its number of positions."""
    if not (limit := position_limit(graph, state)):
        return None
    carrier = carrier_of(state)
    given = [int(feeds[name].max(initial=0)) for name in state.positions]
    return max(limit - max(given or [carrier.cached(feeds) + carrier.length(feeds) - 1]), 0), limit
