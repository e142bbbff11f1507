"""On a real GPU: the reported median against a bare loop, and the reported transfer against that copy alone.

`python -m benchmarks gpu_fidelity` needs DirectML on a GPU, in a Python that sees this machine's files.
Without a GPU it keeps the figures that stand.
"""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx

import oxinb
from oxinb.execution.benchmark import time_runs
from oxinb.execution.experiment import open_experiment
from oxinb.execution.statistics import median_interval
from oxinb.execution.workload import Workload
from oxinb.graph.values import Shape
from oxinb.runtime.host import directml_host
from scripts.public_models import MORE_MODELS, PUBLIC_MODELS

_SHAPES = {"ocr_detector": (1, 3, 640, 640), "ocr_recogniser": (1, 3, 48, 320), "yolov8_detector": (1, 3, 320, 320)}
_TURNS, _SECONDS = 12, 1
_LARGE_OUTPUT = """<ir_version: 10, opset_import: ["" : 17]>
    g (float[2048, 1] x) => (float[2048, 4096] y) <int64[2] s = {2048, 4096}> { e = Expand(x, s) y = Sin(e) }"""
# What a user would write, in a Python of its own. Each line that it reads asks for a median.
_BARE = """
import sys, time, numpy as np, onnxruntime as ort
providers = [("DmlExecutionProvider", {"device_id": 0})]
session = ort.InferenceSession(sys.argv[1], providers=providers, enable_fallback=False)
feeds = {session.get_inputs()[0].name: np.random.randn(*map(int, sys.argv[2:])).astype("f4")}
def copy_alone():
    binding = session.io_binding()
    binding.bind_cpu_input(*next(iter(feeds.items())))
    binding.bind_output(session.get_outputs()[0].name, "dml")
    session.run_with_iobinding(binding)
    return binding.copy_outputs_to_cpu
for line in sys.stdin:
    call = copy_alone() if "copy" in line else lambda: session.run(None, feeds)
    call()
    times, end = [], time.perf_counter() + 0.7
    while (start := time.perf_counter()) < end:
        call()
        times.append(time.perf_counter() - start)
    print(np.median(times) * 1e3, flush=True)
"""


def _against_bare(file: Path, shape: Shape, script: Path, *, transfer: bool = False) -> str:
    """They take turns, because the machine's own speed wanders from one second to the next."""
    model, command = oxinb.load(file), [*directml_host().command, str(script), str(file), *map(str, shape)]
    workload = Workload.of(model, shapes={model.inputs["name"][0]: shape})
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process,
        open_experiment(model, workload, ["cpu", "directml"], fallback=False) as experiment,
    ):

        def bare() -> float:
            assert process.stdin and process.stdout
            experiment.engines[0].host.call("rest")
            print("copy" if transfer else "run", file=process.stdin, flush=True)
            return float(process.stdout.readline())

        runs, loops, reported = experiment.start_all(), [bare(), bare()][1:], []
        for turn in range(_TURNS // 3 if transfer else _TURNS):
            row = time_runs(runs, _SECONDS, turn, on_device=True).rows[1]  # as compare does
            reported.append(row.transfer_ms if transfer else row.median_ms)
            loops.append(bare())
    middle, low, high = median_interval(np.array(reported) / np.convolve(loops, [0.5, 0.5], "valid"))
    return f"{middle:.3f} ({low:.3f} to {high:.3f}), of {min(loops):.1f} to {max(loops):.1f} ms"


def measure() -> dict[str, str]:
    devices = oxinb.devices()
    if not (devices["default"] & ~devices["software"]).any():
        return {}
    files = {name: (PUBLIC_MODELS | MORE_MODELS)[name].fetch() for name in _SHAPES}
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "bare.py")).write_text(_BARE, "utf-8")
        onnx.save(onnx.parser.parse_model(_LARGE_OUTPUT), large := Path(folder, "large.onnx"))
        figures = {name: _against_bare(files[name], shape, script) for name, shape in _SHAPES.items()}
        figures["copying an output of 34 MB"] = _against_bare(large, (2048, 1), script, transfer=True)
    return {"on": str(oxinb.compare("sample:cnn", seconds=0).provenance), **figures}
