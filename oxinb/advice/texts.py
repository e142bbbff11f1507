"""Checks a candidate with a cache of fixed length by what it generates, step for step against the original."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from oxinb.advice.candidate import Candidate
from oxinb.advice.move import QUANTISED
from oxinb.advice.step_timing import time_tokens
from oxinb.advice.trial import Outcome
from oxinb.advice.verification import Verifier
from oxinb.execution.benchmark import LatencyRow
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
_TIMED_TOKENS = 16


class Text(Example):
    """A prompt, the `tokens` that the original generates after it, and the original's scores at each step."""

    def __init__(self, graph: ModelGraph, feeds: Feeds, name: str, tokens: list[int], scores: Array, where: str):
        super().__init__(graph, feeds, {name: scores[None]}, where)
        self.tokens = tokens
        self.noise = _NoNoise(graph, {})

    def check(
        self, scores: Array, verifier: Verifier, candidate: Candidate, engine: Engine, so_far: Outcome
    ) -> Outcome:
        """Compare a candidate's scores with the original's."""
        ((name, expected),) = self.outputs.items()
        return verifier.check(candidate, engine, lambda _: {name: scores[None].astype(expected.dtype)}, [self], so_far)


class _NoNoise(Noise):
    """Measures nothing, since a jittered generation would take too long. `Texts` allows for noise itself."""

    def of(self, name: str, enough: Enough = lambda _: False) -> Pairs:
        return []


@dataclass(eq=False)
class Texts:
    """Builds, checks and times the candidates that have a cache of fixed length.

    graph: the original language model, or the pipeline whose `stage` the candidates are.
    others: the candidates that stand for the pipeline's other stages.
    """

    graph: ModelGraph
    workload: Workload
    stage: str = ""
    others: Mapping[str, Candidate] = field(default_factory=dict)
    _texts: dict[tuple[int, bool], list[Text]] = field(default_factory=dict)
    _latest: tuple[ModelGraph, int, FixedCache] | None = None

    @cached_property
    def feeds(self) -> Feeds:
        """The first call for the first prompt."""
        return self._first_call(self.workload.first.feeds)

    def in_pipeline(self, graph: ModelGraph) -> ModelGraph:
        """Return the pipeline with this graph as its stage; the graph itself if there is no pipeline."""
        if not isinstance(self.graph, StagedGraph):
            return graph
        graphs = {name: graph_of(other) for name, other in self.others.items()} | {self.stage: graph}
        return self.graph.with_parts(lambda part: replace(part, graph=graphs.get(part.name, part.graph)))

    def static_graphs(self, graph: ModelGraph, max_length: int) -> FixedCache:
        """Build the static graphs for a cache of this length. The latest are kept. Raises CannotFix."""
        if (needed := self.feeds[self.workload.state.tokens].size) >= max_length:
            raise CannotFix(f"A prompt of {count(needed, 'token')} fills the whole cache (max_length={max_length}).")
        if not (self._latest and self._latest[0].proto is graph.proto and self._latest[1] == max_length):
            self._latest = (
                graph,
                max_length,
                fix_cache(self.in_pipeline(graph), self.workload.state, max_length, self.feeds),
            )
        return self._latest[2]

    def open(self, candidate: Candidate, engine: Engine) -> FixedSession:
        """Open a session that generates with the candidate. On the CPU's engine, every stage runs there."""
        fixed = self.static_graphs(graph := graph_of(candidate), candidate.provider.max_length or 0)
        if isinstance(self.graph, StagedGraph) and engine.runs_on != CPU:
            stages = {part.name: engine for part in self.graph.parts}
            for name, other in self.others.items():
                is_cpu = other.provider._kind == CPU
                stages[name] = Engine.cpu(engine.host) if is_cpu else replace(engine, provider=other.provider)
            engine = replace(engine, stages=stages)
        return FixedSession(engine, self.in_pipeline(graph), fixed, self.feeds)

    def time(self, session: FixedSession, seconds: float) -> LatencyRow:
        """Time the tokens that follow the first prompt."""
        state = self.workload.state
        steps = min(_TIMED_TOKENS, session.max_length + 1 - self.feeds[state.tokens].size)
        session.generate(state, self.feeds, min(steps, 2))  # a session's first calls compile, and may be its only round
        return time_tokens(session, state, self.feeds, steps, seconds)

    def check(self, candidate: Candidate, session: FixedSession, verifier: Verifier, *, thorough: bool) -> Outcome:
        """Feed the candidate the original's tokens, and compare its scores at each step.

        It gets the first prompt. If `thorough`, prompts of other lengths and one that fills the cache come before that.
        """
        state, engine, outcome = self.workload.state, session.engine, Outcome()
        texts = self._reference_texts(candidate, verifier, thorough=False)
        if thorough:
            texts = [*self._reference_texts(candidate, verifier, thorough=True), *texts]
        candidate = self._with_stage_permissions(candidate)
        more_lenient = self._lenient_verifiers(candidate, verifier)
        for text in texts:
            try:
                generated = session.generate(state, text.feeds, len(text.tokens), forced=text.tokens, scores=True)
            except RuntimeFailure as failure:
                return replace(outcome, objection=f"It fails{text.where}. {failure}", has_failed=True)
            before, outcome = outcome, text.check(generated.scores, verifier, candidate, engine, outcome)
            while outcome.objection and np.isfinite(generated.scores).all() and (lenient := next(more_lenient, None)):
                verifier, why = lenient
                outcome = text.check(generated.scores, verifier, candidate, engine, replace(before, caveat=why))
            if outcome.objection:
                return replace(outcome, example=None, output="")
        chosen = session.generate(state, text.feeds, len(text.tokens), forced=text.tokens).tokens
        if chosen != generated.tokens and not np.allclose(
            generated.scores[range(len(chosen)), chosen], generated.scores.max(-1), 1e-3
        ):
            return replace(outcome, objection="The token that it chooses is not the one with the best score.")
        return outcome

    def _with_stage_permissions(self, candidate: Candidate) -> Candidate:
        """Return a copy that counts as quantised if another stage is, since its scores then are too."""
        copy = candidate._copy()
        copy._permissions += tuple(QUANTISED & {need for other in self.others.values() for need in other._permissions})
        return copy

    def _lenient_verifiers(self, candidate: Candidate, verifier: Verifier) -> Iterator[tuple[Verifier, str]]:
        """Yield verifiers with wider tolerances, each with its caveat: for other stages' rounding, then for noise."""
        judge, state = verifier.judge, self.workload.state
        if judge.tolerance is None and not verifier.metric_of(candidate):
            precision = Precision.between(self.graph, self.in_pipeline(graph_of(candidate)), state.carry)
            usual = Judge(precision).limit(self.graph.outputs[state.logits].name)
            yield replace(verifier, judge=replace(judge, tolerance=usual)), ""
            if (allowed := _TIMES_THE_NOISE * self._noise) > usual:
                why = f"Rounding alone moves the original's logits by {self._noise:.2g}, so up to {allowed:.2g} passes."
                yield replace(verifier, judge=replace(judge, tolerance=allowed)), why

    @cached_property
    def _noise(self) -> float:
        """How far rounding alone moves the original's logits."""
        pairs = Noise(self.graph, self.feeds).of(self.workload.state.logits, lambda found: len(found) >= _NOISY_RUNS)
        errors = (difference(*pair).error for pair in pairs)
        return max((error for error in errors if np.isfinite(error)), default=0)

    def _reference_texts(self, candidate: Candidate, verifier: Verifier, *, thorough: bool) -> list[Text]:
        """Generate with the original, once: after the first prompt, or if `thorough` after the others."""
        length, state = candidate.provider.max_length or 0, self.workload.state
        if (length, thorough) not in self._texts:
            prompts = (
                self._further_prompts(self.static_graphs(graph_of(candidate), length))
                if thorough
                else [(self.feeds, _STEPS, "")]
            )
            name, texts = verifier.workload.state.logits or state.logits, list[Text]()
            dtype = np.dtype(self.graph.outputs[state.logits].name)
            with open_session(verifier.reference.engine, self.graph) as session:
                for feeds, steps, where in prompts:
                    steps = min(steps, length + 1 - feeds[state.tokens].size)
                    generated = session.generate(state, feeds, steps, scores=True)
                    texts.append(Text(self.graph, feeds, name, generated.tokens, generated.scores.astype(dtype), where))
            self._texts[length, thorough] = texts
        return self._texts[length, thorough]

    def _further_prompts(self, fixed: FixedCache) -> Iterator[tuple[Feeds, int, str]]:
        """Yield further prompts, each with its number of steps and its description. The last fills the cache."""
        tokens, length, padded = self.workload.state.tokens, fixed.plan["max_length"], fixed.plan["padded"]
        for fed in [fed for fed in self.workload.sets[1:] if not fed.step][:_MOST_PROMPTS]:
            feeds = self._first_call(fed.feeds)
            sizes = (feeds[name].shape[axis] for name, axis in padded.items())
            unpadded = (name for name in fixed.plan["source"] if name not in padded)
            fits = all(feeds[name].shape == self.feeds[name].shape for name in unpadded)
            if fits and max([feeds[tokens].size, *sizes]) <= length:
                yield feeds, _STEPS, " on a further prompt"
        longest = max(length + 1 - _STEPS_TO_THE_END, 2)
        piece = fixed.graphs["prompt"].inputs["ids"].elements or 0 if "prompt" in fixed.graphs else 1
        for size, source_size in {1: 1, min(piece + 1, longest): length // 2, longest: length}.items():
            given = {name: _resized(self.feeds[name], axis, source_size) for name, axis in padded.items()}
            given[tokens] = _resized(self.feeds[tokens], -1, size)
            where = f" after a prompt of {count(size, 'token')}"
            yield (
                self._first_call(self.feeds | given, masked=False),
                _STEPS_TO_THE_END if size == longest else _STEPS,
                where,
            )

    def _first_call(self, feeds: Feeds, *, masked: bool = True) -> Feeds:
        """Make a first call with an empty cache from the first row of these feeds, without its padding."""
        state, ids = self.workload.state, feeds[self.workload.state.tokens]
        row = np.atleast_2d(ids)[0]
        for name in (name for name in state.masks if masked and feeds[name].shape == ids.shape):
            with suppress(IndexError):
                row = row[np.atleast_2d(feeds[name])[0] != 0]
        given = {name: value for name, value in feeds.items() if not is_per_call(name, state)}
        given = {name: value[:1] if np.ndim(value) > 1 else value for name, value in given.items()}
        return first_feeds(self.graph, state, given | {state.tokens: np.array(row, ndmin=ids.ndim)}, made_up=True)


def _resized(value: Array, axis: int, size: int) -> Array:
    """Cut or repeat an array to this size along an axis."""
    return value.take(range(size), axis, mode="wrap")
