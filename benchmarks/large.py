"""The processor time and memory that 3 GB of external weights take."""

import os
import struct
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any
from unittest import mock

import onnx
import psutil
from onnx import TensorProto, helper

import oxinb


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


def measure() -> dict[str, Any]:
    def summarised() -> oxinb.Model:
        model = oxinb.load(file)
        repr(model), model._repr_html_()
        return model

    def compared(model: oxinb.Model | str) -> oxinb.Comparison:
        return oxinb.compare(model, ("cpu", "cpu"), seconds=0, trials=1)

    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, OXINB_MEMORY_GB="6"):
        file, report, costs = heavy_model(Path(folder)), Path(folder, "report.html"), {}
        compared("sample:cnn").report(report)  # imports and the worker's start are not counted
        model, costs["load"] = cost_of(summarised)
        _, costs["place"] = cost_of(lambda: oxinb.place(model, observe=False))
        run, costs["compare"] = cost_of(lambda: compared(model))
        assert run.passed and run.placement
        _, costs["report"] = cost_of(lambda: run.report(report))
    return {step: f"{cost['s']:.2f} s, {cost['MB']:,.0f} MB" for step, cost in costs.items()}
