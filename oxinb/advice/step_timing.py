"""Times a model with state by its steps, since its first call is not what an application waits for."""

import time
from collections.abc import Callable

import numpy as np

from oxinb.execution.benchmark import LatencyRow
from oxinb.execution.statistics import median_interval
from oxinb.execution.workload import Workload
from oxinb.graph.values import Array
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.state import State
from oxinb.runtime.session import WorkerSession

_FEWEST_ROUNDS = 3


def has_steps(workload: Workload) -> bool:
    """True if the workload has later calls, which are fed state from the one before."""
    return any(fed.step for fed in workload.sets)


def time_steps(session: WorkerSession, workload: Workload, seconds: float) -> LatencyRow:
    """Time the workload's steps. The row's median is that of the later steps, and `first_ms` the first call."""
    state, first, later = workload.state, workload.first, [fed for fed in workload.sets if fed.step]
    if state.tokens:
        return time_tokens(session, state, first.feeds, 1 + len(later), seconds)
    new_inputs = ({name: value for name, value in fed.feeds.items() if name not in state.carry} for fed in later)
    script = [(first.feeds, {}), *((feeds, dict(state.carry)) for feeds in new_inputs)]
    return _time_rounds(session, lambda: session.time_steps(script, list(state.carry.values()))[0], seconds)


def time_tokens(session: WorkerSession, state: State, feeds: Feeds, steps: int, seconds: float) -> LatencyRow:
    """Time the tokens of a language model. The row's `first_ms` is the call that reads the prompt."""
    return _time_rounds(session, lambda: session.generate(state, feeds, steps).ms, seconds)


def _time_rounds(session: WorkerSession, one_round: Callable[[], Array], seconds: float) -> LatencyRow:
    """Repeat a round of steps for `seconds`. With enough rounds the interval is over rounds, whose steps are alike."""
    rounds, deadline = list[Array](), time.monotonic() + seconds
    while not rounds or time.monotonic() < deadline:
        rounds.append(one_round())
    ms, row = np.array(rounds), LatencyRow("", session.engine.runs_on, session.create_ms)
    steps = np.median(ms[:, 1:], axis=1) if len(ms) >= _FEWEST_ROUNDS else ms[:, 1:].ravel()
    row.median_ms, row.low_ms, row.high_ms = median_interval(steps)
    row.first_ms, row.calls = float(np.median(ms[:, 0])), ms[:, 1:].size
    return row
