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

_SECONDS, _COPY_SECONDS = 0.01, 0.05
_MOST_REPEATS, _LIGHT_BYTES = 8, 4_000_000
_ROW = 1024
_UNKNOWN = np.full(2, math.nan)


class Stopwatch:
    """Times nodes and copies on one engine, each kind only once. NaN stands for what could not be timed."""

    def __init__(self, engine: Engine, ran: ModelGraph) -> None:
        self._engine = engine.with_options(fusion=False, optimization="none")
        self._ran = ran
        self._timed: dict[str, dict[str, float]] = {}

    def node_ms(self, node: NodeProto, call: Call, values: Mapping[str, Array], *, if_known: bool) -> Array:
        """Return a node's dispatch time and the wait for its work, less those of an empty run.

        A light node is repeated, to outlast the noise. With `if_known`, nothing new is timed.
        """
        fed, made = list(filter(None, node.input)), list(filter(None, node.output))
        if (len(fed), len(made)) != (len(call.inputs), len(call.outputs)):  # the profiler lists only tensors
            return _UNKNOWN
        if not all(tensor.element for tensor in (*call.inputs, *call.outputs)):
            return _UNKNOWN
        repeats = int(np.clip(_LIGHT_BYTES // max(call.bytes, 1), 1, _MOST_REPEATS))
        own = {name: f"x{at}" for at, name in enumerate(fed)}
        model = self._empty_model(
            {own[n]: tensor for n, tensor in zip(fed, call.inputs, strict=True) if n not in values}
        )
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
        """Return the time to upload `size` bytes, less the wait of the empty run that it takes to see it finish."""
        return float(np.maximum(self._copy_times(size).get("upload", math.nan) - self._empty_run[1], 0))

    def download_ms(self, size: int) -> float:
        return self._copy_times(size).get("download", math.nan)

    def _run_ms(self, model: ModelProto) -> Array:
        times = self._time(model)
        return np.array([times.get(phase, math.nan) for phase in ("submit", "wait")])

    @cached_property
    def _empty_run(self) -> Array:
        """The dispatch and wait of a run with no work. A model needs a node, so it comes from one and from several."""
        one, several = (self._run_ms(self._neg_model((1,), times)) for times in (1, _MOST_REPEATS))
        return np.asarray(np.maximum(one - np.maximum(several - one, 0) / (_MOST_REPEATS - 1), 0))

    def _copy_times(self, size: int) -> dict[str, float]:
        rows = float(f"{size / (4 * _ROW):.2g}")  # so that similar sizes share a measurement
        return self._time(self._neg_model((int(rows), _ROW) if rows >= 1 else (1,)), copies=True)

    def _neg_model(self, shape: tuple[int, ...], times: int = 1) -> ModelProto:
        """Build a model that negates its input `times` times over."""
        floats = ValueType("tensor", TensorProto.FLOAT, shape)
        model = self._empty_model({"x": floats})
        model.opset_import[0].version = 13
        model.graph.node.extend(helper.make_node("Neg", ["x"], [f"y{at}"]) for at in range(times))
        model.graph.output.extend(declaration(f"y{at}", floats) for at in range(times))
        return model

    def _empty_model(self, inputs: Mapping[str, ValueType]) -> ModelProto:
        graph = helper.make_graph([], "alone", [declaration(*declared) for declared in inputs.items()], [])
        opsets = [helper.make_opsetid(*opset) for opset in ({"": 13} | self._ran.opsets).items()]
        return helper.make_model(graph, ir_version=max(self._ran.proto.ir_version, 7), opset_imports=opsets)

    def _time(self, model: ModelProto, *, copies: bool = False) -> dict[str, float]:
        """Time a model, unless one like it has been timed. Empty if it fails or leaves the device."""
        graph = ModelGraph(model)
        if graph.digest not in self._timed or (copies and self._timed[graph.digest].keys() == {"submit", "wait"}):
            self._timed[graph.digest] = {}
            fed = {name: (numpy_type(declared.element).name, declared.shape) for name, declared in graph.inputs.items()}
            seconds = _COPY_SECONDS if copies else _SECONDS
            with suppress(RuntimeFailure), WorkerSession(self._engine, graph) as session:
                if session.devices_used in (None, {self._engine.runs_on}):
                    self._timed[graph.digest] = session.time_waits(fed, seconds, copies)
        return self._timed[graph.digest]
