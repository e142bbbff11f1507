"""Holds a candidate's outputs against the original's."""

import copy
import math
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from onnx import NodeProto

from oxinb.advice.candidate import Candidate
from oxinb.advice.move import FLOAT16, OUTPUTS, QUANTISED
from oxinb.advice.reference import Reference, Run, running
from oxinb.advice.trial import Outcome
from oxinb.execution.coverage import branch_label, nodes_in, with_branch_switches
from oxinb.execution.example import Example
from oxinb.execution.judging.judge import Judge, Judgement
from oxinb.execution.judging.metric import SIMILARITY, Metric
from oxinb.execution.judging.opinion import Arbiter, Side
from oxinb.execution.judging.precision import HALVED, Precision
from oxinb.execution.judging.quantised import SIMILAR, similarity_metric
from oxinb.execution.judging.scores import top_agreement, top_answers
from oxinb.execution.workload import Workload
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import shapes_of
from oxinb.model.model import Model, graph_of
from oxinb.rewrites.branches import Branch
from oxinb.rewrites.reductions import Classes
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, WorkerLost
from oxinb.runtime.providers import CPU
from oxinb.runtime.session import Outputs
from oxinb.wording import listing, quoted, shorten

_SIMILAR_IN_A_SEARCH = 0.992
_RESIZING_SECONDS, _FEWEST_RESIZED = 8, 2  # each new size makes DirectML compile its kernels again
_DROWNED = (
    "Rounding alone moves '{}' as far as the fix does, on the CPU too, so its values could be checked only loosely. "
    "Choose a metric that suits it, such as the spectrum for sound (metric='spectrum')."
)


@dataclass(frozen=True)
class Verifier:
    """`original` has the interface that every candidate must keep. `similar` is what quantised outputs must reach."""

    original: ModelGraph
    workload: Workload
    reference: Reference
    judge: Judge
    similar: float = SIMILAR

    def obstacle(self, candidate: Candidate) -> Outcome | None:
        """Say why a changed candidate is wrong or cannot be checked, where that needs no run."""
        reference, graph = self.reference, graph_of(candidate)
        kept = graph.outputs if OUTPUTS in candidate._permissions else self.original.outputs
        alike = [[name for name in each if name not in candidate._reduced] for each in (graph.outputs, kept)]
        if _signature(graph, alike[0]) != _signature(self.original, alike[1]):
            return Outcome(objection="It changes the names or types of the inputs or outputs.")
        if reference.random:
            return Outcome(
                objection=f"It cannot be verified, because {quoted(reference.random, most=3)} is random. "
                "Give inputs that turn the noise off, or permit noise as an input (allow=('noise',)), which works for "
                "nodes in a single model's main graph."
            )
        if not reference.is_telling:
            why = "The original's outputs are empty or not finite on these inputs. Give inputs that lead to real ones."
            return Outcome(objection=why, tested=False)
        for each in (each for each in reference.examples if not takes(graph, each.feeds)):
            if each.step:
                return Outcome(objection=f"It cannot take the inputs of step {each.step}, whose sizes have changed.")
            if each.where:
                return Outcome(objection="It is tied to sizes at which the outputs have no values.", tested=False)
            return Outcome(objection="It cannot take all of your inputs, which differ in size.")
        return None

    def for_a_search(self, candidate: Candidate) -> "Verifier":
        """With a margin and one other size, since a search goes up to the limit and its result must pass them all."""
        if self.judge.metric or not candidate._is_quantised or self.obstacle(candidate):
            return self
        reference = copy.copy(self.reference)
        reference.examples = [*reference.examples, *islice(self.at_other_sizes(candidate), 1)]
        return replace(self, reference=reference, similar=_SIMILAR_IN_A_SEARCH)

    def at_other_sizes(self, candidate: Candidate) -> Iterator[Example]:
        """Yield the examples of other sizes that it takes, while there is time."""
        graph, reference = graph_of(candidate), self.reference
        if graph.is_static:
            return
        examples = [*(reference.longer(graph) if candidate._is_rounded else ()), *reference.resized]
        deadline = time.monotonic() + (math.inf if reference.has_size_hazard else _RESIZING_SECONDS)
        for number, each in enumerate(each for each in examples if takes(graph, each.feeds)):
            if number < _FEWEST_RESIZED or time.monotonic() < deadline:
                yield each

    def on_the_cpu(self, candidate: Candidate, examples: Iterable[Example] | None = None) -> Outcome:
        """Test the rewrite alone, on the reference's own engine. By default on every input, size and branch."""
        reference, graph = self.reference, graph_of(candidate)
        engine = replace(reference.engine, purpose=f"check '{candidate._label}'")
        try:
            with running(engine, graph, or_evaluator=reference.evaluated) as (run, _):
                if examples is not None:
                    return self.judged(candidate, engine, run, examples)
                small = [] if graph.is_static else [each for each in reference.smallest if takes(graph, each.feeds)]
                found = self.judged(candidate, engine, run, [*reference.examples, *small])
                found = self.judged(candidate, engine, run, self.at_other_sizes(candidate), found)
            return self.on_other_branches(candidate, engine, found)
        except RuntimeFailure as failure:
            return Outcome(objection=str(failure))

    def on_other_branches(self, candidate: Candidate, engine: Engine, so_far: Outcome) -> Outcome:
        """Go on with the branches that the workload misses. Raises RuntimeFailure if there is no session for them."""
        if so_far.objection or not self._ifs or not (switched := self.reference.switched[0]):
            return so_far
        graph, ifs = with_branch_switches(graph_of(candidate), self._ifs)
        if not (examples := [each for each in switched if each.switches <= ifs.keys() and takes(graph, each.feeds)]):
            return so_far
        staged, model = as_run(candidate, engine, graph)
        with running(staged, graph_of(model), or_evaluator=self.reference.evaluated and engine.runs_on == CPU) as own:
            return self.judged(candidate, engine, own[0], examples, so_far)

    def judged(
        self, candidate: Candidate, engine: Engine, run: Run, examples: Iterable[Example], so_far: Outcome | None = None
    ) -> Outcome:
        """Run the examples, up to the first that goes wrong. The result includes what was found `so_far`."""
        found, metric, judge = so_far or Outcome(), self.metric_of(candidate), self.judge_of(candidate)
        is_halved, scores, tops = FLOAT16 in candidate._permissions, list[float](), list[float]()
        is_quantised, state = candidate._is_quantised, self.workload.state.carry.values()
        is_by_similarity, is_by_class = (bool(metric and metric.name == each) for each in (SIMILARITY, "top1"))
        where = "the CPU" if engine.runs_on == CPU else engine.title
        for example in () if found.objection else examples:
            try:
                actual = run(example.feeds)
            except (RuntimeFailure, WorkerLost) as failure:
                if self.reference.drop_if_ill_defined(example):
                    continue
                if isinstance(failure, WorkerLost):
                    raise
                opening = f"It fails{_at(example)}. " if _at(example) else ""
                return replace(found, objection=f"{opening}{failure}", example=example, has_failed=True)
            expected, actual = _comparable(candidate, example.outputs, actual, in_rows=is_by_class)
            if metric and not example.where:  # the user's function may read an output that is dropped
                left_out = () if is_by_similarity and self.workload.steps == 1 else state
                scores.append(metric.score(expected, expected | actual, left_out))
            elif metric and is_by_similarity and metric.passed(score := metric.score(expected, actual, state)) is False:
                if self.reference.drop_if_ill_defined(example):
                    continue
                text = f"On {where}, {example.where.strip()}, it has {metric.words(score)}."
                return replace(found, objection=text, example=example, score=score)
            errors, wrong = [found.error], dict[str, Judgement]()
            for name in (each for each in expected if each in actual and each not in self.reference.random):
                # Float32's noise explains nothing of float16's, and takes long to measure.
                is_coarse = is_quantised or (is_halved and "float" in self.original.outputs[name].name)
                noise = None if is_coarse or (metric and not example.where) else example.noise
                judged = judge.output(name, expected[name], actual[name], noise)
                if noise and judged.passed and not candidate._permissions and example is self.reference.examples[0]:
                    sides = Side(self.reference.engine, expected), Side(engine, actual)
                    judged = judged if candidate.fixes else Arbiter(judge, noise, *sides).confirm(name, judged)
                errors.append(judged.error)
                if judged.passes_by_large_noise and candidate.fixes:
                    found = replace(found, caveat=_DROWNED.format(shorten(name, 40)))
                # A metric is for the workload. On other sizes and branches, a rewrite must still be what it claims.
                counts = not metric or (example.where and (not is_halved or judged.error == math.inf))
                if metric and is_quantised:
                    counts = name in metric.exempt or (
                        judged.error == math.inf and judged.found.nan + judged.found.inf > 0
                    )
                wrong |= {name: judged} if counts and judged.passed is False else {}
                if (is_halved or is_quantised) and not example.where:
                    tops += _same_classes(candidate, name, expected[name], actual[name], in_rows=is_by_class)
            if wrong and self.reference.drop_if_ill_defined(example):
                continue
            found = replace(found, error=float(np.fmax.reduce(errors)))
            if wrong:
                name = max(wrong, key=lambda each: wrong[each].error)
                is_against_cpu = not (candidate.fixes or self.reference.evaluated)
                whose = "CPU" if is_against_cpu and self.reference.engine.runs_on == CPU else "original"
                text = f"'{shorten(name, 40)}' differs from the {whose}'s{_at(example)}: {wrong[name].description}."
                return replace(found, objection=f"On {where}, {text}", example=example, output=name)
        found = replace(found, top1=float(np.mean(tops))) if tops else found
        if metric and scores and not metric.passed((found := replace(found, score=metric.pooled(scores))).score):
            first = self.reference.examples[0]
            return replace(found, objection=f"On {where}, it has {metric.words(found.score)}.", example=first)
        return found

    def metric_of(self, candidate: Candidate) -> Metric | None:
        """The user's; or, as for two files, the similarity of quantised outputs unless a tolerance is given."""
        if self.judge.metric or self.judge.tolerance is not None or not candidate._is_quantised:
            return self.judge.metric
        graph = graph_of(candidate)  # whose own weights may be floats, after a stage that is quantised
        metric = similarity_metric(graph, least=self.similar) or Metric(SIMILARITY, self.similar)
        # A wrong class hardly lowers the similarity of all the scores, so a reduced output may differ only at a tie.
        exempt = {*metric.exempt, *candidate._reduced}
        return replace(metric, exempt=tuple(exempt)) if graph.outputs.keys() - exempt else None

    def judge_of(self, candidate: Candidate) -> Judge:
        """The tolerances for a candidate, without the metric."""
        if not candidate._is_rounded:
            return replace(self.judge, metric=None)
        precision = Precision.between(self.original, graph_of(candidate), self.workload.state.carry)
        if candidate._reduced and {FLOAT16, *QUANTISED} & {*candidate._permissions}:  # integers hide what is behind
            precision = replace(precision, finer={**precision.finer, **dict.fromkeys(candidate._reduced, HALVED)})
        return replace(self.judge, precision=precision, metric=None)

    def caveat(self, candidate: Candidate) -> str:
        """Name the outputs of which only the shape was seen, and the changed branches that could not be run."""
        said = []
        if empty := [name for name in self.reference.empty if name in graph_of(candidate).outputs]:
            said.append(
                f"Only the shape of {quoted(empty, most=3)} was compared: no input that was tried gives it an element."
            )
        if self._ifs and (unreachable := self.reference.switched[1]):
            graph, ifs = with_branch_switches(graph_of(candidate), ())
            changed = [
                branch_label(graph, each)
                for each in unreachable
                if each.holder in ifs and _operators(ifs, each) != _operators(self._ifs, each)
            ]
            if changed:
                names = listing(changed, most=3)
                said.append(f"Not tested, because the original fails there: {names}, which it changes.")
        return " ".join(said)

    @cached_property
    def _ifs(self) -> dict[str, NodeProto]:
        return with_branch_switches(self.reference.graph, ())[1]


def as_run(candidate: Candidate, engine: Engine, graph: ModelGraph | None = None) -> tuple[Engine, Model]:
    """Put it in stages, if it keeps nodes on the CPU. `graph` is derived from its own."""
    graph = graph or graph_of(candidate)
    if not candidate._on_cpu or engine.runs_on == CPU:
        return engine, Model(candidate.name, graph)
    whole, providers = candidate._split(graph)
    stages = {name: Engine.cpu(engine.host) for name, each in providers.items() if each._kind == CPU}
    return replace(engine, stages=stages), Model(candidate.name, whole)


def takes(graph: ModelGraph, feeds: Feeds) -> bool:
    """Whether the sizes that the graph declares allow these inputs."""
    sizes = (
        (dim, size)
        for name, shape in shapes_of(feeds).items()
        for dim, size in zip(graph.inputs[name].dims or (), shape, strict=False)
    )
    return all(dim == size for dim, size in sizes if isinstance(dim, int))


def _comparable(candidate: Candidate, expected: Outputs, actual: Outputs, *, in_rows: bool) -> tuple[Outputs, Outputs]:
    """Give each reduced output the form of the original's. `in_rows`: with a row of scores for each class chosen."""
    for name, way in candidate._reduced.items():
        pair = [expected[name], way.restored(expected[name], actual[name])]
        if in_rows and isinstance(way, Classes) and pair[0].shape == pair[1].shape:
            pair = list(map(way.rows, pair))
        expected, actual = expected | {name: pair[0]}, actual | {name: pair[1]}
    return expected, actual


def _same_classes(candidate: Candidate, name: str, expected: Any, actual: Any, *, in_rows: bool) -> list[float]:
    """The share of decisions with the same best class, if the output is scores."""
    if isinstance(way := candidate._reduced.get(name), Classes) and expected.shape == actual.shape and expected.size:
        wanted, got = (each if in_rows else way.rows(each) for each in (expected, actual))
        return [top_agreement(wanted, got, 1)]
    return list((top_answers(name, expected, actual) or ())[:1])


def _at(example: Example) -> str:
    return f" in step {example.step}" if example.step else example.where


def _signature(graph: ModelGraph, outputs: Collection[str]) -> list[object]:
    kept = {name: each for name, each in graph.outputs.items() if name in outputs}
    return [graph.defaults, *([(name, each.name) for name, each in side.items()] for side in (graph.inputs, kept))]


def _operators(ifs: dict[str, NodeProto], branch: Branch) -> list[str]:
    return [node.op_type for node in nodes_in(ifs[branch.holder], branch) if node.op_type != "Constant"]
