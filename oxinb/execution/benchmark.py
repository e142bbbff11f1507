"""Times providers that have been started against each other, and builds the table of latencies."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from oxinb.activity import Report, silent
from oxinb.execution import statistics
from oxinb.execution.experiment import ProviderRun
from oxinb.execution.timing import TimedSession, time_in_rounds
from oxinb.graph.values import Array
from oxinb.results.provenance import Runtime
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.usage import usage_of


@dataclass
class LatencyRow:
    """A row of `Comparison.latency`. `ran_on` is None where the provider could not run at all.

    `rewritten`: the CPU cannot run the file, and a copy in plain operators stood in for it. That has no times.
    The columns in megabytes are those of `Usage`.
    """

    provider: str
    ran_on: str | None = None
    create_ms: float = math.nan
    first_ms: float = math.nan
    median_ms: float = math.nan
    low_ms: float = math.nan
    high_ms: float = math.nan
    p90_ms: float = math.nan
    p99_ms: float = math.nan
    on_device_ms: float = math.nan
    transfer_ms: float = math.nan
    speedup: float = math.nan
    speedup_low: float = math.nan
    speedup_high: float = math.nan
    drift: float = math.nan
    spread: float = math.nan
    calls: int = 0
    settled: bool = False
    asked_for: str = ""
    adapter: str = ""
    routing: str = ""
    fell_back: bool = False
    cause: str = ""
    runtime: str = ""
    rewritten: bool = False
    gpu_mb: float = math.nan
    host_mb: float = math.nan
    gpu_budget_mb: float = math.nan
    gpu_leak_mb: float = math.nan
    host_leak_mb: float = math.nan
    gpu_growth_mb: float = math.nan
    host_growth_mb: float = math.nan

    @property
    def label(self) -> str:
        """The name to show. It is never that of a provider that did not do the work."""
        return f"{self.provider} (rewritten)" if self.rewritten else STAND_IN if self.fell_back else self.provider


STAND_IN = "cpu (fallback)"
_REWRITTEN = "The CPU cannot run this file, so its values come from a rewritten copy, which is not timed."


@dataclass(frozen=True)
class Benchmark:
    """The latencies of several providers. `samples` has each ordinary call, with its copies in and out."""

    rows: list[LatencyRow]
    samples: pd.DataFrame

    @property
    def winner(self) -> str | None:
        """The provider that is clearly fastest. None if there is none, or one did not run as asked."""
        if any(row.fell_back or row.rewritten or not row.ran_on for row in self.rows):
            return None
        return statistics.clear_winner(statistics.round_medians(self.samples))


def time_runs(
    runs: Sequence[ProviderRun],
    seconds: float,
    seed: int = 0,
    report: Report = silent,
    *,
    pace: float = 0,
    on_device: bool = False,
) -> Benchmark:
    """Time each run for about `seconds`, with speed-ups over the first.

    on_device: also time a GPU with its inputs and outputs left in its memory.
    """
    plain = {run.label: TimedSession(run.label, run.session) for run in runs if run.session and not run.plain}

    def time_together(*sessions: TimedSession) -> pd.DataFrame:
        bound = []
        for timed in sessions:
            if on_device and timed.session.engine.execution.keeps_values_on_device:
                with suppress(RuntimeFailure):
                    timed.session.bind()
                    bound.append(TimedSession(timed.label, timed.session, on_device=True))
        return time_in_rounds([*sessions, *bound], seconds, seed, report, pace)

    timed_alone, rows = [], [LatencyRow(run.label) for run in runs]
    for run, row in zip(runs, rows, strict=True):
        if run.session and run.kept and not run.plain:
            run.session.run(run.kept[0][0])
            timed_alone.append(time_together(plain[run.label]))
            note_memory([row], [run])
            run.session.unload()
    calls = _with_common_rounds(timed_alone) if timed_alone else time_together(*plain.values())
    samples = calls[~calls["on_device"]].drop(columns="on_device").reset_index(drop=True)
    rounds, bound_rounds = statistics.round_medians(samples), statistics.round_medians(calls[calls["on_device"]])

    note_memory(rows, runs)
    for run, row in zip(runs, rows, strict=True):
        engine, label = run.credited, run.label
        row.asked_for, row.fell_back = engine.provider._kind, bool(engine.fell_back)
        row.adapter, row.cause = engine.adapter.name if engine.adapter else "", run.cause
        if run.plain:
            row.runtime, row.ran_on, row.routing = Runtime.of([engine]).name, engine.runs_on, _REWRITTEN
            row.rewritten = True
        elif run.session:
            row.runtime = Runtime.of([engine]).name
            row.ran_on, row.routing, row.settled = engine.runs_on, run.session.routing, plain[label].settled
            row.create_ms, row.first_ms = run.session.create_ms, run.first_ms
            _fill_in_times(row, rounds, samples["ms"][samples["provider"] == label].to_numpy(), runs[0].label)
        if label in bound_rounds:
            row.on_device_ms = bound_rounds[label].median()
            cost, at_least, _ = statistics.median_interval((rounds[label] - bound_rounds[label]).to_numpy())
            row.transfer_ms = cost if at_least > 0 else math.nan  # or else it is too small to measure
    return Benchmark(rows, samples)


def note_memory(rows: Sequence[LatencyRow], runs: Sequence[ProviderRun]) -> None:
    """Raise each row's memory to what its session has taken by now."""
    for row, run in zip(rows, runs, strict=True):
        if run.session and not run.plain and (usage := usage_of(run.session)):
            for name, amount in vars(usage).items():
                setattr(row, name, float(np.fmax(getattr(row, name), amount)))


def _with_common_rounds(timed_alone: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Join the calls of sessions that were timed alone, merging rounds until all have as many."""
    fewest = min(calls["round"].nunique() for calls in timed_alone)
    return pd.concat([calls.assign(round=calls["round"] * fewest // calls["round"].nunique()) for calls in timed_alone])


def _fill_in_times(row: LatencyRow, rounds: pd.DataFrame, times: Array, reference: str) -> None:
    """Fill in the row's latencies, their stability, and its speed-up over the `reference`."""
    own = rounds[row.provider].to_numpy()
    row.median_ms, row.low_ms, row.high_ms = statistics.median_interval(own)
    row.p90_ms, row.p99_ms = np.maximum(np.quantile(times, [0.9, 0.99]), row.median_ms)
    row.drift, row.spread, row.calls = statistics.drift(own), statistics.spread(own), len(times)
    if not row.fell_back:
        row.speedup, row.speedup_low, row.speedup_high = statistics.speedup(rounds, reference, row.provider)
