"""Finds the stretch of a model to leave on DirectML, so that it and the CPU together beat both."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from oxinb.advice.move import PIN, SPLIT, Move, Role, State
from oxinb.analyses.profile.kernels import Recording
from oxinb.analyses.profile.parts import Breakdown
from oxinb.execution.statistics import NOISE_BAND
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Array
from oxinb.rewrites.rule import Change
from oxinb.wording import count, shorten

_PROBE_BYTES = 4_000_000
_NOT_WORTH_A_STAGE = 0.01
_FAR_AHEAD_FACTOR = 2


@dataclass(frozen=True)
class Costs:
    """Milliseconds of each main node on either side, and of the copies at each gap before, between and after them."""

    cpu: Array
    directml: Array
    upload: Array
    download: Array


def measured_costs(
    graph: ModelGraph, on_cpu: Recording, cpu_ms: float, on_directml: Recording, breakdown: Breakdown
) -> Costs:
    """Work out each node's time on either side, and the time of the copies at each cut.

    Each side is scaled to a whole call without the profiler, which takes `cpu_ms` on the CPU.
    """
    crossing, stopwatch = _crossing_bytes(graph, on_directml), breakdown.stopwatch
    upload, download = (
        np.nan_to_num(ms(0) + crossing * np.maximum(ms(_PROBE_BYTES) - ms(0), 0) / _PROBE_BYTES)
        for ms in (stopwatch.upload_ms, stopwatch.download_ms)
    )
    inside = max(breakdown.unfused_ms - upload[0] - download[-1], 0)
    return Costs(_time_shares(graph, on_cpu) * cpu_ms, _time_shares(graph, on_directml) * inside, upload, download)


def best_stretch(costs: Costs) -> range | None:
    """Find the range of nodes to run on DirectML. None unless that is clearly faster than all on either side."""
    gained = np.concatenate([[0], np.cumsum(costs.cpu - costs.directml)])
    entering = gained + costs.upload
    gains = gained[1:] - costs.download[1:] - np.minimum.accumulate(entering[:-1])
    together = costs.cpu.sum() - gains.max()
    stop = len(gains) if gains.max() - gains[-1] < _NOT_WORTH_A_STAGE * together else int(np.argmax(gains)) + 1
    alone = min(costs.cpu.sum(), costs.upload[0] + costs.directml.sum() + costs.download[-1])
    return range(int(np.argmin(entering[:stop])), stop) if together * NOISE_BAND < alone else None


def _split_around(graph: ModelGraph, stretch: range) -> Change:
    nodes = graph.main_nodes
    first, last = (shorten(graph.file_nodes[nodes[at].name].name, 60) for at in (stretch[0], stretch[-1]))
    on_cpu = frozenset(name for at, node in enumerate(nodes) if at not in stretch for name in node.output if name)
    text = f"Run {count(len(stretch), 'node')} on DirectML, from '{first}' to '{last}', and the rest on the CPU."
    return Change(text, on_cpu=on_cpu)


def _propose(state: State) -> Change | None:
    on_cpu, on_directml, breakdown = state.lab.profile()
    stretch = best_stretch(measured_costs(state.graph, on_cpu, state.lab.cpu_ms, on_directml, breakdown))
    return _split_around(state.graph, stretch) if stretch else None


def _gain(state: State) -> float:
    """Expect more of a split the nearer the CPU's time is to DirectML's."""
    directml, cpu = state.lab.ms, state.lab.cpu_ms
    if (state.permissions and set(state.permissions) != {PIN}) or not (directml > 0 and cpu > 0):
        return 0
    return directml / min(directml, cpu) * (1.5 if cpu < _FAR_AHEAD_FACTOR * directml else 0.9)


def _positions(graph: ModelGraph) -> dict[str, int]:
    """Map each node's id to its position in the main graph. One in a subgraph has that of its If or Loop."""
    positions = dict[str, int]()
    for at, node in enumerate(graph.main_nodes):
        inner = (child.name for _, body in walk.bodies(node) for _, child in walk.nodes(body))
        positions |= dict.fromkeys([node.name, *inner], at)
    return positions


def _positions_of(positions: dict[str, int], sources: Sequence[str]) -> list[int]:
    return [positions[node_id] for node_id in sources if node_id in positions]


def _time_shares(graph: ModelGraph, recording: Recording) -> Array:
    """Return each main node's share of the profiled time. A copy counts towards the node that reads it."""
    ms, positions, ran = np.zeros(len(graph.main_nodes)), _positions(graph), recording.ran
    sources = {kernel.node.name: kernel.sources for kernel in recording.kernels if kernel.node}
    for kernel in recording.kernels:
        kernel_ms, places = (
            float(np.median(kernel.ms) + np.nan_to_num(kernel.gpu_ms)),
            _positions_of(positions, kernel.sources),
        )
        if kernel.is_copy and kernel.node:  # it is made for the node that reads it
            readers = (node.name for node, _ in ran.consumers(kernel.node.output[0]))
            kernel_ms = float(np.nan_to_num(kernel.copy_ms))
            places = _positions_of(positions, [node_id for name in readers for node_id in sources.get(name, ())])
        ms[places] += kernel_ms / max(len(places), 1)
    return ms / (ms.sum() or 1)


def _crossing_bytes(graph: ModelGraph, recording: Recording) -> Array:
    """Return for each gap between nodes the bytes of the values that are made before it and read after it."""
    nodes, positions = graph.main_nodes, _positions(graph)
    measured = {
        max(places): max(output.bytes or 0 for call in kernel.sizes for output in call.outputs)
        for kernel in recording.kernels
        if (places := _positions_of(positions, kernel.sources)) and any(call.outputs for call in kernel.sizes)
    }
    last_read = {name: at for at, node in enumerate(nodes) for name in walk.reads(node)}
    last_read |= dict.fromkeys(graph.outputs, len(nodes))
    made = dict.fromkeys(graph.inputs, -1) | {name: at for at, node in enumerate(nodes) for name in node.output}
    change = np.zeros(len(nodes) + 2)
    for name in (made.keys() & last_read.keys()) - graph.constants:
        at, inferred = made[name], graph.sized[name].bytes if name in graph.sized else None
        size = inferred or measured.get(at, 0)
        change[at + 1] += size
        change[last_read[name] + 1] -= size
    return np.cumsum(change)[:-1]


MOVE = Move(SPLIT, _propose, Role.SPEED, SPLIT, gain=_gain, cost=3)
