"""Runs a model as a target would route it: its partitions on DirectML, and the rest on the CPU."""

import itertools
from dataclasses import replace

from onnx import ModelProto

from oxinb.backends.tables.backend import TableBackend
from oxinb.backends.tables.target import Target, load_target
from oxinb.execution.timing import without_spinning
from oxinb.graph.cutting import cut_into_stages
from oxinb.graph.graph import ModelGraph
from oxinb.graph.staged import Part
from oxinb.placement.partitions import find_partitions
from oxinb.placement.prediction import route
from oxinb.runtime.providers import CPU, DIRECTML
from oxinb.runtime.staged_session import StagedSession
from oxinb.wording import count


class RoutedSession(StagedSession):
    """A session for each stage of the routing of the provider's `target`."""

    def _open(self) -> None:
        assert self.engine.provider.target
        target = load_target(self.engine.provider.target)
        on_directml = without_spinning(self.engine.with_options(target=None, pin=False))  # it is pinned already
        engines = {DIRECTML: on_directml, CPU: on_directml.on_cpu("The target leaves these nodes to the CPU.")}
        stages = self._join(
            [
                (Part.with_own_names(device, self._graph.derive(proto)), engines[device])
                for device, proto in _stages(self._graph, target)
            ]
        )
        wanted = [stage for stage in stages if stage.engine.runs_on == DIRECTML]
        self.routing = (
            f"This is the routing of {target.name} on ONNX Runtime's kernels, not that backend itself: "
            f"{len(wanted):,} of {count(len(stages), 'stage')} on DirectML."
        )
        if mixed := sum(CPU in (stage.devices_used or ()) for stage in wanted):
            self.routing += f" In {mixed:,} of those, the runtime itself keeps nodes on the CPU."


def _stages(file: ModelGraph, target: Target) -> list[tuple[str, ModelProto]]:
    """Cut the model into stages, each with its device.

    Partitions that follow each other on one device share a stage. A subgraph runs where its holder does.
    """
    placed, devices = route(file, TableBackend(target))
    graph = placed.graph
    runs = itertools.groupby(find_partitions(graph.proto.graph, devices), key=lambda nodes: devices[nodes[0].name])
    stages = [(device, [node for nodes in partitions for node in nodes]) for device, partitions in runs]
    stages.append((CPU, []))  # for any outputs that are weights
    types = graph.declared if graph.is_static else {n: replace(own, dims=None) for n, own in graph.declared.items()}
    models = cut_into_stages(graph, [nodes for _, nodes in stages], types)
    return [(device, model) for (device, _), model in zip(stages, models, strict=True) if model.graph.output]
