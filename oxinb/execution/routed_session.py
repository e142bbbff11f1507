"""Really runs a target's routing: its partitions on DirectML and the rest on the CPU, a session for each stage."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

from onnx import ModelProto

from oxinb.backends.tables.backend import TableBackend
from oxinb.backends.tables.target import Target, load_target
from oxinb.execution.timing import without_spinning
from oxinb.graph.cutting import cut, fed_values
from oxinb.graph.graph import ModelGraph
from oxinb.graph.staged import Part
from oxinb.placement.partitions import find_partitions
from oxinb.placement.prediction import route
from oxinb.runtime.providers import CPU, DIRECTML
from oxinb.runtime.staged_session import StagedSession
from oxinb.wording import count


class RoutedSession(StagedSession):
    def _open(self) -> None:
        assert self.engine.provider.target
        target = load_target(self.engine.provider.target)
        on_directml = without_spinning(self.engine.with_options(target=None, pin=False))  # it is pinned already
        engines = {DIRECTML: on_directml, CPU: on_directml.on_cpu("The target leaves these nodes to the CPU.")}
        graphs = ((device, self._graph.derive(proto)) for device, proto in _stages(self._graph, target))
        stages = self._join(
            [
                (Part(device, each, {n: n for n in each.inputs}, {n: n for n in each.outputs}), engines[device])
                for device, each in graphs
            ]
        )
        wanted = [stage for stage in stages if stage.engine.runs_on == DIRECTML]
        strays = sum(CPU in (stage.devices_used or ()) for stage in wanted)
        self.routing = (
            f"This is the routing of {target.name} on ONNX Runtime's kernels, not that backend itself: "
            f"{len(wanted):,} of {count(len(stages), 'stage')} on DirectML."
        ) + (f" In {strays:,} of those, the runtime itself keeps nodes on the CPU." if strays else "")


def _stages(file: ModelGraph, target: Target) -> Iterator[tuple[str, ModelProto]]:
    """Partitions that follow each other on one device share a stage. A subgraph runs where its holder does."""
    placed, devices = route(file, TableBackend(target))
    graph = placed.graph
    runs = itertools.groupby(find_partitions(graph.proto.graph, devices), key=lambda nodes: devices[nodes[0].name])
    stages = [(device, [node for nodes in partitions for node in nodes]) for device, partitions in runs]
    wanted = {*graph.outputs, *(name for _, nodes in stages for name in fed_values(graph, nodes))}
    types = graph.declared if graph.is_static else {n: replace(each, dims=None) for n, each in graph.declared.items()}
    for device, nodes in stages:
        if outputs := [name for node in nodes for name in node.output if name in wanted]:
            yield device, cut(graph, nodes, outputs, types)
    if constant := [name for name in graph.outputs if name in graph.weights]:
        last = cut(graph, [], constant, types)
        last.graph.initializer.extend(graph.weights[name] for name in constant)
        yield CPU, last
