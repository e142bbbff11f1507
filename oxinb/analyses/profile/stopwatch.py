"""Times a node's work on the GPU, or a copy, with nothing else going on there."""

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from oxinb.analyses.profile.kernels import Call
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Array, ValueType, declaration, numpy_type
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.session import WorkerSession

_SECONDS = 0.01
_MOST_REPEATS, _LIGHT_BYTES = 8, 4_000_000
_ROW = 1024


class Stopwatch:
    """Each is timed once, however many nodes are like it. NaN stands for what could not be timed."""

    def __init__(self, engine: Engine, ran: ModelGraph) -> None:
        self._engine = engine.with_options(fusion=False, optimization="none")
        self._ran = ran
        self._timed: dict[str, dict[str, float]] = {}

    def work_ms(self, node: NodeProto, call: Call, values: Mapping[str, Array], *, if_known: bool) -> float:
        """The wait for its work, less an empty wait. A light node is repeated, so that it outlasts the noise."""
        fed, made = list(filter(None, node.input)), list(filter(None, node.output))
        if (len(fed), len(made)) != (len(call.inputs), len(call.outputs)):  # the profiler lists only tensors
            return math.nan
        if not all(each.element for each in (*call.inputs, *call.outputs)):
            return math.nan
        repeats = int(np.clip(_LIGHT_BYTES // max(call.bytes, 1), 1, _MOST_REPEATS))
        own = {name: f"x{at}" for at, name in enumerate(fed)}
        model = self._model({own[n]: each for n, each in zip(fed, call.inputs, strict=True) if n not in values})
        model.graph.initializer.extend(numpy_helper.from_array(values[n], own[n]) for n in own if n in values)
        for repeat in range(repeats):
            outputs = [name and f"y{repeat}_{at}" for at, name in enumerate(node.output)]
            copy = helper.make_node(node.op_type, [own.get(n, "") for n in node.input], outputs, domain=node.domain)
            copy.attribute.extend(node.attribute)
            model.graph.node.append(copy)
            model.graph.output.extend(map(declaration, filter(None, outputs), call.outputs))
        if if_known and ModelGraph(model).digest not in self._timed:
            return math.nan
        return self._less_waiting(self._time(model).get("wait", math.nan)) / repeats

    def upload_ms(self, size: int) -> float:
        """A run does not wait for an upload by itself."""
        return self._less_waiting(self._copies(size).get("upload", math.nan))

    def download_ms(self, size: int) -> float:
        return self._copies(size).get("download", math.nan)

    def _less_waiting(self, ms: float) -> float:
        return float(np.maximum(ms - self._empty_wait, 0))

    @cached_property
    def _empty_wait(self) -> float:
        return self._copies(0).get("wait", math.nan)

    def _copies(self, size: int) -> dict[str, float]:
        rows = float(f"{size / (4 * _ROW):.2g}")  # so that similar sizes share a measurement
        floats = ValueType("tensor", TensorProto.FLOAT, (int(rows), _ROW) if rows >= 1 else (1,))
        model = self._model({"x": floats})
        model.opset_import[0].version = 13
        model.graph.node.append(helper.make_node("Neg", ["x"], ["y"]))
        model.graph.output.append(declaration("y", floats))
        return self._time(model, copies=True)

    def _model(self, inputs: Mapping[str, ValueType]) -> ModelProto:
        graph = helper.make_graph([], "alone", [declaration(*each) for each in inputs.items()], [])
        opsets = [helper.make_opsetid(*each) for each in ({"": 13} | self._ran.opsets).items()]
        return helper.make_model(graph, ir_version=max(self._ran.proto.ir_version, 7), opset_imports=opsets)

    def _time(self, model: ModelProto, *, copies: bool = False) -> dict[str, float]:
        graph = ModelGraph(model)
        if graph.digest not in self._timed:
            self._timed[graph.digest] = {}
            fed = {name: (numpy_type(each.element).name, each.shape) for name, each in graph.inputs.items()}
            with suppress(RuntimeFailure), WorkerSession(self._engine, graph) as session:
                if session.devices_used in (None, {self._engine.runs_on}):
                    self._timed[graph.digest] = session.time_waits(fed, _SECONDS * (1 + 4 * copies), copies)
        return self._timed[graph.digest]
