"""Records the kernels of a run, with the runtime's profiler."""

import math
from dataclasses import dataclass

from onnx import ModelProto, NodeProto, TensorProto

from oxinb.analyses.profile.links import kernel_nodes, plainly_named
from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Array, ValueType
from oxinb.model.inputs.given import Feeds
from oxinb.model.inputs.request import Inputs
from oxinb.model.model import Model, graph_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.providers import short_name
from oxinb.runtime.session import to_wire
from oxinb.runtime.worker.wire import COMPILED_NODES

_ELEMENTS = {name.lower(): number for name, number in TensorProto.DataType.items()}


@dataclass(frozen=True)
class Call:
    """A kernel's tensors, and how often a run calls it with those."""

    inputs: tuple[ValueType, ...]
    outputs: tuple[ValueType, ...]
    times: int

    @property
    def bytes(self) -> int:
        return sum(tensor.bytes or 0 for tensor in (*self.inputs, *self.outputs))


@dataclass
class Kernel:
    """One kernel that ran. `sources` are the ids of the file's nodes behind it, and `ms` its CPU time in each run."""

    op: str
    device: str
    node: NodeProto | None
    sources: list[str]
    ms: Array
    calls: float
    sizes: list[Call]
    gpu_ms: float = math.nan
    dispatch_ms: float = math.nan
    copy_ms: float = math.nan

    @property
    def is_copy(self) -> bool:
        return self.op.startswith("Memcpy")


@dataclass(frozen=True)
class Recording:
    """The profiler's record. `file` is the model that was given `feeds`, and `ran` what the runtime made of it."""

    kernels: list[Kernel]
    run_ms: Array
    file: ModelGraph
    feeds: Feeds
    ran: ModelGraph


def record(engine: Engine, model: Model, fed: Inputs, runs: int) -> Recording:
    """Profile `runs` runs with fusion off, and link each kernel to the file's nodes."""
    graph, renamed = plainly_named(engine.declare(graph_of(model), fed.shapes))
    feeds = {renamed.get(name, name): value for name, value in fed.feeds.items()}
    try:
        wired = {name: to_wire(value) for name, value in feeds.items()}
        recorded = engine.with_options(fusion=False).call_on(
            graph, "profile", "profiling the model", feeds=wired, runs=runs
        )
    except RuntimeFailure as failure:
        if COMPILED_NODES in failure.raw:
            raise OxinbError(f"{engine.title} compiles the graph as a whole, so its nodes cannot be timed.") from None
        cause = engine.execution.explain(failure.raw, graph.file_names)
        raise OxinbError(f"{engine.title} could not profile '{model.name}'. {cause}") from None
    if not len(recorded["runs"]):
        raise OxinbError(
            "The profiler keeps a million events, and two runs of this model make more. "
            "Pass inputs= that make its loops shorter."
        )
    listed, shape = recorded["kernels"], (len(recorded["kernels"]), len(recorded["runs"]))
    ran = ModelProto.FromString(recorded["graph"])
    linked = kernel_nodes(graph, ran.graph, listed)
    ms, calls = recorded["own"].reshape(shape) / 1e3, recorded["calls"].reshape(shape).mean(axis=1)
    sizes = [[Call(_types(fed), _types(made), times) for (fed, made), times in seen] for seen in recorded["sizes"]]
    kernels = [
        Kernel(op, short_name(device), *linked[i], ms[i], calls[i], sizes[i])
        for i, (_, _, op, _, device) in enumerate(listed)
    ]
    return Recording(kernels, recorded["runs"] / 1e3, graph, feeds, ModelGraph(ran))


def _types(tensors: list[tuple[str, list[int]]]) -> tuple[ValueType, ...]:
    return tuple(ValueType("tensor", _ELEMENTS.get(name.lower(), 0), tuple(shape)) for name, shape in tensors)
