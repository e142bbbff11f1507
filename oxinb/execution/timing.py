"""Times sessions against each other: short blocks, in a shuffled order each round."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from oxinb.activity import Report
from oxinb.execution.statistics import FEWEST_ROUNDS_FOR_A_WINNER
from oxinb.graph.values import Array
from oxinb.runtime.engine import Engine
from oxinb.runtime.providers import CPU
from oxinb.runtime.session import WorkerSession

_STOP_SPINNING = "session.force_spinning_stop"
_ENOUGH_SECONDS_TO_WAIT = 1
_SHORT_BLOCKS, _LONG_BLOCKS = 200, 40  # per budget; short blocks in one round meet more nearly the same noise
_LONGEST_BLOCK_SECONDS = 0.25
_FEWEST_ROUNDS = 3
_OVERTIME = 3  # times the budget, to reach enough rounds for a winner
_WARM_UP_SHARE = 0.3
_STILL_FALLING = 0.9  # a block below this share of a recent one's time is still warming up
_SLOW_CALL_MS = 50  # beside such a call a cold start does not count


def without_spinning(engine: Engine) -> Engine:
    """Return the engine with threads that stop spinning when a call returns.

    Otherwise they go on for some 40 ms, into another session's turn.
    """
    stopped = engine.with_options(config={_STOP_SPINNING: "1", **engine.provider.config})
    return replace(stopped, stages={name: without_spinning(stage) for name, stage in engine.stages.items()})


def prepared_for_timing(engines: Sequence[Engine], seconds: float) -> list[Engine]:
    """Prepare engines to be timed in turn, by stopping their threads' spinning where that is fair or needed.

    Waiting out the spinning keeps a session as a user's would be, but leaves few rounds. Stopping it adds a few percent
    to a short call, which is fair between two CPU providers, and needed when time is short.
    """
    on_cpu = sum(engine.runs_on == CPU for engine in engines)
    hurried = len(engines) > 1 and seconds < _ENOUGH_SECONDS_TO_WAIT
    return [without_spinning(engine) if on_cpu > 1 or hurried else engine for engine in engines]


@dataclass
class TimedSession:
    """A session to time, and the way to call it. It must have been run once, which gives it its feeds."""

    label: str
    session: WorkerSession
    on_device: bool = False
    settled: bool = False
    warm_ms: float = np.inf

    def time(self, seconds: float, pace: float) -> Array:
        """Call it for about `seconds`, and return each call's milliseconds."""
        return self.session.time(seconds, pace=pace, lead_in=self.warm_ms < _SLOW_CALL_MS, on_device=self.on_device)


def time_in_rounds(
    sessions: Sequence[TimedSession], seconds: float, seed: int, report: Report, pace: float = 0
) -> pd.DataFrame:
    """Time the sessions in rounds, for `seconds` a provider.

    Returns a row for each call, in running order: provider, on_device, round, ms.
    """
    start, budget = time.monotonic(), seconds * len({timed.label for timed in sessions})
    spinning = [timed for timed in sessions if timed.session.engine.provider.config.get(_STOP_SPINNING) != "1"]
    block = min(seconds / (_LONG_BLOCKS if spinning else _SHORT_BLOCKS), _LONGEST_BLOCK_SECONDS)
    for timed in sessions:
        report(f"Warming up {timed.label}", 0)
        _warm_up(timed, min(seconds / _LONG_BLOCKS, _LONGEST_BLOCK_SECONDS), budget * _WARM_UP_SHARE / len(sessions))
    # Each gets as long as the slowest, or a GPU would idle through most of the run and lower its clocks.
    block = min(max(block, *(timed.warm_ms / 1e3 for timed in sessions)), _LONGEST_BLOCK_SECONDS, seconds / 10)
    random, previous = np.random.default_rng(seed), sessions[-1]
    blocks, number = [], 0
    while _needs_another_round(number, time.monotonic() - start, budget):
        for timed in (sessions[index] for index in random.permutation(len(sessions))):
            if previous in spinning and previous.session is not timed.session:
                previous.session.engine.host.call("rest")
            previous = timed
            calls = {"provider": timed.label, "on_device": timed.on_device, "round": number}
            blocks.append(calls | {"ms": timed.time(block, pace)})
            report("Timing", (time.monotonic() - start) / max(budget, 1e-9))
        number += 1
    return pd.concat(map(pd.DataFrame, blocks), ignore_index=True)


def _needs_another_round(done: int, elapsed: float, budget: float) -> bool:
    allowed = budget * _OVERTIME if done < FEWEST_ROUNDS_FOR_A_WINNER else budget
    return done < _FEWEST_ROUNDS or elapsed < allowed


def _warm_up(timed: TimedSession, block: float, seconds: float) -> None:
    """Call a session until three blocks in a row show no gain, or the time is up."""
    deadline = time.monotonic() + seconds
    medians: list[float] = []
    while not timed.settled and (len(medians) < 2 or time.monotonic() < deadline):
        medians.append(float(np.median(timed.time(block, 0))))
        enough = len(medians) >= (3 if time.monotonic() < deadline else 2)
        timed.settled = enough and medians[-1] >= _STILL_FALLING * max(medians[-3:])
    timed.warm_ms = medians[-1]
