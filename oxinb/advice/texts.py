"""Checks a candidate with a cache of fixed length by what it generates, step for step against the original."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from oxinb.advice.candidate import Candidate
from oxinb.advice.move import QUANTISED
from oxinb.advice.trial import Outcome
from oxinb.advice.verification import Verifier
from oxinb.execution.example import Example
from oxinb.execution.fixed_session import FixedSession
from oxinb.execution.judging.difference import difference
from oxinb.execution.judging.judge import Judge
from oxinb.execution.judging.noise import Enough, Noise, Pairs
from oxinb.execution.judging.precision import Precision
from oxinb.execution.prompts import first_feeds
from oxinb.execution.workload import Workload
from oxinb.graph.graph import ModelGraph
from oxinb.graph.staged import StagedGraph
from oxinb.graph.values import Array
from oxinb.model.inputs.given import Feeds
from oxinb.model.model import graph_of
from oxinb.rewrites.fixed_cache.build import FixedCache, fix_cache
from oxinb.rewrites.fixed_cache.decoder import is_per_call
from oxinb.rewrites.rule import CannotFix
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.providers import CPU
from oxinb.runtime.staged_session import open_session
from oxinb.wording import count

_STEPS, _STEPS_TO_THE_END, _MOST_PROMPTS = 6, 16, 4
_TIMES_THE_NOISE, _NOISY_RUNS = 3, 3


class Text(Example):
    """A prompt, the original's `tokens` after it, and its scores at each of those steps."""

    def __init__(self, graph: ModelGraph, feeds: Feeds, name: str, tokens: list[int], scores: Array, where: str):
        super().__init__(graph, feeds, {name: scores[None]}, where)
        self.tokens = tokens
        self.noise = _Unmeasured(graph, {})

    def judged(self, scores: Array, by: Verifier, candidate: Candidate, engine: Engine, so_far: Outcome) -> Outcome:
        ((name, expected),) = self.outputs.items()
        return by.judged(candidate, engine, lambda _: {name: scores[None].astype(expected.dtype)}, [self], so_far)


class _Unmeasured(Noise):
    """`Texts` allows for noise with one figure, since a jittered generation would take too long."""

    def of(self, name: str, enough: Enough = lambda _: False) -> Pairs:
        return []


@dataclass(eq=False)
class Texts:
    """`graph` is the original: a language model, or a pipeline of which the candidates are the `stage`.

    others: what stands for the pipeline's other stages.
    """

    graph: ModelGraph
    workload: Workload
    stage: str = ""
    others: Mapping[str, Candidate] = field(default_factory=dict)
    _texts: dict[tuple[int, bool], list[Text]] = field(default_factory=dict)
    _latest: tuple[ModelGraph, int, FixedCache] | None = None

    @cached_property
    def feeds(self) -> Feeds:
        """Those of the first prompt alone."""
        return self._feeds(self.workload.first.feeds)

    def whole(self, graph: ModelGraph) -> ModelGraph:
        """With the graph in its stage's place."""
        if not isinstance(self.graph, StagedGraph):
            return graph
        graphs = {name: graph_of(other) for name, other in self.others.items()} | {self.stage: graph}
        return self.graph.with_parts(lambda part: replace(part, graph=graphs.get(part.name, part.graph)))

    def fixed(self, graph: ModelGraph, max_length: int) -> FixedCache:
        """Raises CannotFix."""
        if (needed := self.feeds[self.workload.state.tokens].size) >= max_length:
            raise CannotFix(f"A prompt of {count(needed, 'token')} fills the whole cache (max_length={max_length}).")
        if not (self._latest and self._latest[0].proto is graph.proto and self._latest[1] == max_length):
            self._latest = graph, max_length, fix_cache(self.whole(graph), self.workload.state, max_length, self.feeds)
        return self._latest[2]

    def open(self, candidate: Candidate, engine: Engine) -> FixedSession:
        """On the CPU's engine, every stage runs there."""
        fixed = self.fixed(graph := graph_of(candidate), candidate.provider.max_length or 0)
        if isinstance(self.graph, StagedGraph) and engine.runs_on != CPU:
            stages = {part.name: engine for part in self.graph.parts}
            for name, other in self.others.items():
                is_cpu = other.provider._kind == CPU
                stages[name] = Engine.cpu(engine.host) if is_cpu else replace(engine, provider=other.provider)
            engine = replace(engine, stages=stages)
        return FixedSession(engine, self.whole(graph), fixed, self.feeds)

    def judged(self, candidate: Candidate, session: FixedSession, verifier: Verifier, *, thorough: bool) -> Outcome:
        """On the first prompt. If `thorough`, that follows prompts of other lengths, and a full cache."""
        state, engine, found = self.workload.state, session.engine, Outcome()
        texts = self._of(candidate, verifier, thorough=False)
        if thorough:
            texts = [*self._of(candidate, verifier, thorough=True), *texts]
        candidate = self._as_judged(candidate)
        widened = self._widened(candidate, verifier)
        for text in texts:
            try:
                own = session.generate(state, text.feeds, len(text.tokens), forced=text.tokens, scores=True)
            except RuntimeFailure as failure:
                return replace(found, objection=f"It fails{text.where}. {failure}", has_failed=True)
            before, found = found, text.judged(own.scores, verifier, candidate, engine, found)
            while found.objection and np.isfinite(own.scores).all() and (lenient := next(widened, None)):
                verifier, why = lenient
                found = text.judged(own.scores, verifier, candidate, engine, replace(before, caveat=why))
            if found.objection:
                return replace(found, example=None, output="")
        chosen = session.generate(state, text.feeds, len(text.tokens), forced=text.tokens).tokens
        if chosen != own.tokens and not np.allclose(own.scores[range(len(chosen)), chosen], own.scores.max(-1), 1e-3):
            return replace(found, objection="The token that it chooses is not the one with the best score.")
        return found

    def _as_judged(self, candidate: Candidate) -> Candidate:
        """If another stage is quantised, so are the scores."""
        judged = candidate._copy()
        judged._permissions += tuple(
            QUANTISED & {need for other in self.others.values() for need in other._permissions}
        )
        return judged

    def _widened(self, candidate: Candidate, verifier: Verifier) -> Iterator[tuple[Verifier, str]]:
        """Yield it with the tolerance that the other stages' rounding explains, then with the noise's; and say why."""
        judge, state = verifier.judge, self.workload.state
        if judge.tolerance is None and not verifier.metric_of(candidate):
            precision = Precision.between(self.graph, self.whole(graph_of(candidate)), state.carry)
            usual = Judge(precision).limit(self.graph.outputs[state.logits].name)
            yield replace(verifier, judge=replace(judge, tolerance=usual)), ""
            if (allowed := _TIMES_THE_NOISE * self._noise) > usual:
                why = f"Rounding alone moves the original's logits by {self._noise:.2g}, so up to {allowed:.2g} passes."
                yield replace(verifier, judge=replace(judge, tolerance=allowed)), why

    @cached_property
    def _noise(self) -> float:
        pairs = Noise(self.graph, self.feeds).of(self.workload.state.logits, lambda found: len(found) >= _NOISY_RUNS)
        errors = (difference(*pair).error for pair in pairs)
        return max((error for error in errors if np.isfinite(error)), default=0)

    def _of(self, candidate: Candidate, verifier: Verifier, *, thorough: bool) -> list[Text]:
        length, state = candidate.provider.max_length or 0, self.workload.state
        if (length, thorough) not in self._texts:
            prompts = self._others(self.fixed(graph_of(candidate), length)) if thorough else [(self.feeds, _STEPS, "")]
            name, texts = verifier.workload.state.logits or state.logits, list[Text]()
            dtype = np.dtype(self.graph.outputs[state.logits].name)
            with open_session(verifier.reference.engine, self.graph) as session:
                for feeds, steps, where in prompts:
                    steps = min(steps, length + 1 - feeds[state.tokens].size)
                    found = session.generate(state, feeds, steps, scores=True)
                    texts.append(Text(self.graph, feeds, name, found.tokens, found.scores.astype(dtype), where))
            self._texts[length, thorough] = texts
        return self._texts[length, thorough]

    def _others(self, fixed: FixedCache) -> Iterator[tuple[Feeds, int, str]]:
        """Further prompts, each with its steps and its description. The last fills the cache."""
        tokens, length, padded = self.workload.state.tokens, fixed.plan["max_length"], fixed.plan["padded"]
        for fed in [fed for fed in self.workload.sets[1:] if not fed.step][:_MOST_PROMPTS]:
            feeds = self._feeds(fed.feeds)
            sizes = (feeds[name].shape[axis] for name, axis in padded.items())
            is_like = all(feeds[n].shape == self.feeds[n].shape for n in fixed.plan["source"] if n not in padded)
            if is_like and max([feeds[tokens].size, *sizes]) <= length:
                yield feeds, _STEPS, " on a further prompt"
        longest = max(length + 1 - _STEPS_TO_THE_END, 2)
        piece = fixed.graphs["prompt"].inputs["ids"].elements or 0 if "prompt" in fixed.graphs else 1
        for size, source_size in {1: 1, min(piece + 1, longest): length // 2, longest: length}.items():
            given = {name: _resized(self.feeds[name], axis, source_size) for name, axis in padded.items()}
            given[tokens] = _resized(self.feeds[tokens], -1, size)
            where = f" after a prompt of {count(size, 'token')}"
            yield self._feeds(self.feeds | given, masked=False), _STEPS_TO_THE_END if size == longest else _STEPS, where

    def _feeds(self, feeds: Feeds, *, masked: bool = True) -> Feeds:
        """A first call with an empty cache, from the first row of these feeds, without its padding."""
        state, ids = self.workload.state, feeds[self.workload.state.tokens]
        row = np.atleast_2d(ids)[0]
        for name in (name for name in state.masks if masked and feeds[name].shape == ids.shape):
            with suppress(IndexError):
                row = row[np.atleast_2d(feeds[name])[0] != 0]
        given = {name: value for name, value in feeds.items() if not is_per_call(name, state)}
        given = {name: value[:1] if np.ndim(value) > 1 else value for name, value in given.items()}
        return first_feeds(self.graph, state, given | {state.tokens: np.array(row, ndmin=ids.ndim)}, made_up=True)


def _resized(value: Array, axis: int, size: int) -> Array:
    """Cut short, or repeated."""
    return value.take(range(size), axis, mode="wrap")
