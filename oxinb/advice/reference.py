"""The original model's outputs on many inputs, for candidates to be checked against."""

import time
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice, product

import onnx

from oxinb.advice.data_sizes import setting_inputs
from oxinb.advice.empty_outputs import filling_inputs
from oxinb.errors import OxinbError
from oxinb.execution import other_inputs
from oxinb.execution.coverage import branch_label, missed_branches, with_branch_switches
from oxinb.execution.example import Example
from oxinb.execution.judging.difference import without_reference
from oxinb.execution.judging.judge import random_outputs, why_untested
from oxinb.execution.workload import Workload
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import shapes_of
from oxinb.rewrites.branches import Branch, switch_name
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, WorkerLost
from oxinb.runtime.memory import growing_at_most
from oxinb.runtime.session import Outputs, WorkerSession
from oxinb.runtime.staged_session import open_session
from oxinb.wording import listing

Run = Callable[[Feeds], Outputs]
_FEWEST_RESIZED, _MOST_RESIZED, _RESIZING_SECONDS = 3, 16, 4
_MOST_SWITCHED = 24
_LONGEST_MS = 1500  # that a call on longer inputs is expected to take


class Reference:
    """The original's outputs on `engine`, or from ONNX's reference evaluator where that cannot load it.

    examples: those of the workload. The ones at other sizes and on other branches are made when first needed.
    random_outputs: the names of the outputs that differ from run to run.
    always_empty: no input gives the outputs an element, so their shapes are all that there is to get right.
    """

    def __init__(
        self, engine: Engine, graph: ModelGraph, workload: Workload, timer: Callable[[WorkerSession], object]
    ) -> None:
        """Run the workload. `timer` is given the session after its first calls, so that no other need be opened."""
        self.engine, self.graph, self._fed = engine, graph, workload.first
        self.has_size_hazard = False  # then sizes of every stride are tried
        self._longer: dict[Hashable, list[Example]] = {}
        first = workload.first
        with open_runner(replace(engine, purpose="get the original's outputs"), graph, or_evaluator=True) as (
            run,
            session,
        ):
            self.uses_evaluator = session is None
            try:
                self.examples = [Example(graph, first.feeds, outputs := run(first.feeds))]
            except RuntimeFailure as failure:
                hint = first.hint() if failure.may_come_of_inputs and session else ""
                raise OxinbError(f"No fix can be verified without the original's outputs. {failure} {hint}") from None
            start = time.monotonic()
            self.random_outputs = random_outputs(graph, outputs, run(first.feeds))
            self._ms = (time.monotonic() - start) * 1e3
            if session:
                timer(session)
            for fed in workload.sets[1:]:
                with suppress(RuntimeFailure):
                    self.examples.append(Example(graph, fed.feeds, run(fed.feeds), step=fed.step))
        self.always_empty = not any(map(_has_values, self.examples)) and self._add_filled_examples(outputs)

    @cached_property
    def can_detect_errors(self) -> bool:
        """Whether a wrong rewrite could differ on `examples`."""
        return self.always_empty or any(map(_has_values, self.examples))

    @cached_property
    def resized(self) -> list[Example]:
        """Examples at larger sizes, the nearest first."""
        sizes = other_inputs.larger(self.graph, self._fed, every_stride=self.has_size_hazard)
        return self._run_sizes(sizes, _MOST_RESIZED if self.has_size_hazard else _FEWEST_RESIZED)

    @cached_property
    def smallest(self) -> list[Example]:
        """An example with every dynamic size at 1. No provider need run that, but a rewrite must not change it."""
        return self._run_sizes(other_inputs.smallest(self.graph, self._fed), 1)

    def longer(self, graph: ModelGraph) -> list[Example]:
        """Return an example that is several times as long where `graph` is dynamic, if any is quick to run."""
        if (free := frozenset(other_inputs.free_dimensions(graph, self._fed))) not in self._longer:
            sizes = other_inputs.longer(graph, self._fed, _LONGEST_MS / max(self._ms, 1e-3))
            self._longer[free] = self._run_sizes(sizes, 1, most=1) if free else []
        return self._longer[free]

    @cached_property
    def forced_branches(self) -> tuple[list[Example], list[Branch]]:
        """Examples that force the branches which the workload misses; and the branches that the original fails on."""
        graph, ifs = with_branch_switches(self.graph)
        examples, missed = list[Example](), list[Branch]()
        if not ifs:
            return examples, missed
        resized = self.resized
        with suppress(RuntimeFailure), open_runner(self.engine, graph, or_evaluator=True) as (run, _):

            def attempt(branch: Branch, feeds: Feeds) -> bool:
                switches = frozenset(name for name in ifs if feeds[switch_name(name)])
                with suppress(RuntimeFailure):
                    if len(examples) < _MOST_SWITCHED:
                        where = f" on the {branch_label(graph, branch)}"
                        examples.append(Example(graph, feeds, run(feeds), where, switches))
                        return True
                return False

            missed = missed_branches(graph, ifs, [example.spilled_feeds for example in self.examples], attempt)
            sizes = resized[: None if self.has_size_hazard else _FEWEST_RESIZED]
            for forced, other in islice(product(list(examples), sizes), _MOST_SWITCHED):
                feeds = forced.feeds | other.feeds
                with suppress(RuntimeFailure):
                    examples.append(Example(graph, feeds, run(feeds), forced.where + other.where, forced.switches))
        return examples, missed

    @cached_property
    def empty_outputs(self) -> list[str]:
        """The outputs that have no element in any example."""
        names = list(self.examples[0].outputs)
        for example in self.examples:
            outputs = example.outputs
            names = [name for name in names if not without_reference(outputs[name]).elements]
        on_branches = [example.outputs for example in self.forced_branches[0]] if names else []
        return [name for name in names if not any(without_reference(outputs[name]).elements for outputs in on_branches)]

    def drop_if_ill_defined(self, example: Example | None) -> bool:
        """Forget an example of another size if the original does not repeat its answer. True if it is dropped."""
        for examples in (*(vars(self).get(name, []) for name in ("resized", "smallest")), *self._longer.values()):
            if example and example in examples and not self._is_well_defined(example):
                examples.remove(example)
                return True
        return False

    def _is_well_defined(self, example: Example) -> bool:
        """True if a second session of the original gives the example's outputs again."""
        outputs = {name: value for name, value in example.outputs.items() if name not in self.random_outputs}
        return self.uses_evaluator or other_inputs.is_well_defined(self.engine, self.graph, example.feeds, outputs)

    def _run_sizes(self, sizes: Iterator[Feeds], fewest: int, most: int = _MOST_RESIZED) -> list[Example]:
        """Make examples of the sizes that the original takes. Beyond the `fewest`, only while there is time."""
        examples: list[Example] = []
        if (feeds := next(sizes, None)) is None:
            return examples
        with suppress(RuntimeFailure, WorkerLost), open_runner(self.engine, self.graph, or_evaluator=True) as (run, _):
            deadline = time.monotonic() + _RESIZING_SECONDS
            while feeds is not None and len(examples) < (most if time.monotonic() < deadline else fewest):
                with suppress(RuntimeFailure), growing_at_most(other_inputs.MOST_GROWTH):
                    examples.append(Example(self.graph, feeds, run(feeds), _describe_inputs(feeds)))
                feeds = next(sizes, None)
        return examples

    def _add_filled_examples(self, outputs: Outputs) -> bool:
        """Add examples whose outputs have values. True if a search has shown that there are none."""
        filled: list[tuple[Feeds, Outputs]] | None = None
        with (
            suppress(WorkerLost),
            growing_at_most(other_inputs.MOST_GROWTH),
            open_runner(self.engine, self.graph, or_evaluator=True) as (run, _),
        ):
            filled = filling_inputs(run, self.graph, self._fed, outputs)
        fuller = (
            Example(self.graph, feeds, given, _describe_inputs(feeds, setting_inputs(self.graph)))
            for feeds, given in filled or ()
        )
        if not (found := list(filter(self._is_well_defined, fuller))):
            others = (example for example in (*self.resized, *self.smallest) if _has_values(example))
            found = list(islice(filter(self._is_well_defined, others), 1))
        self.examples += found
        return filled == [] and not any(map(_has_values, found))


@contextmanager
def open_runner(engine: Engine, graph: ModelGraph, *, or_evaluator: bool) -> Iterator[tuple[Run, WorkerSession | None]]:
    """Yield a function that runs the model, and its session.

    or_evaluator: if the engine cannot load it, use ONNX's reference evaluator. There is then no session.
    """
    try:
        session = open_session(engine, graph)
    except RuntimeFailure as failure:
        if not or_evaluator:
            raise
        yield partial(_evaluate, graph, str(failure)), None
        return
    with session:
        yield lambda feeds: session.run(feeds)[0], session


def _has_values(example: Example) -> bool:
    """True if any output has finite elements to compare."""
    feeds = example.feeds
    return not all(why_untested(without_reference(value), feeds) for value in example.outputs.values())


def _describe_inputs(feeds: Feeds, settings: Collection[str] = ()) -> str:
    """Give the inputs' shapes, and the values of the `settings`, as the end of a sentence."""
    parts = (
        f"{name} = {feeds[name].tolist()}" if name in settings else f"{name} {list(shape)}"
        for name, shape in shapes_of(feeds).items()
    )
    return f" at {listing(parts)}"


def _evaluate(graph: ModelGraph, cpu_failure: str, feeds: Feeds) -> Outputs:
    """Run the model with ONNX's reference evaluator. If that fails too, the error starts with `cpu_failure`."""
    from onnx.reference import ReferenceEvaluator

    try:
        proto = graph.edit()
        onnx.load_external_data_for_model(proto, str(graph.weights_folder or ""))
        return dict(zip(graph.outputs, ReferenceEvaluator(proto).run(None, feeds), strict=True))
    except Exception as error:  # it is plain numpy, and raises whatever that does
        raise RuntimeFailure(f"{cpu_failure} ONNX's reference evaluator cannot run it either ({error}).") from error
