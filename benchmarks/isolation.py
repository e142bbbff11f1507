"""Buries known DirectML faults in healthy graphs, isolates them, and runs the scripts that result."""

import io
import subprocess
import tempfile
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

import oxinb
from oxinb.graph.values import ValueType
from oxinb.runtime.host import directml_host

CASES_FOLDER = Path(__file__).parents[1] / "tests" / "cases"
CULPRITS = {
    "matmul_rank5": "matmul_1",
    "reshape_allowzero": "reshape_1",
    "convtranspose_1d_dynamic": "convtranspose_1",
    "split_gate": "split_1",
    "resize_antialias": "resize_1",
    "fp16_square_overflow": "mul_1",
}
PLACES = {"early": (0.05, False), "late": (0.9, False), "side branch": (0.5, True)}
# The Windows Python may see none of this machine's files, so the folder travels on its standard input.
_UNPACK_AND_RUN = (
    "import io, subprocess, sys, tempfile, zipfile; folder = tempfile.TemporaryDirectory(); "
    "zipfile.ZipFile(io.BytesIO(sys.stdin.buffer.read())).extractall(folder.name); "
    "sys.exit(subprocess.call([sys.executable, folder.name + '/reproduce.py']))"
)


class _Healthy:
    """Grows random layers, with weights and skip connections, that keep a tensor's shape and pass an error on."""

    def __init__(self, seed: int) -> None:
        self.nodes: list[NodeProto] = []
        self.weights: list[TensorProto] = []
        self._random = np.random.default_rng(seed)

    def add(self, op: str, *inputs: str, **attributes: Any) -> str:
        name = f"healthy_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [name], name, **attributes))
        return name

    def grow(self, value: str, like: ValueType, until: int) -> str:
        dims = like.dims or ()
        width = dims[-1] if dims and isinstance(dims[-1], int) else 1
        while (room := until - len(self.nodes)) > 0:
            match self._random.integers(5 if room >= 3 else 2):
                case 0:
                    value = self.add("Add", value, self._weight(self._random.normal(0, 0.05, width)))
                case 1:
                    value = self.add("Mul", value, self._weight(self._random.choice([-1, 1], width) * 0.98))
                case 2 if 2 <= len(dims) <= 4 and width > 1:
                    rotation = np.linalg.qr(self._random.normal(size=(width, width)))[0]
                    value = self.add("MatMul", value, self._weight(rotation))
                case 3:
                    value = self.add("Transpose", self.add("Neg", self.add("Transpose", value)))
                case _:
                    branch = self.add(str(self._random.choice(["Tanh", "Sigmoid", "Relu", "Softsign", "Abs"])), value)
                    value = self.add("Add", value, self.add("Mul", branch, self._weight(self._random.normal(0, 0.05))))
        return value

    def _weight(self, values: Any) -> str:
        self.weights.append(numpy_helper.from_array(np.asarray(values, np.float32), f"weight_{len(self.weights)}"))
        return self.weights[-1].name


def bury(case: ModelProto, position: float, side_branch: bool, *, total: int = 200, seed: int = 0) -> ModelProto:
    """The case's nodes at `position` (0 to 1) in a graph of `total` nodes; on its main path, or on a branch off it."""
    source, result = case.graph.input[0], case.graph.output[0]
    before, after = ValueType.of(source.type), ValueType.of(result.type)
    healthy = _Healthy(seed)
    trunk = healthy.grow("start", before, int(position * total))
    healthy.nodes.append(helper.make_node("Cast", [trunk], [source.name], "into_case", to=before.element))
    healthy.nodes.extend(case.graph.node)
    value = healthy.add("Cast", result.name, to=TensorProto.FLOAT)
    ends = [healthy.grow(value, after, len(healthy.nodes) + 5 if side_branch else total)]
    if side_branch:
        ends.insert(0, healthy.grow(trunk, before, total))
    graph = helper.make_graph(
        healthy.nodes,
        "buried",
        [helper.make_tensor_value_info("start", TensorProto.FLOAT, before.dims), *case.graph.input[1:]],
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ends],
        [*healthy.weights, *case.graph.initializer],
    )
    return helper.make_model(graph, ir_version=case.ir_version, opset_imports=case.opset_import)


def run_script(files: Sequence[Path]) -> "subprocess.CompletedProcess[bytes]":
    """Run an exported script with the Python that has DirectML."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for file in files:
            archive.write(file, file.name)
    command = [*directml_host().command, "-c", _UNPACK_AND_RUN]
    return subprocess.run(command, input=packed.getvalue(), capture_output=True, timeout=120, check=False)


def isolate_buried(name: str, place: str, seed: int = 0) -> oxinb.Isolation:
    return oxinb.isolate(bury(onnx.load(CASES_FOLDER / f"{name}.onnx"), *PLACES[place], seed=seed))


def measure_case(name: str) -> dict[str, Any]:
    results = [isolate_buried(name, place, seed) for seed, place in enumerate(PLACES)]
    shown = 0
    for result in filter(lambda each: each.fault, results):
        with tempfile.TemporaryDirectory() as folder:
            script = run_script(result.export(folder))
            shown += script.returncode == 1 and b"The fault shows." in script.stdout
    return {
        "Nodes": [str(len(result.nodes)) for result in results],
        "Culprit kept": sum(CULPRITS[name] in result.nodes for result in results),
        "Script shows it": shown,
        "Has original data": sum(result.has_weights or result.has_data for result in results),
        "Most sessions": max(result.trials for result in results),
    }


def measure() -> dict[str, Any]:
    return {name: measure_case(name) for name in CULPRITS}
