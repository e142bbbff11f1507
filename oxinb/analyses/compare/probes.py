"""Tests what the workload could hide: branches and sizes where a fault is foreseen, and outputs that never change."""

import time
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cache

from oxinb.analyses.compare.agreement import Agreement, Probe, is_flat
from oxinb.errors import OxinbError
from oxinb.execution import other_inputs
from oxinb.execution.coverage import branch_label, missed_branches, nodes_in, switches_off, with_branch_switches
from oxinb.execution.experiment import Experiment, ProviderRun
from oxinb.execution.judging.difference import difference, without_reference
from oxinb.execution.judging.judge import why_untested
from oxinb.execution.workload import TRIALS, Workload, all_finite
from oxinb.graph import flow, walk
from oxinb.graph.operators import MOVES
from oxinb.model.inputs.given import Feeds
from oxinb.model.model import Model, graph_of
from oxinb.placement.hazards import ON_LARGE_VALUES, Hazard, at_other_sizes, hazards_of
from oxinb.placement.result import Placement
from oxinb.rewrites.branches import Branch, open_ifs
from oxinb.rewrites.opsets.inlining import as_inlined
from oxinb.rewrites.patch import origin
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.memory import growing_at_most
from oxinb.runtime.providers import CPU
from oxinb.runtime.session import Outputs

_SECONDS = 15  # of looking for values that change an output
_SAME = 1e-6
_SEEN = ("then_branch", "else_branch")  # inside a loop, it is not known whether forcing reached the branch
# With these, a label, a mask or a count is read off values. They work out nothing that a constant result could hide.
_READING_OFF = (
    *MOVES,
    *("ArgMax", "ArgMin", "TopK", "NonMaxSuppression", "ArrayFeatureExtractor", "GatherND", "GatherElements"),
    *("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Not", "And", "Or", "Cast"),
    *("ReduceSum", "ReduceMax", "ReduceMin", "CumSum", "Shape", "Constant"),
)


class Probes:
    """Adds further inputs to an `agreement`, in sessions of its own. It runs nothing where there is no doubt.

    gaps: a sentence for each foreseen fault that could not be tested.  unreached: the other branches that never ran.
    """

    def __init__(self, experiment: Experiment, agreement: Agreement, placement: Placement | None) -> None:
        self._experiment, self._agreement, self._fed = experiment, agreement, experiment.workload.first
        self._original = graph_of(experiment.model)
        self._placed = graph_of(next(iter(experiment.others.values()), experiment.model))
        is_on_device = placement and any(run.engine.runs_on == placement._device for run in agreement.runs)
        self._hazards = hazards_of(placement) if placement and is_on_device else []
        self.gaps: list[str] = []
        self.unreached: list[str] = []

    def run(self, reached: list[Feeds], by_size: list[Hazard] | None = None) -> None:
        """`reached` are the inputs that have been fed. `by_size` replaces the hazards that call for other sizes."""
        if self._agreement.runs and not self._agreement.is_beyond_any_tolerance:
            self._branches(reached)
            self._sizes(at_other_sizes(self._placed, self._fed.shapes, self._hazards) if by_size is None else by_size)
            self._values()

    def _branches(self, reached: list[Feeds]) -> None:
        """Force each branch that no input took, if it holds a hazard or two files may differ in it."""
        ifs, is_two_files = open_ifs(as_inlined(self._placed)), self._placed is not self._original

        def hazards_in(branch: Branch) -> list[Hazard]:
            inside = set(map(origin, nodes_in(ifs[branch.holder], branch)))
            return [each for each in self._hazards if inside.intersection(each.nodes)]

        holders = {name for name in ifs if is_two_files or hazards_in(Branch(name, ""))}
        holders &= open_ifs(as_inlined(self._original)).keys() if holders else holders
        graph, failures = with_branch_switches(self._placed, holders)[0], dict[Branch, str]()
        with ExitStack() as stack:
            started = cache(lambda: stack.enter_context(self._sessions(holders)))

            def attempt(branch: Branch, feeds: Feeds) -> bool:
                if branch.holder not in holders or not (is_two_files or hazards_in(branch)):
                    return False
                try:
                    runs, where = started(), f" on the {branch_label(graph, branch)}, which no input took"
                    is_right = self._agreement.add(runs, feeds, outputs := runs[0].run(feeds), Probe(where))
                    if is_right and branch.attribute in _SEEN and not _tells(runs[0].outputs or {}, outputs):
                        failures[branch] = " When that branch is forced, its values are all alike or not finite."
                except OxinbError as error:
                    failures[branch] = f" Forcing that branch failed: {error}"
                return branch not in failures

            missed = missed_branches(graph, holders, reached, attempt)
        for branch in missed:
            if hazards := [each for each in hazards_in(branch) if each.warning.hazard not in ON_LARGE_VALUES]:
                where = f"No input reached the {branch_label(graph, branch)}, where {hazards[0].words}"
                self.gaps.append(where + failures.get(branch, ""))
            else:
                self.unreached.append(branch_label(graph, branch))

    def _sizes(self, hazards: list[Hazard]) -> None:
        """Try larger inputs, if a hazard depends on the size."""
        if not hazards:
            return
        try:
            with self._sessions() as (reference, *others):
                runs = [reference, *(each for each in others if not each.engine.provider.pin)]
                for feeds in other_inputs.larger(self._placed, self._fed):
                    if not isinstance(expected := reference.attempt(feeds), RuntimeFailure):
                        where = other_inputs.changed_sizes(self._fed.feeds, feeds)
                        if not self._agreement.add(runs, feeds, expected, Probe(where, is_resized=True)):
                            break
                    elif reference.session is None or reference.engine.runs_on != CPU:
                        raise expected  # only the CPU's refusal shows that the model does not take these sizes
        except OxinbError as error:
            self.gaps.append(f"At other sizes, {hazards[0].words} Testing them failed: {error}")

    def _values(self) -> None:
        """Look for inputs that change the outputs which have stayed the same."""
        if not (constant := self._agreement.constant):
            return
        data = other_inputs.data_inputs(self._original, self._fed)
        if not (doubtful := constant & flow.computed_from(as_inlined(self._original), data)):
            return
        changes = Counter[str]()
        with suppress(OxinbError), self._sessions() as runs:
            first, deadline = runs[0].outputs or {}, time.monotonic() + _SECONDS
            for factor, feeds in other_inputs.other_values(self._original, self._fed, data):
                if not (wanted := {name for name in doubtful if changes[name] < TRIALS}) or time.monotonic() > deadline:
                    break
                if isinstance(outputs := runs[0].attempt(feeds), RuntimeFailure):
                    continue
                finite = (name for name in wanted if all_finite(outputs[name]))
                if changed := {name for name in finite if difference(first[name], outputs[name]).error > _SAME}:
                    where = " on other made-up values" + ("" if factor == 1 else f", {factor:g} times the usual size")
                    self._agreement.add(runs, feeds, outputs, Probe(where, changed))
                    changes.update(changed)
        self._agreement.unchanging = {name for name in doubtful - changes.keys() if not self._is_read_off(name)}

    def _is_read_off(self, output: str) -> bool:
        """Whether all the work behind it is also behind outputs that did change, as a label's is behind its scores."""
        if not (varying := self._agreement.varying):
            return False
        nodes, warned = self._original.main_nodes, {node for each in self._hazards for node in each.nodes}
        tested = {node.name for node in walk.needed(nodes, varying)[0]}
        rest = (node for node in walk.needed(nodes, [output])[0] if node.name not in tested)
        return all(node.op_type in _READING_OFF and node.name not in warned for node in rest)

    @contextmanager
    def _sessions(self, holders: Collection[str] = ()) -> Iterator[list[ProviderRun]]:
        """The agreement's runs once more, with a switch for each of these If nodes. Raises if one cannot start."""
        self._experiment.report("Trying further inputs", 0)
        first = Workload([replace(self._fed, feeds=self._fed.feeds | switches_off(holders))])
        models = {
            graph: Model(self._experiment.model.name, with_branch_switches(graph, holders)[0] if holders else graph)
            for graph in {run.graph for run in self._agreement.runs}
        }
        with replace(self._experiment, workload=first, fallback=False, keeps_results=True) as experiment:
            runs = [experiment.start(run.engine, models[run.graph]) for run in self._agreement.runs]
            for refusal in (run.refusal for run in runs if run.refusal):
                raise refusal
            with growing_at_most(other_inputs.MOST_GROWTH):
                yield runs


def _tells(before: Outputs, outputs: Outputs) -> bool:
    """Whether forcing a branch has given some output values that a fault would spoil."""
    changed = (value for name, value in outputs.items() if difference(before[name], value).error)
    return any(not (is_flat(value) or why_untested(without_reference(value), {})) for value in changed)
