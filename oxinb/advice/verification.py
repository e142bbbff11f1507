"""Checks a candidate against the original: its interface, and its outputs on inputs, sizes and branches."""

import copy
import math
import time
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice

from onnx import NodeProto

from oxinb.advice.candidate import Candidate
from oxinb.advice.move import FLOAT16, OUTPUTS, QUANTISED
from oxinb.advice.output_check import OutputCheck
from oxinb.advice.reference import Reference, Run, open_runner
from oxinb.advice.trial import Outcome
from oxinb.execution.coverage import branch_label, nodes_in, with_branch_switches
from oxinb.execution.example import Example
from oxinb.execution.judging.judge import Judge
from oxinb.execution.judging.metric import SIMILARITY, Metric
from oxinb.execution.judging.precision import HALVED, Precision
from oxinb.execution.judging.quantised import SIMILAR, similarity_metric
from oxinb.execution.workload import Workload
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import shapes_of
from oxinb.model.model import Model, graph_of
from oxinb.rewrites.branches import Branch
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.providers import CPU
from oxinb.wording import listing, quoted

_SIMILAR_IN_A_SEARCH = 0.992
_RESIZING_SECONDS, _FEWEST_RESIZED = 8, 2  # each new size makes DirectML compile its kernels again


@dataclass(frozen=True)
class Verifier:
    """Checks candidates against one reference.

    original: has the interface that every candidate must keep.  similar: the similarity that quantised outputs need.
    tries_every_size: however long that takes, because the candidate is warned of at some.
    """

    original: ModelGraph
    workload: Workload
    reference: Reference
    judge: Judge
    similar: float = SIMILAR
    tries_every_size: bool = False

    def check_without_run(self, candidate: Candidate) -> Outcome | None:
        """Find out without a run whether a changed candidate is wrong or cannot be checked. None if it may run."""
        reference, graph = self.reference, graph_of(candidate)
        kept = graph.outputs if OUTPUTS in candidate._permissions else self.original.outputs
        reduced = candidate._reduced.keys()
        if _signature(graph, graph.outputs.keys() - reduced) != _signature(self.original, kept.keys() - reduced):
            return Outcome(objection="It changes the names or types of the inputs or outputs.")
        if reference.random_outputs:
            return Outcome(
                objection=f"It cannot be verified, because {quoted(reference.random_outputs, most=3)} is random. "
                "Give inputs that turn the noise off, or permit noise as an input (allow 'noise'), which works for "
                "nodes in a single model's main graph."
            )
        if not reference.can_detect_errors:
            why = "The original's outputs are empty or not finite on these inputs. Give inputs that lead to real ones."
            return Outcome(objection=why, tested=False)
        for example in (example for example in reference.examples if not accepts(graph, example.feeds)):
            if example.step:
                return Outcome(objection=f"It cannot take the inputs of step {example.step}, whose sizes have changed.")
            if example.where:
                return Outcome(objection="It is tied to sizes at which the outputs have no values.", tested=False)
            return Outcome(objection="It cannot take all of your inputs, which differ in size.")
        return None

    def stricter_for_search(self, candidate: Candidate) -> "Verifier":
        """Return a verifier with a margin and one more size, for a search among quantised candidates.

        Such a search goes up to the limit, and its result must then pass at every size.
        """
        if self.judge.metric or not candidate._is_quantised or self.check_without_run(candidate):
            return self
        reference = copy.copy(self.reference)
        reference.examples = [*reference.examples, *islice(self.resized_examples(candidate), 1)]
        return replace(self, reference=reference, similar=_SIMILAR_IN_A_SEARCH)

    def resized_examples(self, candidate: Candidate) -> Iterator[Example]:
        """Yield the examples of other sizes that the candidate accepts, while there is time."""
        graph, reference = graph_of(candidate), self.reference
        if graph.is_static:
            return
        examples = [*(reference.longer(graph) if candidate._is_rounded else ()), *reference.resized]
        deadline = time.monotonic() + (math.inf if self.tries_every_size else _RESIZING_SECONDS)
        for number, example in enumerate(example for example in examples if accepts(graph, example.feeds)):
            if number < _FEWEST_RESIZED or time.monotonic() < deadline:
                yield example

    def check_on_cpu(self, candidate: Candidate, examples: Iterable[Example] | None = None) -> Outcome:
        """Check the rewrite alone, on the reference's own engine. By default on every input, size and branch."""
        reference, graph = self.reference, graph_of(candidate)
        engine = replace(reference.engine, purpose=f"check '{candidate._label}'")
        try:
            with open_runner(engine, graph, or_evaluator=reference.uses_evaluator) as (run, _):
                if examples is not None:
                    return self.check(candidate, engine, run, examples)
                smallest = (
                    []
                    if graph.is_static
                    else [example for example in reference.smallest if accepts(graph, example.feeds)]
                )
                outcome = self.check(candidate, engine, run, [*reference.examples, *smallest])
                outcome = self.check(candidate, engine, run, self.resized_examples(candidate), outcome)
            return self.check_other_branches(candidate, engine, outcome)
        except RuntimeFailure as failure:
            return Outcome(objection=str(failure))

    def check_other_branches(self, candidate: Candidate, engine: Engine, so_far: Outcome) -> Outcome:
        """Check the branches that the workload misses. Raises RuntimeFailure if there is no session for them."""
        if so_far.objection or not self._ifs or not (switched := self.reference.forced_branches[0]):
            return so_far
        graph, ifs = with_branch_switches(graph_of(candidate), self._ifs)
        if not (
            examples := [
                example for example in switched if example.switches <= ifs.keys() and accepts(graph, example.feeds)
            ]
        ):
            return so_far
        staged, model = engine_and_model(candidate, engine, graph)
        or_evaluator = self.reference.uses_evaluator and engine.runs_on == CPU
        with open_runner(staged, graph_of(model), or_evaluator=or_evaluator) as (run, _):
            return self.check(candidate, engine, run, examples, so_far)

    def check(
        self, candidate: Candidate, engine: Engine, run: Run, examples: Iterable[Example], so_far: Outcome | None = None
    ) -> Outcome:
        """Run the examples, up to the first that goes wrong. The result includes what was found `so_far`."""
        judge, metric = self.judge_of(candidate), self.metric_of(candidate)
        check = OutputCheck(candidate, engine, self.original, self.workload, self.reference, judge, metric)
        return check.over(examples, run, so_far or Outcome())

    def metric_of(self, candidate: Candidate) -> Metric | None:
        """Return the metric that judges a candidate, if any.

        That is the user's; or for a quantised one, unless a tolerance is given, the similarity of its outputs.
        """
        if self.judge.metric or self.judge.tolerance is not None or not candidate._is_quantised:
            return self.judge.metric
        graph = graph_of(candidate)  # whose own weights may be floats, after a stage that is quantised
        metric = similarity_metric(graph, least=self.similar) or Metric(SIMILARITY, self.similar)
        # A wrong class hardly lowers the similarity of all the scores, so a reduced output may differ only at a tie.
        exempt = {*metric.exempt, *candidate._reduced}
        return replace(metric, exempt=tuple(exempt)) if graph.outputs.keys() - exempt else None

    def judge_of(self, candidate: Candidate) -> Judge:
        """Return a judge with the tolerances that the candidate's precision calls for, and no metric."""
        if not candidate._is_rounded:
            return replace(self.judge, metric=None)
        precision = Precision.between(self.original, graph_of(candidate), self.workload.state.carry)
        if candidate._reduced and {FLOAT16, *QUANTISED} & {*candidate._permissions}:  # integers hide what is behind
            precision = replace(precision, finer={**precision.finer, **dict.fromkeys(candidate._reduced, HALVED)})
        return replace(self.judge, precision=precision, metric=None)

    def caveat(self, candidate: Candidate) -> str:
        """Name the outputs of which only the shape was seen, and the changed branches that could not be run."""
        sentences = []
        if empty := [name for name in self.reference.empty_outputs if name in graph_of(candidate).outputs]:
            sentences.append(
                f"Only the shape of {quoted(empty, most=3)} was compared: no input that was tried gives it an element."
            )
        if self._ifs and (unreachable := self.reference.forced_branches[1]):
            graph, ifs = with_branch_switches(graph_of(candidate), ())
            changed = [
                branch_label(graph, branch)
                for branch in unreachable
                if branch.holder in ifs and _operators(ifs, branch) != _operators(self._ifs, branch)
            ]
            if changed:
                names = listing(changed, most=3)
                sentences.append(f"Not tested, because the original fails there: {names}, which it changes.")
        return " ".join(sentences)

    @cached_property
    def _ifs(self) -> dict[str, NodeProto]:
        """The original's If nodes whose branch can be forced."""
        return with_branch_switches(self.reference.graph, ())[1]


def engine_and_model(candidate: Candidate, engine: Engine, graph: ModelGraph | None = None) -> tuple[Engine, Model]:
    """Return the engine and the model that run a candidate: in stages, if it keeps nodes on the CPU.

    `graph` is one derived from the candidate's, to run in its place.
    """
    graph = graph or graph_of(candidate)
    if not candidate._on_cpu or engine.runs_on == CPU:
        return engine, Model(candidate.name, graph)
    whole, providers = candidate._split(graph)
    stages = {name: Engine.cpu(engine.host) for name, provider in providers.items() if provider._kind == CPU}
    return replace(engine, stages=stages), Model(candidate.name, whole)


def accepts(graph: ModelGraph, feeds: Feeds) -> bool:
    """True if the sizes that the graph declares allow these inputs."""
    sizes = (
        (dim, size)
        for name, shape in shapes_of(feeds).items()
        for dim, size in zip(graph.inputs[name].dims or (), shape, strict=False)
    )
    return all(dim == size for dim, size in sizes if isinstance(dim, int))


def _signature(graph: ModelGraph, outputs: Collection[str]) -> list[object]:
    """Gather the names and types of the inputs and of these outputs, and the inputs that have defaults."""
    kept = {name: declared for name, declared in graph.outputs.items() if name in outputs}
    return [
        graph.defaults,
        *([(name, declared.name) for name, declared in side.items()] for side in (graph.inputs, kept)),
    ]


def _operators(ifs: dict[str, NodeProto], branch: Branch) -> list[str]:
    return [node.op_type for node in nodes_in(ifs[branch.holder], branch) if node.op_type != "Constant"]
