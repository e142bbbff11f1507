"""How often `compare` names a winner: where there is none, and where one is 15% faster. Takes twenty minutes."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator

import numpy as np

import oxinb
from oxinb.backends.registry import engines_for
from oxinb.execution.benchmark import Benchmark, time_runs
from oxinb.execution.experiment import Experiment
from oxinb.execution.timing import prepared_for_timing, without_spinning
from oxinb.execution.workload import Workload
from scripts.public_models import PUBLIC_MODELS

TRIALS, SECONDS = 100, 2


def classifier() -> oxinb.Model:
    return oxinb.load(PUBLIC_MODELS["ocr_classifier"].fetch())


@contextlib.contextmanager
def _busy_process() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
        try:
            yield
        finally:
            process.kill()


def _same_against_same(model: oxinb.Model, seed: int) -> Benchmark:
    workload = Workload.of(model, shapes=PUBLIC_MODELS["ocr_classifier"].shapes)
    with Experiment(model, workload, prepared_for_timing(engines_for(["cpu", "cpu"]), SECONDS)) as experiment:
        return time_runs(experiment.start_all(), SECONDS, seed)


def false_winners() -> int:
    model = classifier()
    return sum(_same_against_same(model, seed).winner is not None for seed in range(TRIALS))


def _narrow_against(width: int, seed: int) -> Benchmark:
    """A true difference: the same model, fed a wider image."""
    model, (first, second) = classifier(), map(without_spinning, engines_for(["cpu", "cpu"]))
    wide, narrow = (Workload.of(model, shapes={"x": (1, 3, 48, each)}) for each in (width, 192))
    with Experiment(model, wide, [first]) as one, Experiment(model, narrow, [second]) as other:
        return time_runs([*one.start_all(), *other.start_all()], SECONDS, seed)


def _ratio(benchmarks: list[Benchmark]) -> float:
    return float(np.median([each.rows[1].speedup for each in benchmarks]))


def true_difference() -> dict[str, object]:
    width = min((216, 224, 232), key=lambda each: abs(_ratio([_narrow_against(each, 0)]) - 1.15))
    benchmarks = [_narrow_against(width, seed) for seed in range(TRIALS)]
    found = sum(each.winner == "cpu #2" for each in benchmarks)
    return {"the true difference, as a ratio": _ratio(benchmarks), "found in 100": found}


def measure() -> dict[str, object]:
    figures = true_difference() | {"false winners in 100": false_winners()}
    with _busy_process():
        return figures | {"false winners in 100, with another process busy": false_winners()}
