"""The rows of a sweep's tables, and how each is measured."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from oxinb.analyses.sweep.points import Point
from oxinb.errors import OxinbError
from oxinb.execution import statistics
from oxinb.execution.benchmark import time_runs
from oxinb.execution.experiment import Experiment
from oxinb.execution.timing import prepared_for_timing
from oxinb.execution.workload import Workload
from oxinb.model.inputs.request import InputRequest, Inputs
from oxinb.model.inputs.sizes import Guess
from oxinb.model.model import Model
from oxinb.rows import shared_fields
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import describe_error
from oxinb.runtime.providers import CPU
from oxinb.runtime.usage import Usage, usage_of

_RESHAPING_SHARE = 0.25  # of `seconds`


@dataclass
class SweepRow:
    point: str
    size: int
    provider: str
    ran_on: str | None = None
    median_ms: float = math.nan
    low_ms: float = math.nan
    high_ms: float = math.nan
    throughput: float = math.nan
    throughput_low: float = math.nan
    throughput_high: float = math.nan
    speedup: float = math.nan
    speedup_low: float = math.nan
    speedup_high: float = math.nan
    create_ms: float = math.nan
    first_ms: float = math.nan
    beats_cpu: bool = False
    asked_for: str = ""
    fell_back: bool = False
    cause: str = ""
    gpu_mb: float = math.nan
    host_mb: float = math.nan
    gpu_budget_mb: float = math.nan
    gpu_leak_mb: float = math.nan
    host_leak_mb: float = math.nan


@dataclass(frozen=True)
class ReshapeRow:
    """`gpu_mb` and `host_mb` are the peaks of one session that has run this point and every smaller one."""

    point: str
    provider: str
    began_at: str
    first_ms: float = math.nan
    fresh_first_ms: float = math.nan
    median_ms: float = math.nan
    fresh_median_ms: float = math.nan
    slowdown: float = math.nan
    slowdown_low: float = math.nan
    slowdown_high: float = math.nan
    cause: str = ""
    gpu_mb: float = math.nan
    host_mb: float = math.nan


@dataclass(frozen=True)
class Sweeper:
    model: Model
    request: InputRequest
    guess: Guess
    seconds: float
    seed: int

    def feed(self, point: Point) -> Inputs:
        return self.request.resized(point.shapes).make(self.seed, self.guess)

    def measure(self, engines: Sequence[Engine], point: Point) -> list[SweepRow]:
        """In fresh sessions."""
        try:
            with self._experiment(prepared_for_timing(engines, self.seconds), point, fallback=True) as experiment:
                result = time_runs(experiment.start_all(), self.seconds, self.seed)
        except (OxinbError, MemoryError) as error:
            providers, cause = (each.provider for each in engines), describe_error(error)
            return [
                SweepRow(point.label, point.size, each.label, asked_for=each._kind, cause=cause) for each in providers
            ]
        rounds, rows = statistics.round_medians(result.samples), []
        cpu = next((each for each in result.rows if each.asked_for == CPU), None)
        for each in result.rows:
            rows.append(row := SweepRow(point.label, point.size, **shared_fields(each, SweepRow)))
            rates = point.size * 1e3 / np.array([each.median_ms, each.high_ms, each.low_ms])
            row.throughput, row.throughput_low, row.throughput_high = rates
            if cpu and each is not cpu and not (each.cause or cpu.cause):
                row.beats_cpu = statistics.clear_winner(rounds[[cpu.provider, each.provider]]) == each.provider
        return rows

    def reshaping(self, engine: Engine, points: Sequence[Point]) -> Iterator[ReshapeRow]:
        """What it costs to change to each point after the first."""
        usages = self._in_one_session(engine, points) if len(points) > 1 else {}
        for point in points[1:]:
            usage = usages.get(point.label) or Usage()
            yield replace(self._reshape(engine, points[0], point), gpu_mb=usage.gpu_mb, host_mb=usage.host_mb)

    def _in_one_session(self, engine: Engine, points: Sequence[Point]) -> dict[str, Usage | None]:
        """One session runs each point in turn, as far as it can. Returns its memory after each, by label."""
        usages = {}
        with suppress(OxinbError, MemoryError), self._experiment([engine], points[0]) as experiment:
            (run,) = experiment.start_all()
            assert run.session
            for point in points[1:]:
                feeds = self.feed(point).feeds
                for _ in range(2 if engine.runs_on == CPU else 1):  # the CPU takes more in a shape's second call
                    run.session.run(feeds)
                usages[point.label] = usage_of(run.session)
        return usages

    def _reshape(self, engine: Engine, first: Point, point: Point) -> ReshapeRow:
        """A session that has run the first point changes to this one, and is timed against a fresh session."""
        about = point.label, engine.provider.label, first.label
        try:
            after = self._experiment([engine.with_options(label="fresh")], point)
            with self._experiment([engine.with_options(label="changed")], first) as before, after:
                (changed,) = before.start_all()
                assert changed.session
                _, changed.first_ms = changed.session.run(after.workload.first.feeds)
                old, new = time_runs([changed, *after.start_all()], self.seconds * _RESHAPING_SHARE, self.seed).rows
        except (OxinbError, MemoryError) as error:
            return ReshapeRow(*about, cause=describe_error(error))
        times = old.first_ms, new.first_ms, old.median_ms, new.median_ms
        return ReshapeRow(*about, *times, new.speedup, new.speedup_low, new.speedup_high)

    def _experiment(self, engines: Sequence[Engine], point: Point, *, fallback: bool = False) -> Experiment:
        return Experiment(self.model, Workload([self.feed(point)]), engines, fallback, as_is=True)
