"""`profile`: which of the file's nodes a run spends its time in."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from onnx import ModelProto

from oxinb.analyses.profile.links import kernel_sources, plainly_named
from oxinb.analyses.profile.result import COPIES, UNLINKED, NodeTime, OperatorTime, Profile
from oxinb.arguments import whole_number
from oxinb.errors import OxinbError
from oxinb.execution.experiment import open_experiment
from oxinb.execution.workload import Workload
from oxinb.graph.graph import FileNode, ModelGraph
from oxinb.graph.values import Array
from oxinb.model.inputs.given import Given
from oxinb.model.inputs.request import Inputs
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.model import Model, ModelLike, graph_of, load
from oxinb.paths import sparing
from oxinb.rows import grouped, shared_fields, table_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.providers import CPU, ProviderLike, short_name
from oxinb.runtime.session import to_wire

_MOST_RUNS = 1000
_MOVES = ("Transpose", "Reshape", "Cast")


@dataclass(frozen=True)
class _Kernel:
    """`sources` are the ids of the file's nodes behind it, and `ms` has its time in each run."""

    op: str
    device: str
    sources: list[str]
    ms: Array
    calls: float


@sparing()
def profile(
    model: ModelLike,
    provider: ProviderLike = CPU,
    inputs: Given = None,
    shapes: Shapes | None = None,
    *,
    runs: int = 10,
    seed: int = 0,
) -> Profile:
    """Time each node over `runs` runs, in a session of its own. A first run before those is dropped.

    The profiler slows a run down, so take latencies from `compare`. On DirectML graph fusion is turned off,
    and a node's time is that of submitting its work, not the GPU's.
    """
    runs, model = whole_number("runs", runs, _MOST_RUNS), load(model)
    with open_experiment(model, Workload.of(model, inputs, shapes, seed), [provider]) as experiment:
        (engine,) = experiment.engines
        experiment.report("Profiling", 0.1)
        kernels, run_ms = _record(engine, model, experiment.workload.first, runs)
        return Profile(
            **experiment.about([engine]),
            provider=engine.provider.label,
            fell_back=engine.fell_back or "",
            table=_ranked(NodeTime, _by_node(graph_of(model), kernels)),
            operators=_ranked(OperatorTime, _by_operator(kernels)),
            runs=len(run_ms),
            run_ms=float(np.median(run_ms)),
            kernel_share=float(np.median(sum(each.ms for each in kernels) / np.maximum(run_ms, 1e-3))),
        )


def _record(engine: Engine, model: Model, fed: Inputs, runs: int) -> tuple[list[_Kernel], Array]:
    """The kernels that ran, and the time of each run."""
    graph, renamed = plainly_named(engine.declare(graph_of(model), fed.shapes))
    feeds = {renamed.get(name, name): to_wire(value) for name, value in fed.feeds.items()}
    try:
        recorded = engine.with_options(fusion=False).call_on(
            graph, "profile", "profiling the model", feeds=feeds, runs=runs
        )
    except RuntimeFailure as failure:
        cause = engine.execution.explain(failure.raw, graph.file_names)
        raise OxinbError(f"{engine.title} could not profile '{model.name}'. {cause} {fed.hint()}".strip()) from None
    if not len(recorded["runs"]):
        raise OxinbError(
            "The profiler keeps a million events, and two runs of this model make more. "
            "Pass inputs= that make its loops shorter."
        )
    listed, shape = recorded["kernels"], (len(recorded["kernels"]), len(recorded["runs"]))
    sources = kernel_sources(graph, ModelProto.FromString(recorded["graph"]).graph, listed)
    ms, calls = recorded["own"].reshape(shape) / 1e3, recorded["calls"].reshape(shape).mean(axis=1)
    kernels = [
        _Kernel(op, short_name(device), sources[i], ms[i], calls[i]) for i, (_, _, op, _, device) in enumerate(listed)
    ]
    return kernels, recorded["runs"] / 1e3


def _by_node(graph: ModelGraph, kernels: list[_Kernel]) -> Iterator[NodeTime]:
    for (head, device), group in grouped(kernels, lambda each: (_head(graph, each), each.device)).items():
        node = graph.file_nodes.get(head) or FileNode("", head, "", "", "")
        yield NodeTime(
            **shared_fields(node, NodeTime),
            **_time(device, group),
            calls=max(each.calls for each in group),
            kernels=", ".join(dict.fromkeys(each.op for each in group)),
            sources=list(dict.fromkeys(source for each in group for source in each.sources if node.id)),
        )


def _head(graph: ModelGraph, kernel: _Kernel) -> str:
    """The row that a kernel counts towards. Of fused nodes it is the one most like the kernel, or the first."""
    if kernel.op.startswith("Memcpy"):
        return COPIES
    ops = {each: graph.by_id[each].op_type for each in kernel.sources}
    return min(ops, key=lambda each: (not kernel.op.endswith(ops[each]), ops[each] in _MOVES), default=UNLINKED)


def _by_operator(kernels: list[_Kernel]) -> Iterator[OperatorTime]:
    for (op, device), group in sorted(grouped(kernels, lambda each: (each.op, each.device)).items()):
        yield OperatorTime(op, **_time(device, group), calls=sum(each.calls for each in group))


def _time(device: str, kernels: list[_Kernel]) -> dict[str, Any]:
    ms, measures = np.median(sum(each.ms for each in kernels)), "CPU time" if device == CPU else "submission time"
    return {"device": device, "ms": ms, "share": math.nan, "measures": measures}


def _ranked(kind: type[Any], rows: Iterable[Any]) -> pd.DataFrame:
    table = table_of(kind, sorted(rows, key=lambda row: -row.ms))
    return table.assign(share=table["ms"] / (table["ms"].sum() or 1))
