"""Splits a call on DirectML into upload, GPU work, CPU nodes, dispatch and download."""

import math
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
from onnx import NodeProto

from oxinb.activity import Report
from oxinb.analyses.profile.kernels import Call, Kernel, Recording
from oxinb.analyses.profile.result import Part, PartTime
from oxinb.analyses.profile.stopwatch import Stopwatch
from oxinb.backends.directml.queries import host_inputs
from oxinb.graph import walk
from oxinb.graph.operators import SHAPE_OPERATORS
from oxinb.graph.values import Array, declaration
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure
from oxinb.runtime.host import local_host
from oxinb.runtime.providers import CPU
from oxinb.runtime.session import WorkerSession, run_once

_RUN_SECONDS = 0.3


@dataclass(frozen=True)
class Breakdown:
    """The `parts` of a call. They should add up to `unfused_ms`, a call without fusion or profiler."""

    parts: list[PartTime]
    unfused_ms: float
    stopwatch: Stopwatch


def break_down(engine: Engine, recording: Recording, budget: float, report: Report) -> Breakdown:
    """Measure the parts of a call, and fill in the kernels' `gpu_ms`, `dispatch_ms` and `copy_ms`.

    Kernels are timed alone, those with the most bytes first, until `budget` seconds are spent.
    """
    deadline, stopwatch = time.monotonic() + budget, Stopwatch(engine, recording.ran)
    with WorkerSession(engine.with_options(fusion=False), recording.file) as session:
        session.run(recording.feeds)
        blocks, together = [session.time(_RUN_SECONDS / 3) for _ in range(3)], {}
        with suppress(RuntimeFailure):  # such as where the sizes of the outputs change from run to run
            together = session.time_waits({}, _RUN_SECONDS, copies=False)
    on_gpu = [kernel for kernel in recording.kernels if kernel.device != CPU and not kernel.is_copy]
    computed = _host_values(recording, [kernel.node for kernel in on_gpu if kernel.node])
    on_gpu.sort(key=lambda kernel: -sum(call.bytes * call.times for call in kernel.sizes))
    for number, kernel in enumerate(on_gpu):
        report("Timing each node on the device", number / len(on_gpu))
        if kernel.op in SHAPE_OPERATORS or (kernel.node and any(walk.bodies(kernel.node))):  # bodies have own rows
            kernel.gpu_ms = 0
        elif kernel.node and (values := _known_inputs(recording, kernel.node, computed)) is not None:
            late = time.monotonic() > deadline
            times = (call.times * stopwatch.node_ms(kernel.node, call, values, if_known=late) for call in kernel.sizes)
            kernel.dispatch_ms, kernel.gpu_ms = sum(times, np.zeros(2)).tolist()
    total = dict.fromkeys(Part, 0.0)
    for part, ms in _measured_parts(recording, on_gpu, stopwatch):
        total[part] += 0 if math.isnan(ms) else ms
    if together:
        total |= _split_whole_call(total, recording, together["submit"], together["wait"])
    unfused_ms = float(np.median(np.concatenate(blocks)))
    return Breakdown([PartTime(part, ms, ms / unfused_ms) for part, ms in total.items()], unfused_ms, stopwatch)


def _split_whole_call(alone: dict[Part, float], recording: Recording, submit: float, wait: float) -> dict[Part, float]:
    """Split a call whose inputs and outputs stay on the device into dispatch and GPU work.

    This replaces the sums of the nodes timed `alone`, since light nodes take longer that way.
    """
    copies = [kernel for kernel in recording.kernels if kernel.is_copy]
    both = max(submit + wait - alone[Part.CPU] - float(np.nansum([copy.copy_ms for copy in copies])), 0)
    work = min(wait, both)
    if any(copy.op == "MemcpyToHost" for copy in copies) and alone[Part.GPU]:  # each waits for the work before it
        work = max(work, both * alone[Part.GPU] / (alone[Part.GPU] + alone[Part.DISPATCH]))
    return {Part.GPU: work, Part.DISPATCH: both - work}


def _measured_parts(recording: Recording, on_gpu: list[Kernel], stopwatch: Stopwatch) -> Iterator[tuple[Part, float]]:
    """Yield each measured time with its part of the call.

    The profiler's time for a copy is not used, because it includes the wait for all the work before it.
    """
    for kernel in filter(lambda kernel: kernel.is_copy, recording.kernels):
        part = Part.UPLOAD if kernel.op == "MemcpyFromHost" else Part.DOWNLOAD
        ms = stopwatch.upload_ms if part is Part.UPLOAD else stopwatch.download_ms
        kernel.copy_ms = sum(call.times * ms(call.bytes // 2) for call in kernel.sizes)
        yield part, kernel.copy_ms
    on_cpu = [kernel for kernel in recording.kernels if kernel.device == CPU and not kernel.is_copy]
    yield Part.CPU, _profiled_ms(on_cpu)
    # The profiler's own work is in its times for dispatch, so they only say what the nodes not timed alone add.
    timed = [kernel for kernel in on_gpu if not math.isnan(kernel.dispatch_ms)]
    share = sum(kernel.dispatch_ms for kernel in timed) / _profiled_ms(timed) if _profiled_ms(timed) else 1
    yield Part.DISPATCH, share * _profiled_ms(on_gpu)
    yield from ((Part.GPU, kernel.gpu_ms) for kernel in on_gpu)
    ran, fed, made = recording.ran, dict[str, int](), dict[str, int]()
    for node, call in ((kernel.node, call) for kernel in on_gpu if kernel.node for call in kernel.sizes):
        on_host = _host_input_names(recording, node)
        for name in node.input:
            if name in recording.feeds and name not in on_host:
                fed[name] = getattr(recording.feeds[name], "nbytes", 0)
        made |= _output_bytes(node, call)
    if fed:
        yield Part.UPLOAD, stopwatch.upload_ms(sum(fed.values()))
    if sizes := [made[name] for name in ran.outputs if name in made]:
        yield Part.DOWNLOAD, stopwatch.download_ms(sum(sizes))


def _profiled_ms(kernels: list[Kernel]) -> float:
    return float(np.median(sum(kernel.ms for kernel in kernels)))


def _output_bytes(node: NodeProto, call: Call) -> dict[str, int]:
    return {name: output.bytes or 0 for name, output in zip(filter(None, node.output), call.outputs, strict=False)}


def _known_inputs(recording: Recording, node: NodeProto, computed: dict[str, Array]) -> dict[str, Array] | None:
    """Return a node's small weights and its host inputs, such as Slice's ends. None if one of those is unknown."""
    found = {name: value for name in node.input if (value := recording.ran.constant(name)) is not None}
    found |= {name: computed[name] for name in _host_input_names(recording, node) if name in computed}
    return found if found.keys() >= set(_host_input_names(recording, node)) else None


def _host_input_names(recording: Recording, node: NodeProto) -> list[str]:
    """List the inputs that DirectML reads on the host, because they describe the node's work."""
    site = recording.ran.site(node)
    return [node.input[at] for at in host_inputs(site) if site.has_input(at)]


def _host_values(recording: Recording, nodes: list[NodeProto]) -> dict[str, Array]:
    """Get the values of the nodes' host inputs from a run on the CPU. Those inside a subgraph cannot be read."""
    file, sources = recording.file, {}
    for name in (name for node in nodes for name in _host_input_names(recording, node)):
        maker = recording.ran.producers.get(name)
        sources[name] = maker.input[0] if maker and maker.op_type.startswith("Memcpy") else name
    made = {name for node in file.main_nodes for name in node.output}
    values = dict(recording.feeds)
    if wanted := sorted((set(sources.values()) & made) - recording.ran.weights.keys()):
        proto = file.edit()
        del proto.graph.output[:]
        proto.graph.output.extend(declaration(name, None) for name in wanted)
        with suppress(RuntimeFailure):
            values |= run_once(
                replace(Engine.cpu(local_host(), "basic"), reuses_buffers=False), file.derive(proto), recording.feeds
            )
    return {name: values[source] for name, source in sources.items() if source in values}
