"""Decides each node's device: by asking the runtime, by prediction, or from a table."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

from oxinb.backends.protocol import Backend, Effect
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import Shape
from oxinb.model.model import Model, graph_of
from oxinb.placement.extraction import extract
from oxinb.placement.observation import observe
from oxinb.placement.optimised.placed_graph import PlacedGraph
from oxinb.placement.prediction import predict, route
from oxinb.placement.rows import Source
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, WorkerLost
from oxinb.runtime.providers import WINDOWSML


@dataclass(frozen=True)
class Placer:
    """A placement keeps it, to make the placed graph again with its weights when a partition is taken out."""

    engine: Engine
    backend: Backend
    model: Model
    shapes: Mapping[str, Shape]

    def decide(self, *, with_weights: bool = False) -> tuple[Source, PlacedGraph, dict[str, str]]:
        """The placed graph has the shapes that are fed, and the devices are by id."""
        file = graph_of(self.model)
        file = file.without_weights if self.backend.target and not with_weights else file
        try:
            source, placed, devices = self._decide(self.engine.declare(file, self.shapes), with_weights)
        except RuntimeFailure as failure:
            if not (foreseen := self._foreseen(file, failure)):
                message = f"The runtime cannot load '{self.model.name}'. {self._explain(failure.raw)}"
                raise RuntimeFailure(" ".join([message, *self._stand_in()]), failure.raw) from None
            source, (placed, devices) = Source.PREDICTED, foreseen
        except WorkerLost as lost:
            if self.engine.execution.is_plugin:  # nothing can be predicted in its place
                lost.args = (f"{self.engine.title} could not place '{self.model.name}'. {lost}",)
            raise
        return source, replace(placed, graph=placed.graph.with_shapes(self.shapes)), devices

    def extract(self, ids: Collection[str], name: str) -> Model:
        return extract(self.model, self.decide(with_weights=True)[1], ids, name)

    def failure(self, source: Source, placed: PlacedGraph) -> str:
        """Say why no session could be created. Empty if one was."""
        who = self.engine.title if source is Source.OBSERVED else "The CPU"
        return f"{who} cannot create a session of this model. {self._explain(placed.failure)}" if placed.failure else ""

    def notes(self, source: Source, placed: PlacedGraph) -> list[str]:
        notes = self.backend.notes(self.engine.host.facts["runtime"] if source is Source.OBSERVED else None)
        if placed.failure:
            notes.append(self.failure(source, placed))
        if not (placed.optimised or self.backend.target):
            notes.append("The runtime wrote no optimised graph, so these are the file's own nodes.")
        return [*notes, *self._stand_in()]

    def _foreseen(self, file: ModelGraph, failure: RuntimeFailure) -> tuple[PlacedGraph, dict[str, str]] | None:
        """The file's own nodes, where the runtime will not load one that has a known fault."""
        if self.engine.execution.is_plugin or not failure.nodes:
            return None
        placed, devices = route(file.with_shapes(self.shapes), self.backend)
        warnings = self.backend.warnings(placed.graph, failure.nodes, placed.names(file))
        is_known = any(row.kind is Effect.REFUSED for row in warnings)
        return (replace(placed, failure=failure.raw), devices) if is_known else None

    def _stand_in(self) -> list[str]:
        if self.engine.provider.runtime != WINDOWSML or self.engine.host.is_windowsml:
            return []
        version = self.engine.host.facts["runtime"]
        return [f"ONNX Runtime {version} read the model, in place of Windows ML's. 'oxinb setup windowsml' adds that."]

    def _decide(self, file: ModelGraph, with_weights: bool) -> tuple[Source, PlacedGraph, dict[str, str]]:
        engine = self.engine
        if self.backend.target:
            return Source.PREDICTED, *route(file, self.backend)
        if engine.adapter:
            try:
                return Source.OBSERVED, *observe(engine, file, with_weights=with_weights)
            except RuntimeFailure as failure:
                if not failure.lacks_operator or engine.execution.is_plugin:
                    raise
                engine = engine.on_cpu(str(failure))
        return Source.PREDICTED, *predict(engine, file, self.backend, with_weights=with_weights)

    def _explain(self, raw: str) -> str:
        return self.engine.execution.explain(raw, graph_of(self.model).file_names)
