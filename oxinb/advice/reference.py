"""What the original model answers, for candidates to be checked against."""

from collections import ChainMap
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import takewhile
from typing import cast

import numpy as np
import onnx
from onnx import NodeProto

from oxinb.advice import other_inputs
from oxinb.advice.data_sizes import settings_of
from oxinb.advice.empty_outputs import filling_inputs
from oxinb.errors import OxinbError
from oxinb.execution.coverage import branch_label, branches_taken
from oxinb.execution.example import Example
from oxinb.execution.judging.difference import difference, unreferenced
from oxinb.execution.judging.judge import random_outputs, why_untested
from oxinb.execution.workload import Workload
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import shapes_of
from oxinb.model.model import Model, graph_of
from oxinb.model.spill import Spilled
from oxinb.rewrites.branches import Branch, open_ifs, switch_name, switchable
from oxinb.rewrites.opsets.inlining import inlined
from oxinb.rewrites.rule import CannotFix
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, WorkerLost
from oxinb.runtime.memory import growing_at_most
from oxinb.runtime.session import Outputs
from oxinb.runtime.staged_session import open_session
from oxinb.wording import listing

Run = Callable[[Feeds], Outputs]
_MOST_RESIZED, _MOST_SWITCHED = 9, 24
_REPEATS = 1e-3
_MOST_RESIZED_BYTES = 4e9  # a made-up input can be a shape, and ask for any amount


def _has_values(example: Example) -> bool:
    feeds = example.feeds
    return not all(why_untested(unreferenced(value), feeds) for value in example.outputs.values())


@dataclass(frozen=True)
class Reference:
    """The original on `engine`, or on ONNX's reference evaluator where that cannot load it.

    examples: on the workload.  resized: with other dynamic sizes.  switched: on branches that the workload misses.
    unreachable: branches on which the original itself fails.  random: the names of outputs.
    always_empty: the outputs' shapes are all that there is to get right.
    """

    engine: Engine
    evaluated: bool
    examples: list[Example]
    resized: list[Example]
    switched: list[Example]
    unreachable: list[Branch]
    random: list[str]
    always_empty: bool

    @cached_property
    def is_telling(self) -> bool:
        """Whether a wrong rewrite could differ on `examples`."""
        return self.always_empty or any(map(_has_values, self.examples))

    @cached_property
    def empty(self) -> list[str]:
        """The outputs that have no element in any example."""
        every = (*self.examples, *self.switched)
        return [
            name
            for name in self.examples[0].outputs
            if not any(unreferenced(each.outputs[name]).elements for each in every if name in each.outputs)
        ]

    def drop_if_unsteady(self, example: Example | None) -> bool:
        """Whether it was one of `resized` that the original now answers otherwise: stray bytes can repeat once."""
        others = [each for each in self.resized if each is not example]
        if example is None or self.evaluated or len(others) == len(self.resized):
            return False
        if is_unsteady := not _repeatable(self.engine, example.graph, [example], self.random):
            self.resized[:] = others
        return is_unsteady


@contextmanager
def running(engine: Engine, graph: ModelGraph, *, or_evaluator: bool) -> Iterator[tuple[Run, bool]]:
    """A way to run the model, and whether that is the evaluator."""
    try:
        session = open_session(engine, graph)
    except RuntimeFailure as failure:
        if not or_evaluator:
            raise
        yield partial(_evaluate, graph, str(failure)), True
        return
    with session:
        yield lambda feeds: session.run(feeds)[0], False


def reference_of(engine: Engine, model: Model, workload: Workload) -> Reference:
    graph, first = graph_of(model), workload.first
    with running(replace(engine, purpose="get the original's outputs"), graph, or_evaluator=True) as (run, evaluated):
        try:
            examples = [Example(graph, first.feeds, outputs := run(first.feeds))]
        except RuntimeFailure as failure:
            raise OxinbError(
                f"No fix can be verified without the original's outputs. {failure} {first.hint()}"
            ) from None
        random, resized = random_outputs(graph, outputs, run(first.feeds)), list[Example]()
        for fed in workload.sets[1:]:
            with suppress(RuntimeFailure):
                examples.append(Example(graph, fed.feeds, run(fed.feeds), step=fed.step))
        with suppress(WorkerLost), growing_at_most(_MOST_RESIZED_BYTES):  # on sizes that the model was not made for
            for feeds in takewhile(lambda _: len(resized) < _MOST_RESIZED, other_inputs.resized(graph, first)):
                with suppress(RuntimeFailure):
                    resized.append(Example(graph, feeds, run(feeds), _where(feeds)))
    filled: list[tuple[Feeds, Outputs]] | None = None
    if not any(map(_has_values, examples)):
        with (
            suppress(WorkerLost),
            growing_at_most(_MOST_RESIZED_BYTES),
            running(engine, graph, or_evaluator=True) as (run, _),
        ):
            filled = filling_inputs(run, graph, first, outputs)
    fuller = [Example(graph, fed, own, _where(fed, settings_of(graph))) for fed, own in filled or ()]
    if not evaluated:
        resized, fuller = (_well_defined(engine, graph, each, random) for each in (resized, fuller))
    if not any(map(_has_values, examples)):
        examples += fuller or [each for each in resized if _has_values(each)][:1]
    always_empty = filled == [] and not any(map(_has_values, examples))
    switched, unreachable = _switched(engine, graph, [each.spilled_feeds for each in examples])
    return Reference(engine, evaluated, examples, resized, switched, unreachable, random, always_empty)


def _where(feeds: Feeds, settings: Collection[str] = ()) -> str:
    said = (
        f"{name} = {feeds[name].tolist()}" if name in settings else f"{name} {list(shape)}"
        for name, shape in shapes_of(feeds).items()
    )
    return f" at {listing(said)}"


def _well_defined(engine: Engine, graph: ModelGraph, examples: list[Example], random: list[str]) -> list[Example]:
    return examples and _fitting_the_weights(engine, graph, _repeatable(engine, graph, examples, random))


def _repeatable(engine: Engine, graph: ModelGraph, examples: list[Example], random: list[str]) -> list[Example]:
    """At sizes that do not go together, some of the CPU's kernels read beyond their inputs and do not fail.

    A second session finds other bytes there.
    """
    kept = []
    with suppress(RuntimeFailure, WorkerLost), running(engine, graph, or_evaluator=False) as (run, _):
        for each in reversed(examples):
            before, again = each.outputs, run(each.feeds)
            errors = (difference(before[name], again[name]).error for name in again if name not in random)
            kept += [each] * (not any(error > _REPEATS for error in errors))
    return kept[::-1]


def _fitting_the_weights(engine: Engine, graph: ModelGraph, examples: list[Example]) -> list[Example]:
    """The runtime's own operators may not check sizes against a weight that they have packed."""
    if not any(node.domain for node in graph.nodes):
        return examples
    unpacked = engine.with_options(config={**engine.provider.config, "session.disable_prepacking": "1"})
    kept = []
    with suppress(RuntimeFailure, WorkerLost), running(unpacked, graph, or_evaluator=False) as (run, _):
        for each in examples:
            with suppress(RuntimeFailure):
                run(each.feeds)
                kept.append(each)
        return kept
    return examples


def steerable(file: ModelGraph, holders: Collection[str] | None = None) -> tuple[ModelGraph, dict[str, NodeProto]]:
    """The model with a switch for each of `holders`, by default for each of its own If nodes; and those nodes."""
    graph = file
    with suppress(CannotFix):
        graph = inlined(file)
    ifs = open_ifs(graph)
    return switchable(graph, ifs if holders is None else holders) if ifs else graph, ifs


def _switched(engine: Engine, file: ModelGraph, sets: list[Spilled]) -> tuple[list[Example], list[Branch]]:
    """Turns round each If whose other branch no set takes, and goes on from the branches that this opens."""
    graph, ifs = steerable(file)
    examples, unreachable, seen = list[Example](), list[Branch](), set[Branch]()
    if not ifs:
        return examples, unreachable
    off = {switch_name(name): np.array(False) for name in ifs}
    frontier = [cast(Feeds, ChainMap(off, cast(Feeds, feeds))) for feeds in sets]  # each is read when it is run
    # Which way an If inside a loop went is not seen, so it is simply turned round too.
    looped = (name for name, node in ifs.items() if ":body" in graph.file_nodes[node.name].graph)
    wanted = {Branch(name, "other branch"): frontier[0] for name in looped}
    with suppress(RuntimeFailure), running(engine, graph, or_evaluator=True) as (run, _):
        while frontier:
            taken = branches_taken(graph, frontier)
            seen.update(*taken)
            for feeds, own in zip(frontier, taken, strict=True):
                wanted |= {each.other: feeds for each in own if each.holder in ifs and each.other not in seen}
            frontier = []
            for branch, before in wanted.items():
                seen.add(branch)
                feeds = {**before, switch_name(branch.holder): np.array(True)}
                try:
                    if len(examples) >= _MOST_SWITCHED:
                        raise RuntimeFailure("There are too many branches.")
                    switches = frozenset(name for name in ifs if feeds[switch_name(name)])
                    examples.append(
                        Example(graph, feeds, run(feeds), f" on the {branch_label(graph, branch)}", switches)
                    )
                    frontier.append(feeds)
                except RuntimeFailure:
                    unreachable.append(branch)
            wanted = {}
    return examples, unreachable


def _evaluate(graph: ModelGraph, cpu_failure: str, feeds: Feeds) -> Outputs:
    from onnx.reference import ReferenceEvaluator

    try:
        proto = graph.edit()
        onnx.load_external_data_for_model(proto, str(graph.weights_folder or ""))
        return dict(zip(graph.outputs, ReferenceEvaluator(proto).run(None, feeds), strict=True))
    except Exception as error:  # it is plain numpy, and raises whatever that does
        raise RuntimeFailure(f"{cpu_failure} ONNX's reference evaluator cannot run it either ({error}).") from error
