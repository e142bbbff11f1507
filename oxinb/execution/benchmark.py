"""Several providers on one model and one input: their sessions, first runs and latencies."""

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from oxinb.activity import Report, progress
from oxinb.errors import OxinbError
from oxinb.execution import statistics
from oxinb.execution.runner import Runner
from oxinb.execution.timing import TimedSession, taking_turns, time_in_rounds
from oxinb.model.inputs.request import Inputs
from oxinb.model.model import Model
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.providers import CPU, DIRECTML
from oxinb.runtime.session import Outputs, WorkerSession

_TIMES = ("create_ms", "first_ms", "median_ms", "low_ms", "high_ms", "p90_ms", "p99_ms", "on_device_ms", "transfer_ms")
_FIGURES = (*_TIMES, "speedup", "speedup_low", "speedup_high", "drift", "spread")


@dataclass
class ProviderRun:
    """A provider after its first run. It has no session where it failed and had nothing to fall back to."""

    engine: Engine
    session: WorkerSession | None = None
    outputs: Outputs | None = None
    first_ms: float = math.nan
    failure: str = ""

    @property
    def label(self) -> str:
        return self.engine.provider.label


@dataclass(frozen=True)
class Benchmark:
    """`samples` are the plain calls, copies included."""

    engines: list[Engine]
    latency: pd.DataFrame
    samples: pd.DataFrame

    @property
    def winner(self) -> str | None:
        return winner(self.latency, self.samples)


def winner(latency: pd.DataFrame, samples: pd.DataFrame) -> str | None:
    if latency["fell_back"].any() or latency["ran_on"].isna().any():
        return None
    return statistics.clear_winner(statistics.round_medians(samples))


def check_amounts(**amounts: Any) -> None:
    for name, amount in amounts.items():
        if not (isinstance(amount, int | float) and 0 <= amount < math.inf):
            raise OxinbError(f"{name} is a number, 0 or more; not {amount!r}.")


def contest(
    engines: Sequence[Engine], model: Model, fed: Inputs, *, seconds: float, fallback: bool = True, seed: int = 0
) -> Benchmark:
    """Time fresh sessions against each other."""
    with progress() as report, entered(taking_turns(engines, seconds), model, fed, fallback, report) as runs:
        return timed(runs, seconds, seed, report)


@contextlib.contextmanager
def entered(
    engines: Sequence[Engine], model: Model, fed: Inputs, fallback: bool, report: Report
) -> Iterator[list[ProviderRun]]:
    """Create each session and run it once. Raises if none can run."""
    with engines[0].host.reserved(), contextlib.ExitStack() as sessions:
        runs = []
        for engine in engines:
            report(f"Creating a session on {engine.provider.label}", 0)
            runs.append(enter(engine, model, fed, fallback, sessions))
        if not any(each.session for each in runs):
            raise OxinbError(" ".join([*dict.fromkeys(each.failure for each in runs), fed.hint()]).strip())
        yield runs


def enter(engine: Engine, model: Model, fed: Inputs, fallback: bool, sessions: contextlib.ExitStack) -> ProviderRun:
    try:
        runner = sessions.enter_context(Runner(engine, model, fed.shapes, fallback=fallback))
        outputs, first_ms = runner.run(fed.feeds)
    except RuntimeFailure as failure:
        if not fallback and engine.runs_on != CPU:
            raise
        return ProviderRun(engine, failure=str(failure))
    return ProviderRun(runner.engine, runner.session, outputs, first_ms)


def timed(
    runs: list[ProviderRun], seconds: float, seed: int, report: Report, *, pace: float = 0, on_device: bool = False
) -> Benchmark:
    """`on_device`: also time DirectML with its inputs and outputs left in GPU memory, where they can be."""
    plain = {each.label: TimedSession(each.label, each.session) for each in runs if each.session}
    bound = []
    for each in plain.values():
        if on_device and each.session.engine.runs_on == DIRECTML:
            with contextlib.suppress(RuntimeFailure):
                each.session.bind()
                bound.append(TimedSession(each.label, each.session, on_device=True))
    calls = time_in_rounds([*plain.values(), *bound], seconds, seed, report, pace)
    samples = calls[~calls["on_device"]].drop(columns="on_device").reset_index(drop=True)
    rounds, bound_rounds = statistics.round_medians(samples), statistics.round_medians(calls[calls["on_device"]])
    rows = []
    for run in runs:
        engine, label = run.engine, run.label
        times = samples["ms"][samples["provider"] == label].to_numpy()
        figures = dict.fromkeys(_FIGURES, math.nan)
        if run.session:
            figures |= {"create_ms": run.session.create_ms, "first_ms": run.first_ms}
            figures |= _steady_state(rounds, label, times, "" if engine.fell_back else runs[0].label)
        if label in bound_rounds:
            figures["on_device_ms"] = bound_rounds[label].median()
            figures["transfer_ms"] = (rounds[label] - bound_rounds[label]).median()
        rows.append(
            {
                "provider": label,
                "ran_on": engine.runs_on if run.session else None,
                **figures,
                "calls": len(times),
                "settled": label in plain and plain[label].settled,
                "asked_for": engine.provider._kind,
                "adapter": engine.adapter.name if engine.adapter else "",
                "routing": run.session.routing if run.session else "",
                "fell_back": bool(engine.fell_back),
                "cause": run.failure or engine.fell_back or "",
            }
        )
    return Benchmark([each.engine for each in runs], pd.DataFrame(rows), samples)


def _steady_state(rounds: pd.DataFrame, label: str, times: Any, reference: str) -> dict[str, float]:
    own = rounds[label].to_numpy()
    interval = statistics.median_interval(own)
    tails = np.maximum(np.quantile(times, [0.9, 0.99]), interval[0])
    return {
        **dict(zip(("median_ms", "low_ms", "high_ms", "p90_ms", "p99_ms"), (*interval, *tails), strict=True)),
        **dict(
            zip(("speedup", "speedup_low", "speedup_high"), statistics.speedup(rounds, reference, label), strict=True)
        ),
        "drift": statistics.drift(own),
        "spread": statistics.spread(own),
    }
