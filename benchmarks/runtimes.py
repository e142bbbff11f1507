"""The CPU, DirectML in both runtimes and WebGPU, side by side: `python -m benchmarks.runtimes FOLDER [MODEL...]`.

It needs a real GPU and both add-ons, and saves the recordings in FOLDER. `measure` quotes those in data/recorded.
"""

import sys
from pathlib import Path
from typing import Any

import oxinb
from benchmarks.recordings import FED, public_model, require_gpu
from oxinb.results.result import RECORDED

MODELS = ("ocr_detector", "ocr_recogniser", "yolov8_detector", "whisper_encoder", "minilm")
PROVIDERS = (
    oxinb.Provider("cpu"),
    *(oxinb.Provider("directml", runtime=each, pin=pin) for pin in (False, True) for each in ("default", "windowsml")),
    *(oxinb.Provider("webgpu", pin=pin) for pin in (False, True)),
)


def main(folder: str, *names: str) -> None:
    require_gpu()
    for name in names or MODELS:
        run = oxinb.compare(public_model(name), PROVIDERS, seconds=1.5, trials=1, fallback=False, **FED[name])
        if run.provenance.software_adapter:
            sys.exit(f"A provider ran on a software adapter: {run.provenance}")
        run.save(Path(folder) / f"{name}-runtimes.oxinb")


def measure() -> dict[str, Any]:
    figures: dict[str, Any] = {}
    for name in MODELS:
        run = oxinb.load_run(f"{RECORDED}{name}-runtimes")
        times = {row.provider: f"{row.median_ms:.3g}" for row in run._latencies}
        figures[name] = times | {"Agrees": run.passed}
    return {"on": str(run.provenance), **figures}


if __name__ == "__main__":
    main(*sys.argv[1:])
