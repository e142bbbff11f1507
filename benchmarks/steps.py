"""The steps of distilgpt2 against a hand-written loop: their tokens, their time and their memory."""

import statistics
import time
from functools import partial

import numpy as np
import onnxruntime

import oxinb
from benchmarks.large import cost_of
from oxinb.analyses.compare.steps import Stepping
from oxinb.backends.registry import engines_for
from oxinb.execution.experiment import Experiment
from oxinb.execution.judging.judge import Judge
from oxinb.execution.statistics import median_interval
from oxinb.execution.workload import Workload
from oxinb.runtime.host import stop_workers
from scripts.public_models import MORE_MODELS

_PROMPT = [464, 3139, 286, 4881, 318]
_TURNS, _SECONDS, _STEPS, _PASSES, _MANY_STEPS = 40, 0.7, 16, 3, 256
_STREAM = """<ir_version: 10, opset_import: ["" : 17]>
g (float[1000, 1000] x, float[1000, 1000] state) => (float[1000, 1000] stateN) { stateN = Add(x, state) }"""


def _bare(session: onnxruntime.InferenceSession, steps: int = _STEPS) -> tuple[list[int], list[float]]:
    names = [each.name for each in session.get_inputs() if each.name.startswith("past")]
    tokens, times, cache = list(_PROMPT), [], [np.zeros((1, 12, 0, 64), np.float32)] * len(names)
    for step in range(steps):
        first = len(tokens) - 1 if step else 0
        feeds = dict(zip(names, cache, strict=True)) | {
            "input_ids": np.array([tokens[first:]]),
            "attention_mask": np.ones((1, len(tokens)), np.int64),
            "position_ids": np.arange(first, len(tokens))[None],
        }
        start = time.perf_counter()
        logits, *cache = session.run(None, feeds)
        times.append((time.perf_counter() - start) * 1e3)
        tokens.append(int(logits[0, -1].argmax()))
    return tokens[len(_PROMPT) :], times


def _bare_ms(session: onnxruntime.InferenceSession) -> float:
    time.sleep(0.1)  # until the other side's threads have stopped spinning
    passes = [_bare(session)[1] for _ in range(_PASSES)]
    time.sleep(0.1)
    return float(np.median(np.median(passes[1:], axis=0)[1:]))


def measure() -> dict[str, str]:
    model = oxinb.load(file := MORE_MODELS["distilgpt2"].fetch())
    workload = Workload.of(model, {"input_ids": [_PROMPT]}, steps=_STEPS)
    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
    bare, ratios = [_bare_ms(session)], []
    with Experiment(model, workload, engines_for(["cpu"])) as experiment:
        runs = experiment.start_all()
        for _ in range(_TURNS):
            steps = Stepping(experiment, Judge.of(model), runs, ()).measure(_SECONDS, ())
            bare.append(_bare_ms(session))
            ratios.append(statistics.median(row.ms for row in steps[1:]) / statistics.mean(bare[-2:]))
    same = sum(row.token == token for row, token in zip(steps, _bare(session)[0], strict=True))
    peaks, stream = [], oxinb.load(_STREAM.encode())
    for count in (_STEPS, _STEPS, _MANY_STEPS):  # the first warms this process up
        stop_workers()
        peaks.append(cost_of(partial(oxinb.compare, stream, ["cpu", "cpu"], seconds=0, steps=count))[1]["MB"])
    return {
        "tokens equal to the loop's": f"{same} of {_STEPS}",
        "a step of the loop": f"{statistics.median(bare):.1f} ms",
        "reported time over the loop's": "{:.3f} ({:.3f} to {:.3f})".format(*median_interval(np.array(ratios))),
        f"peak MB with {_STEPS} and {_MANY_STEPS} steps": f"{peaks[1]:,.0f} and {peaks[2]:,.0f}",
    }
