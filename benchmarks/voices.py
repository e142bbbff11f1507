"""Advice on two text-to-speech models, on a real GPU: `python -m benchmarks.voices`."""

import time
from typing import Any

import numpy as np

import oxinb
from benchmarks.recordings import FED, public_model, require_gpu
from benchmarks.zoo.against_usual import ALLOWED, BUDGET
from oxinb.advice.move import SPLIT

_KOKORO = "hf://onnx-community/Kokoro-82M-v1.0-ONNX/onnx/model.onnx"
_PHONEMES = "0 50 83 54 156 57 135 16 65 156 87 158 54 46 4 16 81 102 61 16 102 68 16 70 16 62 156 86 61 62 4 0"


def _advised(title: str, model: oxinb.Model, **options: Any) -> None:
    start = time.monotonic()
    advice = oxinb.advise(model, **options)
    print(f"{title}, in {time.monotonic() - start:.0f} s", advice, sep="\n", end="\n\n", flush=True)


def main() -> None:
    require_gpu()
    _advised("piper, with a split alone", public_model("piper"), allow=(SPLIT,), budget=BUDGET, **FED["piper"])
    # It makes the noise an input, and so does not go on from the search before it.
    _advised("piper, with every permission", public_model("piper"), allow=ALLOWED, budget=BUDGET, **FED["piper"])
    style = np.random.default_rng(0).normal(0, 0.1, (1, 256)).astype(np.float32)
    inputs = {"input_ids": np.array([_PHONEMES.split()], np.int64), "style": style, "speed": np.ones(1, np.float32)}
    _advised("Kokoro", oxinb.load(_KOKORO), inputs=inputs)


if __name__ == "__main__":
    main()
