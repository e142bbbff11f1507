"""The reported median against a bare loop of `session.run`."""

import statistics
import time
import timeit

import onnxruntime

import oxinb
from oxinb.model.inputs import make_inputs
from scripts.public_models import PUBLIC_MODELS

_TURNS, _SECONDS = 15, 1


def _ratios(name: str) -> dict[str, float]:
    about = PUBLIC_MODELS[name]
    model = oxinb.load(about.fetch())
    feeds = make_inputs(model._copy, None, about.shapes, 0).feeds
    ratios = []
    for _ in range(_TURNS):
        reported = oxinb.compare(model, ["cpu", "cpu"], feeds, seconds=_SECONDS / 2).latency["median_ms"].iloc[0]
        session = onnxruntime.InferenceSession(about.fetch(), providers=["CPUExecutionProvider"])
        call = timeit.Timer(lambda session=session: session.run(None, feeds))  # type: ignore[misc]
        bare = statistics.median(call.repeat(int(_SECONDS * 1e3 / reported), number=1)) * 1e3
        ratios.append(reported / bare)
        time.sleep(0.1)  # until the session's threads have stopped spinning
    return {"bare loop, ms": bare, "ratio": statistics.median(ratios)}


def measure() -> dict[str, dict[str, float]]:
    return {name: _ratios(name) for name in ("ocr_classifier", "magika", "minilm")}
