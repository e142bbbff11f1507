"""Runs a workload's steps. The reference chooses each step's inputs, and every provider carries its own state."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from oxinb.errors import OxinbError
from oxinb.execution.generation import steps_and_positions
from oxinb.execution.judging.noise import Noise, jittered_session
from oxinb.execution.workload import Workload
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import InputRow, Inputs, shapes_of
from oxinb.model.inputs.roles import says
from oxinb.model.inputs.state import State, state_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.host import local_host
from oxinb.runtime.session import Outputs, WorkerSession, carrier_of
from oxinb.runtime.staged_session import open_session
from oxinb.wording import quoted

_STRENGTHS = (0, 1, 1, 1, 1)  # of the jitter, in each of the runs that measure the noise
_FROM_ENCODER = "encoder.*(hidden|state|mask|out|key|value)"  # what a decoder attends to, which stays for all its steps


class Step(NamedTuple):
    """One call of the reference. `cached` counts the positions that were fed before it."""

    number: int
    feeds: Feeds
    outputs: Outputs
    cached: int


class StepFailure(OxinbError):
    """The reference cannot run a further step."""


def reference_steps(graph: ModelGraph, session: WorkerSession, workload: Workload) -> Iterator[Step]:
    """Run the workload's steps in the reference's session, and yield each. Raises StepFailure."""
    state, feeds = workload.state, workload.first.feeds
    cached = (carrier := carrier_of(state)).cached(feeds)
    if workload.asked:
        _check_room(graph, workload)
    for number in range(workload.steps):
        try:
            outputs = session.step(feeds)[0]
            if state.tokens and not np.size(outputs[state.logits]):
                raise RuntimeFailure("It gives no scores there.")
        except RuntimeFailure as failure:
            why = "Check carry=."
            if left_out := state_of(graph).carry.keys() - state.carry.keys():
                why = f"carry= leaves out {quoted(sorted(left_out), most=3)}."
            elif number > 1 and (state.tokens or state.masks):
                why = f"Its cache of {cached:,} positions may be past the model's limit."
            elif state.tokens or state.masks:
                why = f"Check carry=, and that the model has room for more than {cached:,} positions."
            raise StepFailure(f"The reference cannot run step {number}. {why} {failure}") from None
        yield Step(number, feeds, outputs, cached)
        cached += carrier.length(feeds)
        feeds = carrier.next_feeds(feeds, outputs, _next_data(workload, number + 1, feeds, outputs))


def has_room_for_a_step(graph: ModelGraph, workload: Workload) -> bool:
    """Whether the model has positions left for a step after the first call."""
    return not (found := steps_and_positions(graph, workload.state, workload.first.feeds)) or found[0] > 1


def _check_room(graph: ModelGraph, workload: Workload) -> None:
    """Raise StepFailure if the steps would go past the model's last position."""
    if (found := steps_and_positions(graph, workload.state, workload.first.feeds)) and workload.steps > found[0]:
        raise StepFailure(
            f"{workload.steps:,} steps would take the cache past the model's limit of {found[1]:,} positions. "
            f"After this prompt there is room for {found[0]:,}."
        )


def _next_data(workload: Workload, number: int, feeds: Feeds, outputs: Outputs) -> Feeds:
    """Choose a step's new data: a language model's best token, or else the next set's, as from a stream."""
    if (state := workload.state).tokens:
        return (carrier := carrier_of(state)).with_token(feeds, carrier.last_scores(outputs).argmax(-1))
    other, shapes = workload.sets[number % len(workload.sets)].feeds, shapes_of(feeds)
    made = shapes_of(outputs)
    has_cache = any(made.get(output) != shapes.get(name) for name, output in state.carry.items())
    return {
        n: other[n]
        for n, shape in shapes_of(other).items()
        if (len(shape) < 2 or shape[0] == shapes[n][0] or shape[1:] == shapes[n][1:])
        and n not in state.filled
        and not (has_cache and says(n, _FROM_ENCODER))
    }


def later_steps(graph: ModelGraph, workload: Workload) -> Iterator[Step]:
    """Run the workload's steps on the CPU, and yield those after the first."""
    with open_session(Engine.cpu(local_host()), graph) as session:
        yield from (step for step in reference_steps(graph, session, workload) if step.number)


def with_later_steps(graph: ModelGraph, workload: Workload) -> Workload:
    """Add to the workload a set of inputs for each later step, with the state that the CPU has there."""
    later: list[Inputs] = []
    if workload.steps > 1:
        first = workload.first
        try:
            for step in later_steps(graph, workload):
                shapes, how = shapes_of(step.feeds), f"as in step {step.number}"
                rows = (
                    row
                    if step.feeds[row.name] is first.feeds[row.name]
                    else InputRow(row.name, row.type, str(list(shapes.get(row.name, ()))), row.shape_from, how)
                    for row in first.rows
                )
                fed = Inputs(step.feeds, tuple(rows), replace(first.sizes, shapes=shapes), step.number)
                later.append(fed.spilled())
        except OxinbError:
            if workload.asked:
                raise
    return replace(workload, sets=[*workload.sets, *later])


class AccumulatedNoise:
    """Measures the noise of each step, by jittered runs that carry their own state, since rounding adds up."""

    def __init__(self, graph: ModelGraph, state: State) -> None:
        self._graph, self._state = graph, state
        self._waiting: list[Feeds] = []
        self._carried: list[Feeds] = [{} for _ in _STRENGTHS]
        self._started, self._runs = False, list[list[Any]]()

    def noise(self, step: Step) -> Noise:
        """Return a step's noise, which runs nothing until it is used.

        Call it for each step in turn, and use only the latest noise.
        """
        own = {name: value for name, value in step.feeds.items() if not (self._started and name in self._state.carry)}
        self._waiting.append(own)
        self._started = True
        return _StepNoise(self, self._graph, step)

    def catch_up(self) -> list[list[Any]]:
        """Run the jittered model up to the latest step.

        Returns each run's outputs there, the first and last unjittered.
        """
        if self._waiting:
            waiting, self._waiting, self._runs = self._waiting, [], []
            with suppress(OxinbError), jittered_session(self._graph) as run:
                for shared in waiting:
                    feeds = [shared | own for own in self._carried]
                    runs = list(map(run, feeds, _STRENGTHS))
                    outputs = (dict(zip(self._graph.outputs, values, strict=True)) for values in runs)
                    self._carried = list(map(carrier_of(self._state).carried, feeds, outputs))
                self._runs = [*runs, runs[0]]
        if not self._runs:
            raise OxinbError("The noise cannot be measured.")
        return self._runs


class _StepNoise(Noise):
    """The noise of one step, with the rounding of the steps before it."""

    def __init__(self, accumulated: AccumulatedNoise, graph: ModelGraph, step: Step) -> None:
        super().__init__(graph, step.feeds)
        self._accumulated = accumulated

    def _jittered_runs(self) -> Generator[list[Any], None, None]:
        steady, *others, again = self._accumulated.catch_up()
        yield from (steady, again, *others)
