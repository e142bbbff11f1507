"""`profile`: where a run spends its time."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from oxinb.analyses.profile.kernels import Kernel, record
from oxinb.analyses.profile.parts import break_down
from oxinb.analyses.profile.result import COPIES, UNLINKED, NodeTime, OperatorTime, PartTime, Profile
from oxinb.arguments import amount, whole_number
from oxinb.errors import OxinbError
from oxinb.execution.experiment import open_experiment
from oxinb.execution.workload import Workload
from oxinb.graph.graph import FileNode, ModelGraph
from oxinb.model.inputs.given import Given
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.model import ModelLike, graph_of, load_model
from oxinb.paths import sparing
from oxinb.rows import grouped, shared_fields, table_of
from oxinb.runtime.failures import WorkerLost
from oxinb.runtime.providers import CPU, DIRECTML, ProviderLike

_MOST_RUNS = 1000
_MOVES = ("Transpose", "Reshape", "Cast")


@sparing()
def profile(
    model: ModelLike,
    provider: ProviderLike = CPU,
    inputs: Given = None,
    shapes: Shapes | None = None,
    *,
    runs: int = 10,
    seed: int = 0,
    budget: float = 60,
) -> Profile:
    """Time each node over `runs` runs, in a session of its own. A first run before those is dropped.

    The profiler slows a run down, so take latencies from `compare`. On DirectML graph fusion is turned off, and each
    node is also run alone and waited for, which gives its `gpu_ms`: the largest first, for `budget` seconds at most.
    """
    runs, budget, model = whole_number("runs", runs, _MOST_RUNS), amount("budget", budget), load_model(model)
    with open_experiment(model, Workload.of(model, inputs, shapes, seed), [provider]) as experiment:
        (engine,) = experiment.engines
        experiment.report("Profiling", 0)
        try:
            recording = record(engine, model, experiment.workload.first, runs)
        except OxinbError as error:
            if isinstance(error, WorkerLost):
                raise
            # A model that fails without the profiler too gets that failure, which is explained.
            with replace(experiment, fallback=bool(engine.fell_back), as_is=True) as plainly:
                plainly.start_all()
            raise
        kernels, run_ms = recording.kernels, recording.run_ms
        on_gpu = any(kernel.device == DIRECTML for kernel in kernels)
        breakdown = break_down(engine, recording, budget, experiment.report) if on_gpu else None
        return Profile(
            **experiment.about([engine]),
            provider=engine.provider.label,
            _asked_for=engine.provider._kind,
            fell_back=engine.fell_back or "",
            table=_ranked(NodeTime, _by_node(graph_of(model), kernels)),
            operators=_ranked(OperatorTime, _by_operator(kernels)),
            runs=len(run_ms),
            run_ms=float(np.median(run_ms)),
            kernel_share=float(np.median(sum(kernel.ms for kernel in kernels) / np.maximum(run_ms, 1e-3))),
            parts=table_of(PartTime, breakdown.parts if breakdown else ()),
            unfused_ms=breakdown.unfused_ms if breakdown else math.nan,
        )


def _by_node(graph: ModelGraph, kernels: list[Kernel]) -> Iterator[NodeTime]:
    for (key, device), group in grouped(kernels, lambda kernel: (_row_key(graph, kernel), kernel.device)).items():
        node = graph.file_nodes.get(key) or FileNode("", key, "", "", "")
        yield NodeTime(
            **shared_fields(node, NodeTime),
            **_time_columns(device, group),
            calls=max(kernel.calls for kernel in group),
            kernels=", ".join(dict.fromkeys(kernel.op for kernel in group)),
            sources=list(dict.fromkeys(source for kernel in group for source in kernel.sources if node.id)),
        )


def _row_key(graph: ModelGraph, kernel: Kernel) -> str:
    """Return the id of the row that a kernel counts towards: of fused nodes the one most like it, or the first."""
    if kernel.is_copy:
        return COPIES
    ops = {source: graph.by_id[source].op_type for source in kernel.sources}
    return min(ops, key=lambda source: (not kernel.op.endswith(ops[source]), ops[source] in _MOVES), default=UNLINKED)


def _by_operator(kernels: list[Kernel]) -> Iterator[OperatorTime]:
    for (op, device), group in sorted(grouped(kernels, lambda kernel: (kernel.op, kernel.device)).items()):
        yield OperatorTime(op, **_time_columns(device, group), calls=sum(kernel.calls for kernel in group))


def _time_columns(device: str, kernels: list[Kernel]) -> dict[str, Any]:
    ms = float(np.median(sum(kernel.ms for kernel in kernels)))
    measures = "CPU time" if device == CPU else "submission time"
    if not math.isnan(copy_ms := sum(kernel.copy_ms for kernel in kernels)):
        ms, measures = copy_ms, "copy time"
    timed = [kernel.gpu_ms for kernel in kernels if not math.isnan(kernel.gpu_ms)]
    gpu_ms = sum(timed) if timed else math.nan
    return {"device": device, "ms": ms, "share": math.nan, "measures": measures, "gpu_ms": gpu_ms}


def _ranked(kind: type[Any], rows: Iterable[Any]) -> pd.DataFrame:
    """Build the table, slowest first, with each row's share of the total."""
    table = table_of(kind, sorted(rows, key=lambda row: -row.total_ms))
    total = table["ms"] + table["gpu_ms"].fillna(0)
    return table.assign(share=total / (total.sum() or 1))
