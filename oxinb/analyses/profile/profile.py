"""`profile`: which of the file's nodes a run spends its time in."""

from typing import Any

import numpy as np
import pandas as pd
from onnx import ModelProto

from oxinb.activity import progress
from oxinb.analyses.compare.compare import placement_for
from oxinb.analyses.profile.links import kernel_sources, plainly_named
from oxinb.analyses.profile.result import COPIES, UNLINKED, Profile
from oxinb.backends.devices import engines_for
from oxinb.errors import OxinbError
from oxinb.execution.workload import working_inputs
from oxinb.model.inputs.given import Given
from oxinb.model.inputs.request import Inputs
from oxinb.model.inputs.sizes import Shapes
from oxinb.model.model import Model, ModelLike, load
from oxinb.results.provenance import Provenance
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, explain
from oxinb.runtime.providers import CPU, ProviderLike, labelled, short_name
from oxinb.runtime.session import to_wire

_MOST_RUNS = 1000
_MOVES = ("Transpose", "Reshape", "Cast")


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
    if not (isinstance(runs, int | np.integer) and 1 <= runs <= _MOST_RUNS):
        raise OxinbError(f"runs is a whole number from 1 to {_MOST_RUNS:,}, not {runs!r}.")
    model = load(model)
    fed = working_inputs(model._copy, inputs, shapes, seed)
    with progress() as report:
        report("Starting the worker", 0)
        (engine,) = engines_for(labelled([provider]))
        report("Profiling", 0.1)
        recorded, sources = _record(engine, model, fed, int(runs))
        kernels = pd.DataFrame(
            [(op, short_name(device)) for _, _, op, _, device in recorded["kernels"]], columns=["kernel", "device"]
        )
        kernels["sources"] = pd.Series(sources, dtype=object)
        shape = (len(kernels), len(recorded["runs"]))
        ms, calls = recorded["own"].reshape(shape) / 1e3, recorded["calls"].reshape(shape).mean(axis=1)
        report("Placing the nodes", 0.8)
        return Profile(
            model=model.name,
            _model_notes=model.notes,
            provenance=Provenance.of([engine]),
            provider=engine.provider.label,
            fell_back=engine.fell_back or "",
            table=_by_node(model, kernels, ms, calls),
            operators=_by_operator(kernels, ms, calls),
            runs=len(recorded["runs"]),
            run_ms=float(np.median(recorded["runs"])) / 1e3,
            kernel_share=float(np.median(ms.sum(axis=0) * 1e3 / np.maximum(recorded["runs"], 1))),
            inputs=fed.table,
            placement=placement_for([engine], model, fed),
        )


def _record(engine: Engine, model: Model, fed: Inputs, runs: int) -> tuple[dict[str, Any], list[list[str]]]:
    copy, renamed = plainly_named(model._copy.pinned(fed.shapes) if engine.provider.pin else model._copy)
    feeds = {renamed.get(name, name): to_wire(value) for name, value in fed.feeds.items()}
    try:
        with engine.host.reserved():
            setup = engine.with_options(fusion=False).setup(copy)
            recorded = engine.host.call("profile", "profiling the model", setup=setup, feeds=feeds, runs=runs)
    except RuntimeFailure as failure:
        cause = explain(failure.raw, model._file_names)
        raise OxinbError(f"{engine.title} could not profile '{model.name}'. {cause} {fed.hint()}".strip()) from None
    if not len(recorded["runs"]):
        raise OxinbError(
            "The profiler keeps a million events, and two runs of this model make more. "
            "Pass inputs= that make its loops shorter."
        )
    ran = ModelProto.FromString(recorded["graph"]).graph
    return recorded, kernel_sources(copy.proto.graph, ran, recorded["kernels"])


def _by_node(model: Model, kernels: pd.DataFrame, ms: Any, calls: Any) -> pd.DataFrame:
    heads = [_head(model, *each) for each in zip(kernels["kernel"], kernels["sources"], strict=True)]
    rows = []
    for (head, device), group in kernels.assign(head=heads).groupby(["head", "device"], sort=False):
        node = model._nodes.get(str(head), {"id": "", "name": head, "op": "", "graph": ""})
        rows.append(
            {
                **node,
                "device": device,
                "ms": np.median(ms[group.index].sum(axis=0)),
                "calls": calls[group.index].max(),
                "kernels": ", ".join(dict.fromkeys(group["kernel"])),
                "sources": list(dict.fromkeys(i for each in group["sources"] for i in each if node["id"])),
            }
        )
    return _ranked(rows, ["id", "name", "op", "graph", "device"], ["calls", "kernels", "sources"])


def _head(model: Model, kernel: str, sources: list[str]) -> str:
    """The row that a kernel counts towards. Of fused nodes it is the one most like the kernel, or the first."""
    if kernel.startswith("Memcpy"):
        return COPIES
    ops = {each: model._nodes[each]["op"] for each in sources}
    return min(sources, key=lambda each: (not kernel.endswith(ops[each]), ops[each] in _MOVES), default=UNLINKED)


def _by_operator(kernels: pd.DataFrame, ms: Any, calls: Any) -> pd.DataFrame:
    rows = [
        {"op": op, "device": device, "ms": np.median(ms[each.index].sum(axis=0)), "calls": calls[each.index].sum()}
        for (op, device), each in kernels.groupby(["kernel", "device"])
    ]
    return _ranked(rows, ["op", "device"], ["calls"])


def _ranked(rows: list[dict[str, Any]], before: list[str], after: list[str]) -> pd.DataFrame:
    table = pd.DataFrame(rows, columns=[*before, "ms", "share", "measures", *after]).astype({"ms": float})
    table["share"] = table["ms"] / (table["ms"].sum() or 1)
    table["measures"] = ["CPU time" if device == CPU else "submission time" for device in table["device"]]
    return table.sort_values("ms", ascending=False, kind="stable", ignore_index=True)
