"""Does 3 GB of external weights work, and do time and memory grow no faster than the model?"""

import multiprocessing
import os
import struct
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any
from unittest import mock

import onnx
import psutil
from onnx import TensorProto, helper

import oxinb
from benchmarks.prediction_speed import long_model
from oxinb.runtime.host import stop_workers


def heavy_model(folder: Path, layers: int = 48, width: int = 4096) -> Path:
    """A chain of MatMuls, 3.2 GB by default. Its weights are almost all zero, so most file systems store few."""
    size, weights = width * width * 4, []
    with (folder / "heavy.data").open("wb") as data:
        for layer in range(layers):
            data.seek(layer * size)
            data.write(struct.pack("<2f", 1, layer))  # the runtime would keep equal weights only once
            weights.append(TensorProto(name=f"w{layer}", data_type=TensorProto.FLOAT, dims=[width, width]))
            weights[-1].data_location = TensorProto.EXTERNAL
            for key, value in {"location": "heavy.data", "offset": layer * size, "length": size}.items():
                weights[-1].external_data.add(key=key, value=str(value))
        data.truncate(layers * size)
    nodes = [helper.make_node("MatMul", [f"x{i}", f"w{i}"], [f"x{i + 1}"]) for i in range(layers)]
    x, y = (helper.make_tensor_value_info(f"x{i}", TensorProto.FLOAT, [1, width]) for i in (0, layers))
    graph = helper.make_graph(nodes, "heavy", [x], [y], weights)
    onnx.save(
        helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 17)]), folder / "heavy.onnx"
    )
    return folder / "heavy.onnx"


def _megabytes() -> float:
    own = psutil.Process()
    return sum(each.memory_info().rss for each in (own, *own.children(recursive=True))) / 1e6


def _seconds() -> float:
    own = psutil.Process()
    return sum(sum(each.cpu_times()[:2]) for each in (own, *own.children(recursive=True)))


def cost_of(work: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    """The result, with the processor time and the peak memory that it added to this process and its workers."""
    peak = before = _megabytes()
    start = _seconds()
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(work)
        while not wait([future], timeout=0.1).done:
            peak = max(peak, _megabytes())
    return future.result(), {"s": _seconds() - start, "MB": max(peak, _megabytes()) - before}


def _steps(file: Path, static_file: Path) -> dict[str, dict[str, float]]:
    def summarised() -> oxinb.Model:
        model = oxinb.load(file)
        repr(model), model._repr_html_()
        return model

    def compared(model: Any) -> oxinb.Comparison:
        return oxinb.compare(model, ("cpu", "cpu"), seconds=0, trials=1)

    compared("sample:cnn").report(file.with_suffix(".html"))  # imports and the worker's start are no part of it
    costs = {}
    model, costs["load"] = cost_of(summarised)
    _, costs["place"] = cost_of(lambda: oxinb.place(model, observe=False))
    run, costs["compare"] = cost_of(lambda: compared(static_file))
    assert run.passed and run.placement
    _, costs["report"] = cost_of(lambda: run.report(file.with_suffix(".html")))
    stop_workers()
    return costs


def _in_fresh_process(file: Path, static_file: Path) -> dict[str, dict[str, float]]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_steps, file, static_file).result()


def _long(folder: Path, nodes: int) -> dict[str, dict[str, float]]:
    model = long_model(nodes)
    onnx.save(model, folder / "dynamic.onnx")
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.shape.dim[0].dim_value = 1
    onnx.save(model, folder / "static.onnx")
    return _in_fresh_process(folder / "dynamic.onnx", folder / "static.onnx")


def _text(cost: dict[str, float]) -> str:
    return f"{cost['s']:.2f} s, {cost['MB']:,.0f} MB"


def measure() -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        small, large = _long(Path(name), 2000), _long(Path(name), 20_000)
        file = heavy_model(Path(name))
        with mock.patch.dict(os.environ, OXINB_MEMORY_GB="6"):
            heavy = _in_fresh_process(file, file)
    return {
        "3.2 GB of external weights": {step: _text(cost) for step, cost in heavy.items()},
        "2,000 and 20,000 nodes": {
            step: f"{_text(small[step])} and {_text(large[step])}: "
            f"{large[step]['s'] / small[step]['s']:.1f} times as long"
            for step in small
        },
    }
