"""Runs a session of its own with the profiler on, and adds up what that recorded."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .live import Live, Setup, session_options
from .store import Store

_KERNEL = "_kernel_time"
_HOLDERS = ("If", "Loop", "Scan", "BeamSearch", "GreedySearch", "Sampling")

Kernel = tuple[tuple[str, ...], str, str, int, str]  # the names of the nodes around it, name, operator, index, provider


@dataclass
class _Call:
    kernel: Kernel
    start: int
    duration: int
    own: int
    sizes: Any
    inside: bool = False


def profile(store: Store, setup: Setup, feeds: dict[str, Any], runs: int) -> dict[str, Any]:
    """The graph as it ran, its kernels, and their own microseconds in each run after the first."""
    options = session_options(store, setup)
    with store.in_scratch_folder():
        graph_file = Path("graph.onnx")
        options.optimized_model_filepath = str(graph_file)
        options.add_session_config_entry("session.optimized_model_external_initializers_file_name", "weights.bin")
        options.enable_profiling = True
        options.profile_file_prefix = "profile"
        live = Live(store, setup, options)
        try:
            live.feed(feeds)
            for _ in range(runs + 1):
                live.call()
        finally:
            live.session.end_profiling()
        with next(Path().glob("profile*.json")).open(encoding="utf-8", errors="replace") as lines:
            recorded = list(_runs(json.loads(line.rstrip(", \r\n")) for line in lines if line.startswith("{")))[1:]
        kernels = list(dict.fromkeys(kernel for _, own, _ in recorded for kernel in own))
        sizes: dict[Kernel, Counter[Any]] = {kernel: Counter() for kernel in kernels}
        for (kernel, tensors), times in recorded[-1][2].items() if recorded else ():
            sizes[kernel][tensors] = times
        calls = [_by_kernel(each) for _, _, each in recorded]
        return {
            "graph": graph_file.read_bytes(),
            "kernels": kernels,
            "runs": np.array([whole for whole, _, _ in recorded], float),
            "own": np.array([[own[kernel] for _, own, _ in recorded] for kernel in kernels], float),
            "calls": np.array([[each[kernel] for each in calls] for kernel in kernels], float),
            "sizes": [list(sizes[kernel].items()) for kernel in kernels],
        }


def _runs(events: Iterable[dict[str, Any]]) -> Iterator[tuple[int, Counter[Kernel], Counter[tuple[Kernel, Any]]]]:
    """For each complete run: its duration, each kernel's own time, and its number of calls with each set of sizes."""
    calls: list[_Call] = []
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith(_KERNEL):
            about = event["args"]
            name = event["name"].removesuffix(_KERNEL)
            kernel = ((), name, about["op_name"], int(about["node_index"]), about["provider"])
            sizes = tuple(_tensors(about.get(f"{side}_type_shape", ())) for side in ("input", "output"))
            call = _Call(kernel, event["ts"], event["dur"], event["dur"], sizes)
            if about["op_name"] in _HOLDERS:
                _claim_bodies(call, calls)
            calls.append(call)
        elif event["name"] == "model_run":
            own: Counter[Kernel] = Counter()
            for call in calls:
                own[call.kernel] += max(call.own, 0)
            yield event["dur"], own, Counter((call.kernel, call.sizes) for call in calls)
            calls = []


def _tensors(listed: Iterable[dict[str, list[int]]]) -> tuple[tuple[str, tuple[int, ...]], ...]:
    return tuple((element, tuple(shape)) for each in listed for element, shape in each.items())


def _by_kernel(calls: Counter[tuple[Kernel, Any]]) -> Counter[Kernel]:
    return Counter(kernel for kernel, _ in calls.elements())


def _claim_bodies(holder: _Call, earlier: list[_Call]) -> None:
    """An event is written when it ends, so a holder follows the nodes of its bodies, whose time it includes."""
    for call in reversed(earlier):
        if call.start <= holder.start:
            break
        call.kernel = ((holder.kernel[1], *call.kernel[0]), *call.kernel[1:])
        holder.own -= 0 if call.inside else call.duration
        call.inside = True
