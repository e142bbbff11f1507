"""Is `gpu_mb` the driver's own figure, is a leak found, and how near is the estimate?

    python -m benchmarks.memory [FOLDER [MODEL...]]

FOLDER keeps the zoo's filled models. The driver's figure needs an idle NVIDIA GPU and nvidia-smi.
"""

import multiprocessing
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx

import oxinb
from benchmarks.zoo.models import DECODER, SHAPES, filled
from oxinb.backends.registry import engines_for
from oxinb.execution.benchmark import LatencyRow, note_memory
from oxinb.execution.experiment import Experiment
from oxinb.execution.workload import Workload
from oxinb.model.inputs.request import make_inputs
from oxinb.model.model import graph_of
from oxinb.paths import cache_dir
from oxinb.rewrites import reshape_allowzero
from oxinb.runtime.host import COMMAND_VARIABLE, directml_host

_SHAPES = SHAPES | {DECODER: {"input_ids": (1, 32)}}
_FIVE = ("convnext", "segformer", "llama_small", "bert", "unet")  # they take 100 MB to 1 GB
_LEAK = 2**20

_PLANTED = """
import time, numpy, onnxruntime as ort
kept, run = [], ort.InferenceSession.run
def leaky(*arguments):
    block = numpy.ones({size}, numpy.uint8)
    kept.append(ort.OrtValue.ortvalue_from_numpy(block, "dml", 0) if {on_gpu} else block)
    time.sleep({seconds})
    return run(*arguments)
ort.InferenceSession.run = leaky
"""


def stack_of_products(layers: int, width: int) -> onnx.ModelProto:
    """A model of 4 * layers * width**2 bytes, whose activations are next to nothing."""
    nodes = "".join(f"p{i} = MatMul(x{i}, w{i}) x{i + 1} = Sin(p{i}) " for i in range(layers))
    signature = f"(float[n, {width}] x0) => (float[n, {width}] x{layers})"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 17]> stack {signature} {{{nodes}}}')
    weights = np.random.default_rng(0).standard_normal((layers, width, width), np.float32) / width**0.5
    model.graph.initializer.extend(onnx.numpy_helper.from_array(each, f"w{i}") for i, each in enumerate(weights))
    return model


@contextmanager
def leaking(where: str, size: int, *, seconds_a_call: float) -> Iterator[None]:
    """Give DirectML's place to a worker in which each call keeps `size` bytes of "gpu" or "host" memory."""
    planted = _PLANTED.format(size=size, on_gpu=where == "gpu", seconds=seconds_a_call)
    command = shlex.join([*directml_host().command, "-u", "-q", "-i", "-c", planted])
    with mock.patch.dict(os.environ, {COMMAND_VARIABLE: command}):
        try:
            yield
        finally:
            directml_host().stop()


def _model(name: str, folder: Path) -> oxinb.Model:
    """With the cure that DirectML needs to run two of them."""
    model = oxinb.load(filled(name, folder))
    change = reshape_allowzero.RULE.apply(graph_of(model))
    return oxinb.load(change.proto) if change and change.proto else model


def _gpu_mb(name: str, model: oxinb.Model, *, pin: bool = False) -> float:
    """As `compare` measures it, without the time that placing takes."""
    workload = Workload([make_inputs(graph_of(model), None, _SHAPES[name], seed=0)])
    with Experiment(model, workload, engines_for([oxinb.Provider("directml", pin=pin)]), fallback=False) as experiment:
        note_memory(rows := [LatencyRow(name)], experiment.start_all())
    return rows[0].gpu_mb


def _driver_mb() -> float:
    """Of the whole GPU, once it has stopped changing."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    readings = [-1.0]
    while len(readings) < 3 or (readings[-1] != readings[-2] and len(readings) < 20):
        time.sleep(0.1)
        readings.append(float(subprocess.check_output(query)) * 2**20 / 1e6)
    return readings[-1]


def _by_driver(name: str, model: oxinb.Model) -> dict[str, float]:
    """What the GPU gains from a session in a new worker, and from that worker's device."""
    directml_host().stop()
    idle = _driver_mb()
    oxinb.Session(stack_of_products(1, 8), "directml", fallback=False).close()
    with_device = _driver_mb()
    with oxinb.Session(model, "directml", fallback=False) as session:
        session.run(make_inputs(graph_of(model), None, _SHAPES[name], seed=0).feeds)
        return {"driver": _driver_mb() - with_device, "device": with_device - idle}


def against_driver(names: Sequence[str], folder: Path) -> dict[str, Any]:
    """Both orders share one worker."""
    models = {name: _model(name, folder) for name in names}
    figures = {name: _by_driver(name, model) if shutil.which("nvidia-smi") else {} for name, model in models.items()}
    directml_host().stop()
    for order, each in (("in order", names), ("reversed", names[::-1])):
        for name in each:
            figures[name][order] = _gpu_mb(name, models[name])
    directml_host().stop()
    return figures


def planted_leaks() -> dict[str, Any]:
    model, figures = stack_of_products(1, 8), {}
    for where in ("gpu", "host", "nowhere"):
        with leaking(where, 0 if where == "nowhere" else _LEAK, seconds_a_call=0.005):
            row = oxinb.compare(model, ["directml"], seconds=1, trials=1, fallback=False).latency.iloc[0]
        figures[where] = {"found on the GPU": row["gpu_leak_mb"], "found on the host": row["host_leak_mb"]}
    return figures


def _against_estimate(folder: Path, job: tuple[str, bool]) -> dict[str, float]:
    name, pin = job
    model = _model(name, folder)
    measured = _gpu_mb(name, model, pin=pin)
    directml_host().stop()
    estimated = oxinb.place(model, shapes=_SHAPES[name], pin=pin, observe=False).memory["mb"].sum()
    return {"estimated": estimated, "measured": measured, "ratio": estimated / measured}


def estimates(names: Sequence[str], folder: Path) -> dict[str, Any]:
    """Several at once: each process has a count of its own."""
    largest_first = sorted(names, key=lambda name: -filled(name, folder).stat().st_size)
    jobs = [(name, pin) for name in largest_first for pin in (False, True)]
    with ProcessPoolExecutor(max((os.cpu_count() or 1) // 2, 1), multiprocessing.get_context("spawn")) as pool:
        found = pool.map(partial(_against_estimate, folder), jobs)
        return {f"{name}, pinned" if pin else name: each for (name, pin), each in zip(jobs, found, strict=True)}


def _parts(folder: Path, names: Sequence[str]) -> Iterator[tuple[str, dict[str, Any]]]:
    yield f"MB a call, with {_LEAK / 1e6:.2f} planted", planted_leaks()
    yield "MB measured", against_driver(names or _FIVE, folder)
    yield "MB estimated", estimates(names or list(_SHAPES), folder)


def measure() -> dict[str, Any]:
    """Without such a GPU, the earlier figures stay."""
    return dict(_parts(cache_dir() / "zoo", ())) if shutil.which("nvidia-smi") else {}


if __name__ == "__main__":
    for title, rows in _parts(Path(sys.argv[1]) if sys.argv[1:] else cache_dir() / "zoo", sys.argv[2:]):
        print(title)
        for row, cells in rows.items():
            print(f"  {row}: {', '.join(f'{name} {value:.4g}' for name, value in cells.items())}", flush=True)
