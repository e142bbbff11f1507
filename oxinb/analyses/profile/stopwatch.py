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
_UNKNOWN = np.full(2, math.nan)


class Stopwatch:
    """Each is timed once, however many nodes are like it. NaN stands for what could not be timed."""

    def __init__(self, engine: Engine, ran: ModelGraph) -> None:
        self._engine = engine.with_options(fusion=False, optimization="none")
        self._ran = ran
        self._timed: dict[str, dict[str, float]] = {}

    def node_ms(self, node: NodeProto, call: Call, values: Mapping[str, Array], *, if_known: bool) -> Array:
        """Its dispatch and the wait for its work, less an empty run's. A light node is repeated, to outlast noise."""
        fed, made = list(filter(None, node.input)), list(filter(None, node.output))
        if (len(fed), len(made)) != (len(call.inputs), len(call.outputs)):  # the profiler lists only tensors
            return _UNKNOWN
        if not all(each.element for each in (*call.inputs, *call.outputs)):
            return _UNKNOWN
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
            return _UNKNOWN
        return np.asarray(np.maximum(self._run_ms(model) - self._empty_run, 0) / repeats)

    def upload_ms(self, size: int) -> float:
        """A run does not wait for an upload by itself."""
        return float(np.maximum(self._copies(size).get("upload", math.nan) - self._empty_run[1], 0))

    def download_ms(self, size: int) -> float:
        return self._copies(size).get("download", math.nan)

    def _run_ms(self, model: ModelProto) -> Array:
        times = self._time(model)
        return np.array([times.get(each, math.nan) for each in ("submit", "wait")])

    @cached_property
    def _empty_run(self) -> Array:
        """A model needs a node, so this is worked out from one and from several."""
        one, several = (self._run_ms(self._negating((1,), each)) for each in (1, _MOST_REPEATS))
        return np.asarray(np.maximum(one - np.maximum(several - one, 0) / (_MOST_REPEATS - 1), 0))

    def _copies(self, size: int) -> dict[str, float]:
        rows = float(f"{size / (4 * _ROW):.2g}")  # so that similar sizes share a measurement
        return self._time(self._negating((int(rows), _ROW) if rows >= 1 else (1,)), copies=True)

    def _negating(self, shape: tuple[int, ...], times: int = 1) -> ModelProto:
        floats = ValueType("tensor", TensorProto.FLOAT, shape)
        model = self._model({"x": floats})
        model.opset_import[0].version = 13
        model.graph.node.extend(helper.make_node("Neg", ["x"], [f"y{at}"]) for at in range(times))
        model.graph.output.extend(declaration(f"y{at}", floats) for at in range(times))
        return model

    def _model(self, inputs: Mapping[str, ValueType]) -> ModelProto:
        graph = helper.make_graph([], "alone", [declaration(*each) for each in inputs.items()], [])
        opsets = [helper.make_opsetid(*each) for each in ({"": 13} | self._ran.opsets).items()]
        return helper.make_model(graph, ir_version=max(self._ran.proto.ir_version, 7), opset_imports=opsets)

    def _time(self, model: ModelProto, *, copies: bool = False) -> dict[str, float]:
        graph = ModelGraph(model)
        if graph.digest not in self._timed or (copies and self._timed[graph.digest].keys() == {"submit", "wait"}):
            self._timed[graph.digest] = {}
            fed = {name: (numpy_type(each.element).name, each.shape) for name, each in graph.inputs.items()}
            with suppress(RuntimeFailure), WorkerSession(self._engine, graph) as session:
                if session.devices_used in (None, {self._engine.runs_on}):
                    self._timed[graph.digest] = session.time_waits(fed, _SECONDS * (1 + 4 * copies), copies)
        return self._timed[graph.digest]
