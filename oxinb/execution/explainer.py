"""Adds to a provider's failure what `place` knows of the model, and the next step."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace

from oxinb.backends.protocol import Effect, WarningRow
from oxinb.errors import OxinbError
from oxinb.graph.graph import ModelGraph
from oxinb.graph.staged import StagedGraph
from oxinb.graph.values import Shape
from oxinb.model.inputs.request import InputRequest
from oxinb.model.model import Model
from oxinb.placement.place import place_on, placing_engine
from oxinb.placement.result import Placement
from oxinb.placement.rows import NodeRow
from oxinb.remedies import Remedy
from oxinb.rows import grouped, rows_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, Stage, WorkerLost, explain, is_over_ceiling
from oxinb.runtime.providers import CPU, DIRECTML, Provider
from oxinb.wording import listing, shorten

_MOST_FAULTS = 3


@dataclass(frozen=True)
class Explainer:
    """Explains failures of one graph on one engine. It predicts the placement, as the device has just failed."""

    engine: Engine
    graph: ModelGraph

    def __call__(self, error: RuntimeFailure | WorkerLost, shapes: Mapping[str, Shape]) -> None:
        """Add the likely cause and the next step to the error's message, in place. `shapes` are the inputs'."""
        on_cpu = self.engine.runs_on == CPU
        if isinstance(error, WorkerLost):
            if on_cpu or is_over_ceiling(error) or error.stage is None:
                return
        elif not error.is_about_model:
            return self._correct_if_foreseen(error, shapes)
        elif on_cpu and error.may_come_of_inputs:
            return
        placements, named = self._placements(shapes), error.nodes if isinstance(error, RuntimeFailure) else set()
        if error.stage is Stage.PLACEMENT:
            sentences = [detail for placement in placements for detail in placement.causes["detail"][:1]]
        elif on_cpu:
            sentences = _after_cpu_failure(placements, named, error.stage)
        else:
            sentences = []
            for placement in placements:
                sentences += (*_known_refusals(placement, named), *_missing_kernel(placement, error))
            error.is_foreseen = bool(sentences)
            sentences.append(str(Remedy.ADVISE if sentences or isinstance(self.graph, StagedGraph) else Remedy.ISOLATE))
        error.args = (" ".join([str(error), *sentences]),)

    def _correct_if_foreseen(self, error: RuntimeFailure, shapes: Mapping[str, Shape]) -> None:
        """Replace the message if it names a node with a known fault. DirectML can report one as a lack of memory."""
        if self.engine.runs_on == CPU or not error.nodes:
            return
        placements = self._placements(shapes)
        if faults := [text for found in placements for text in _known_refusals(found, error.nodes, only_named=True)]:
            said = f"The runtime said: {explain(error.raw, self.graph.file_names)}"
            error.args = (" ".join([f"{self.engine.title} failed.", *faults, str(Remedy.ADVISE), said]),)
            error.is_foreseen = True

    def _placements(self, shapes: Mapping[str, Shape]) -> list[Placement]:
        """Predict the placement of each graph that is meant for DirectML, or of every graph if the CPU failed."""
        engine, found = self.engine, []
        parts = [(engine, self.graph, shapes)]
        if isinstance(self.graph, StagedGraph):
            parts = [(engine.stages.get(part.name, engine), part.graph, part.graph.shapes) for part in self.graph.parts]
        for own, graph, fed in parts:
            if own.runs_on == DIRECTML or engine.runs_on == CPU:
                meant = replace(own.provider, target=None) if own.runs_on == DIRECTML else Provider(DIRECTML)
                with suppress(OxinbError):
                    sizes = InputRequest(graph, {}, {n: shape for n, shape in fed.items() if n in graph.inputs}).sizes()
                    found.append(place_on(placing_engine(meant, observe=False), Model("model", graph), sizes))
        return found


def _after_cpu_failure(placements: list[Placement], named: set[str], stage: Stage | None) -> list[str]:
    """Suggest DirectML if it would take the `named` node that the CPU cannot create; otherwise suggest advice."""
    refusals = [text for placement in placements for text in _known_refusals(placement, named, only_named=True)]
    taken = [row for placement in placements for row in _placed_nodes(placement, named) if row.device == DIRECTML]
    if refusals or not taken or stage is Stage.RUN:
        return [*refusals, str(Remedy.ADVISE)]
    return [f"DirectML has a kernel for {taken[0].op} '{shorten(taken[0].name, 50)}': run it there."]


def _placed_nodes(placement: Placement, ids: set[str]) -> list[NodeRow]:
    """List the placed nodes that come from these nodes of the file."""
    return [row for row in rows_of(NodeRow, placement.nodes) if ids.intersection(row.sources)]


def _known_refusals(placement: Placement, named: set[str], *, only_named: bool = False) -> Iterator[str]:
    """Yield a sentence for each known fault that makes DirectML refuse the model, those of `named` nodes first."""
    ids = {row.id for row in _placed_nodes(placement, named)}
    rows = [row for row in rows_of(WarningRow, placement.warnings) if row.kind is Effect.REFUSED]
    rows = sorted((row for row in rows if row.id in ids or not only_named), key=lambda row: row.id not in ids)
    for detail, same in list(grouped(rows, lambda row: row.detail).items())[:_MOST_FAULTS]:
        names = listing((f"{row.op} '{shorten(row.name, 50)}'" for row in same), most=2)
        yield f"A known fault may be the cause, in {names}: {detail}"


def _missing_kernel(placement: Placement, error: RuntimeFailure | WorkerLost) -> list[str]:
    """Say why DirectML left a node to the CPU, if the failure is that the CPU has no kernel for it either."""
    if not (isinstance(error, RuntimeFailure) and error.lacks_kernel):
        return []
    return [f"{row.detail} The CPU has no kernel for it either." for row in _placed_nodes(placement, error.nodes)[:1]]
