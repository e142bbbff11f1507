"""What the original model answers, for candidates to be checked against."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

import numpy as np
import onnx
from onnx import NodeProto

from oxinb.advice.data_sizes import data_sized
from oxinb.errors import OxinbError
from oxinb.execution.coverage import branch_label, branches_taken
from oxinb.execution.judging.difference import difference, unreferenced
from oxinb.execution.judging.judge import random_outputs, why_untested
from oxinb.execution.judging.noise import Noise
from oxinb.execution.workload import Workload
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import UNKNOWN
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import InputRequest, Inputs, shapes_of
from oxinb.model.inputs.sizes import dimension_labels
from oxinb.model.inputs.state import state_of
from oxinb.model.model import Model, graph_of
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


@dataclass(frozen=True)
class Example:
    """`where` ends a sentence about it. `switches` are the If nodes that it turns round."""

    noise: Noise
    outputs: Outputs
    where: str = ""
    switches: frozenset[str] = frozenset()
    step: int = 0

    @property
    def feeds(self) -> Feeds:
        return self.noise.feeds

    @property
    def has_values(self) -> bool:
        return not all(why_untested(unreferenced(value), self.feeds) for value in self.outputs.values())


@dataclass(frozen=True)
class Reference:
    """The original on `engine`, or on ONNX's reference evaluator where that cannot load it.

    examples: on the workload.  resized: with other dynamic sizes.  switched: on branches that the workload misses.
    unreachable: branches on which the original itself fails.  random: the names of outputs.
    is_telling: whether a wrong rewrite could differ on `examples`.
    """

    engine: Engine
    evaluated: bool
    examples: list[Example]
    resized: list[Example]
    switched: list[Example]
    unreachable: list[Branch]
    random: list[str]
    is_telling: bool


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
    with running(engine, graph, or_evaluator=True) as (run, evaluated):
        try:
            examples = [Example(Noise(graph, first.feeds), outputs := run(first.feeds))]
        except RuntimeFailure as failure:
            raise OxinbError(
                f"No fix can be verified without the original's outputs. {failure} {first.hint()}"
            ) from None
        random, resized = random_outputs(graph, outputs, run(first.feeds)), list[Example]()
        for fed in workload.sets[1:]:
            with suppress(RuntimeFailure):
                examples.append(Example(Noise(graph, fed.feeds), run(fed.feeds), step=fed.step))
        with suppress(WorkerLost), growing_at_most(_MOST_RESIZED_BYTES):  # on sizes that the model was not made for
            for feeds in takewhile(lambda _: len(resized) < _MOST_RESIZED, _resized(graph, first)):
                where = f" at {listing(f'{name} {list(shape)}' for name, shape in shapes_of(feeds).items())}"
                with suppress(RuntimeFailure):
                    resized.append(Example(Noise(graph, feeds), run(feeds), where))
    if resized and not evaluated:
        resized = _repeatable(engine, graph, resized, random)
    if not any(each.has_values for each in examples):
        examples += [each for each in resized if each.has_values][:1]
    is_telling = any(each.has_values for each in examples) or _is_always_empty(graph, outputs)
    switched, unreachable = _switched(engine, graph, [each.feeds for each in examples])
    return Reference(engine, evaluated, examples, resized, switched, unreachable, random, is_telling)


def _is_always_empty(graph: ModelGraph, outputs: Outputs) -> bool:
    """Then the outputs' shapes are all that there is to get right."""
    inferred, varying = graph.without_stale_shapes().declared, data_sized(graph)
    return all(
        0 in (inferred.get(name, UNKNOWN).dims or ())
        or (graph.is_static and name not in varying and not unreferenced(value).elements)
        for name, value in outputs.items()
    )


def _repeatable(engine: Engine, graph: ModelGraph, examples: list[Example], random: list[str]) -> list[Example]:
    """At sizes that do not go together, some of the CPU's kernels read beyond their inputs and do not fail.

    A second session finds other bytes there.
    """
    kept = []
    with suppress(RuntimeFailure, WorkerLost), running(engine, graph, or_evaluator=False) as (run, _):
        for each in reversed(examples):
            again = run(each.feeds)
            errors = (difference(each.outputs[name], again[name]).error for name in again if name not in random)
            kept += [each] * (not any(error > _REPEATS for error in errors))
    return kept[::-1]


def _resized(graph: ModelGraph, fed: Inputs) -> Iterator[Feeds]:
    """Every dynamic size doubled, and 1; then each larger by itself. A rewrite that assumed the fed sizes fails."""
    following = state_of(graph).filled  # a mask that does not fit its cache can crash the CPU
    free = {name: shape for name, shape in fed.shapes.items() if name not in following}
    labels = {at: label for at, label in dimension_labels(graph.inputs).items() if at[0] in free}
    every = set(labels.values())
    alone = (({label}, 1, 1) for label in dict.fromkeys(labels.values()))
    doubled = (({label}, 2, 0) for label in dict.fromkeys(labels.values()))
    for changed, factor, more in ((every, 2, 0), (every, 0, 1), *alone, *doubled):
        shapes = {
            name: tuple(
                size * factor + more if labels.get((name, axis)) in changed else size for axis, size in enumerate(shape)
            )
            for name, shape in free.items()
        }
        same = {name: value for name, value in fed.feeds.items() if shapes.get(name) == fed.shapes.get(name)}
        with suppress(OxinbError):
            if shapes != free:
                yield InputRequest(graph, same, shapes).make(0).feeds


def steerable(file: ModelGraph, holders: Collection[str] | None = None) -> tuple[ModelGraph, dict[str, NodeProto]]:
    """The model with a switch for each of `holders`, by default for each of its own If nodes; and those nodes."""
    graph = file
    with suppress(CannotFix):
        graph = inlined(file)
    ifs = open_ifs(graph)
    return switchable(graph, ifs if holders is None else holders) if ifs else graph, ifs


def _switched(engine: Engine, file: ModelGraph, sets: list[Feeds]) -> tuple[list[Example], list[Branch]]:
    """Turns round each If whose other branch no set takes, and goes on from the branches that this opens."""
    graph, ifs = steerable(file)
    examples, unreachable, seen = list[Example](), list[Branch](), set[Branch]()
    if not ifs:
        return examples, unreachable
    off = {switch_name(name): np.array(False) for name in ifs}
    frontier = [feeds | off for feeds in sets]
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
                feeds = before | {switch_name(branch.holder): np.array(True)}
                try:
                    if len(examples) >= _MOST_SWITCHED:
                        raise RuntimeFailure("There are too many branches.")
                    switches = frozenset(name for name in ifs if feeds[switch_name(name)])
                    examples.append(
                        Example(Noise(graph, feeds), run(feeds), f" on the {branch_label(graph, branch)}", switches)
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
