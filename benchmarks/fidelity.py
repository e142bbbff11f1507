"""The reported median against a bare loop of `session.run`."""

import statistics
import time
import timeit

import numpy as np
import onnxruntime

import oxinb
from oxinb.backends.registry import engines_for
from oxinb.execution.benchmark import time_runs
from oxinb.execution.experiment import Experiment
from oxinb.execution.statistics import median_interval
from oxinb.execution.timing import without_spinning
from oxinb.execution.workload import Workload
from oxinb.model.inputs.request import Inputs
from scripts.public_models import PUBLIC_MODELS

_TURNS, _SECONDS, _BARE_CALLS = 20, 1, 150
_ABOUT = PUBLIC_MODELS["ocr_classifier"]


def _bare(fed: Inputs) -> float:
    session = onnxruntime.InferenceSession(_ABOUT.fetch(), providers=["CPUExecutionProvider"])
    times = timeit.repeat(lambda: session.run(None, fed.feeds), number=1, repeat=2 * _BARE_CALLS)
    time.sleep(0.1)  # until its threads have stopped spinning
    return statistics.median(times[_BARE_CALLS:]) * 1e3


def measure() -> dict[str, str]:
    model, engines = oxinb.load(_ABOUT.fetch()), engines_for(["cpu", "cpu"])
    workload = Workload.of(model, shapes=_ABOUT.shapes)
    ways = {
        "spinning waited out, as against DirectML": engines,
        "spinning stopped": list(map(without_spinning, engines)),
    }
    ratios: dict[str, list[float]] = {name: [] for name in ways}
    bare = [_bare(workload.first)]
    for _ in range(_TURNS):
        for name, each in ways.items():
            with Experiment(model, workload, each) as experiment:
                reported = statistics.mean(row.median_ms for row in time_runs(experiment.start_all(), _SECONDS).rows)
            bare.append(_bare(workload.first))
            ratios[name].append(reported / statistics.mean(bare[-2:]))
    figures = {
        name: "{:.3f} ({:.3f} to {:.3f})".format(*median_interval(np.array(each))) for name, each in ratios.items()
    }
    return {"bare loop": f"{statistics.median(bare):.2f} ms", **figures}
