"""What a user would write, in a Python of its own: `python bare.py MODEL PROVIDER FEEDS.npz OUTPUTS.npz`.

MODEL is an ONNX file, or a folder with a run.py. Prints the median milliseconds from host data to host result.
"""

import runpy
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime

_WARM_UP_SECONDS, _SECONDS = 0.2, 0.8


def _opened(model: Path, provider: str) -> Callable[[dict[str, Any]], dict[str, Any]]:
    if model.is_dir():
        run: Callable[[dict[str, Any]], dict[str, Any]] = runpy.run_path(str(model / "run.py"))["run"]
        return run
    providers = ["CPUExecutionProvider" if provider == "cpu" else ("DmlExecutionProvider", {"device_id": 0})]
    session = onnxruntime.InferenceSession(str(model), providers=providers, enable_fallback=False)
    names = [each.name for each in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))


def main(model: str, provider: str, feeds_file: str, outputs_file: str) -> None:
    run, feeds = _opened(Path(model), provider), dict(np.load(feeds_file))
    np.savez(outputs_file, **run(feeds))
    for seconds in (_WARM_UP_SECONDS, _SECONDS):
        times, end = [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < end:
            run(feeds)
            times.append(time.perf_counter() - start)
    print(np.median(times) * 1e3)


if __name__ == "__main__":
    main(*sys.argv[1:])
