"""Is `gpu_mb` the driver's own figure, is a leak found, and how near is the estimate?

    python -m benchmarks.memory [FOLDER [MODEL...]]

FOLDER keeps the zoo's filled models. Each row is printed when it is known.
The driver's figure needs an idle NVIDIA GPU and nvidia-smi.
"""

import multiprocessing
import os
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager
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

Row = tuple[str, dict[str, float]]

_SHAPES = SHAPES | {DECODER: {"input_ids": (1, 32)}}
_FIVE = ("convnext", "segformer", "bert", "llama_small", "unet")  # they take 100 MB to 1 GB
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


@contextmanager
def _running(name: str, model: oxinb.Model, *, pin: bool = False) -> Iterator[float]:
    """Keep a session open after its first call, and give `gpu_mb` as `compare` measures it."""
    workload = Workload([make_inputs(graph_of(model), None, _SHAPES[name], seed=0)])
    with Experiment(model, workload, engines_for([oxinb.Provider("directml", pin=pin)]), fallback=False) as experiment:
        note_memory(rows := [LatencyRow(name)], experiment.start_all())
        yield rows[0].gpu_mb


def _driver_mb() -> float:
    """Of the whole GPU, once it has stopped changing."""
    query = ["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"]
    readings = [-1.0]
    while len(readings) < 3 or (readings[-1] != readings[-2] and len(readings) < 20):
        time.sleep(0.1)
        readings.append(float(subprocess.check_output(query)) * 2**20 / 1e6)
    return readings[-1]


def against_driver(name: str, folder: Path) -> Row:
    """What the GPU gains from a session in a new worker, and from that worker's device."""
    model = _model(name, folder)
    directml_host().stop()
    idle = _driver_mb()
    oxinb.Session(stack_of_products(1, 8), "directml", fallback=False).close()
    with_device = _driver_mb()
    with _running(name, model) as gpu_mb:
        figures = {"gpu_mb": gpu_mb, "driver": _driver_mb() - with_device, "device": with_device - idle}
    return f"{name}, alone", figures


def in_one_worker(names: Sequence[str], folder: Path) -> Row:
    figures = {}
    for name in names:
        with _running(name, _model(name, folder)) as gpu_mb:
            figures[name] = gpu_mb
    directml_host().stop()
    return f"gpu_mb in one worker, from {names[0]} on", figures


def planted_leak(where: str) -> Row:
    size = 0 if where == "nowhere" else _LEAK
    with leaking(where, size, seconds_a_call=0.005):
        row = oxinb.compare(stack_of_products(1, 8), ["directml"], seconds=1, trials=1, fallback=False).latency.iloc[0]
    return f"a leak, {where}", {"planted": size / 1e6, "gpu": row["gpu_leak_mb"], "host": row["host_leak_mb"]}


def against_estimate(name: str, folder: Path, pin: bool) -> Row:
    model = _model(name, folder)
    with _running(name, model, pin=pin) as measured:
        estimated = oxinb.place(model, shapes=_SHAPES[name], pin=pin, observe=False).memory["mb"].sum()
    directml_host().stop()
    figures = {"estimated": estimated, "measured": measured, "ratio": estimated / measured}
    return f"{name}, {'pinned' if pin else 'plain'}", figures


def _rows(folder: Path, names: Sequence[str]) -> Iterator[Row]:
    """The driver counts the whole GPU, so that comes first. Then several run at once: each counts only its own."""
    five, every = names or _FIVE, names or list(_SHAPES)
    if shutil.which("nvidia-smi"):
        yield from (against_driver(name, folder) for name in five)
    directml_host().stop()
    with ProcessPoolExecutor(max((os.cpu_count() or 1) // 2, 1), multiprocessing.get_context("spawn")) as pool:
        jobs = [pool.submit(in_one_worker, order, folder) for order in (five, five[::-1])]
        jobs += [pool.submit(planted_leak, where) for where in ("gpu", "host", "nowhere")]
        jobs += [pool.submit(against_estimate, name, folder, pin) for pin in (False, True) for name in every]
        yield from (job.result() for job in as_completed(jobs))


def measure() -> dict[str, Any]:
    """In megabytes. Without such a GPU, the earlier figures stay."""
    return dict(sorted(_rows(cache_dir() / "zoo", ()))) if shutil.which("nvidia-smi") else {}


if __name__ == "__main__":
    for title, cells in _rows(Path(sys.argv[1]) if sys.argv[1:] else cache_dir() / "zoo", sys.argv[2:]):
        print(f"{title}: {', '.join(f'{name} {value:.4g}' for name, value in cells.items())}", flush=True)
