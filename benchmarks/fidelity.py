"""The reported median against a bare loop of `session.run`."""

import statistics
import time
import timeit

import numpy as np
import onnxruntime

import oxinb
from oxinb.backends.devices import engines_for
from oxinb.execution.benchmark import entered, timed
from oxinb.execution.statistics import median_interval
from oxinb.execution.timing import considerate
from oxinb.model.inputs.request import Inputs, make_inputs
from oxinb.runtime.providers import labelled
from scripts.public_models import PUBLIC_MODELS

_TURNS, _SECONDS, _BARE_CALLS = 20, 1, 150
_ABOUT = PUBLIC_MODELS["ocr_classifier"]


def _bare(fed: Inputs) -> float:
    session = onnxruntime.InferenceSession(_ABOUT.fetch(), providers=["CPUExecutionProvider"])
    times = timeit.repeat(lambda: session.run(None, fed.feeds), number=1, repeat=2 * _BARE_CALLS)
    time.sleep(0.1)  # until its threads have stopped spinning
    return statistics.median(times[_BARE_CALLS:]) * 1e3


def measure() -> dict[str, str]:
    model, engines = oxinb.load(_ABOUT.fetch()), engines_for(labelled(["cpu", "cpu"]))
    fed = make_inputs(model._copy, None, _ABOUT.shapes, 0)
    ways = {"spinning waited out, as against DirectML": engines, "spinning stopped": list(map(considerate, engines))}
    ratios: dict[str, list[float]] = {name: [] for name in ways}
    bare = [_bare(fed)]
    for _ in range(_TURNS):
        for name, each in ways.items():
            with entered(each, model, fed, False, lambda *_: None) as runs:
                reported = timed(runs, _SECONDS, 0, lambda *_: None).latency["median_ms"].mean()
            bare.append(_bare(fed))
            ratios[name].append(reported / statistics.mean(bare[-2:]))
    figures = {
        name: "{:.3f} ({:.3f} to {:.3f})".format(*median_interval(np.array(each))) for name, each in ratios.items()
    }
    return {"bare loop": f"{statistics.median(bare):.2f} ms", **figures}
