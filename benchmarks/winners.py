"""How often `compare` names a winner: where there is none, and where one is 15% faster. Takes twenty minutes."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator

import numpy as np

import oxinb
from oxinb.backends.devices import engines_for
from oxinb.execution.benchmark import Benchmark, contest, enter, timed
from oxinb.execution.timing import considerate
from oxinb.model.inputs.request import make_inputs
from oxinb.runtime.providers import labelled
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


def false_winners() -> int:
    model, engines = classifier(), engines_for(labelled(["cpu", "cpu"]))
    fed = make_inputs(model._copy, None, PUBLIC_MODELS["ocr_classifier"].shapes, 0)
    return sum(contest(engines, model, fed, seconds=SECONDS, seed=seed).winner is not None for seed in range(TRIALS))


def _narrow_against(width: int, seed: int) -> Benchmark:
    """A true difference: the same model, fed a wider image."""
    model, engines = classifier(), map(considerate, engines_for(labelled(["cpu", "cpu"])))
    feeds = [make_inputs(model._copy, None, {"x": (1, 3, 48, each)}, 0) for each in (width, 192)]
    with contextlib.ExitStack() as sessions:
        runs = [enter(engine, model, fed, False, sessions) for engine, fed in zip(engines, feeds, strict=True)]
        return timed(runs, SECONDS, seed, lambda _doing, _fraction: None)


def _ratio(contests: list[Benchmark]) -> float:
    return float(np.median([each.latency["speedup"].iloc[1] for each in contests]))


def true_difference() -> dict[str, float]:
    width = min((216, 224, 232), key=lambda each: abs(_ratio([_narrow_against(each, 0)]) - 1.15))
    contests = [_narrow_against(width, seed) for seed in range(TRIALS)]
    return {"ratio": _ratio(contests), "found in 100": sum(each.winner == "cpu #2" for each in contests)}


def measure() -> dict[str, object]:
    figures = {"a true difference": true_difference(), "false winners in 100": false_winners()}
    with _busy_process():
        return figures | {"false winners in 100, with another process busy": false_winners()}
