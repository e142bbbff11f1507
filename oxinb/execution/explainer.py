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
from oxinb.runtime.failures import RuntimeFailure, Stage, WorkerLost, is_over_ceiling
from oxinb.runtime.providers import CPU, DIRECTML, Provider
from oxinb.wording import listing, shorten

_MOST_FAULTS = 3


@dataclass(frozen=True)
class Explainer:
    """For the sessions of one graph on one engine. Placement is predicted, since the device has just failed."""

    engine: Engine
    graph: ModelGraph

    def __call__(self, error: RuntimeFailure | WorkerLost, shapes: Mapping[str, Shape]) -> None:
        """Changes the error's message. `shapes` are those of the inputs."""
        on_cpu = self.engine.runs_on == CPU
        if isinstance(error, WorkerLost):
            if on_cpu or is_over_ceiling(error) or error.stage is None:
                return
        elif not error.is_about_model or (on_cpu and error.may_come_of_inputs):
            return
        placements, named = self._placements(shapes), error.nodes if isinstance(error, RuntimeFailure) else set()
        if error.stage is Stage.PLACEMENT:
            said = [detail for each in placements for detail in each.causes["detail"][:1]]
        elif on_cpu:
            said = [text for each in placements for text in _refusals(each, named, only_named=True)]
            taken = [row for each in placements for row in _named(each, named) if row.device == DIRECTML]
            if said or not taken or error.stage is Stage.RUN:
                said.append(Remedy.ADVISE.words())
            else:
                said.append(f"DirectML has a kernel for {taken[0].op} '{shorten(taken[0].name, 50)}': run it there.")
        else:
            said = [text for each in placements for text in (*_refusals(each, named), *_without_kernel(each, error))]
            error.is_foreseen = bool(said)
            said.append(str(Remedy.ADVISE if said or isinstance(self.graph, StagedGraph) else Remedy.ISOLATE))
        error.args = (" ".join([str(error), *said]),)

    def _placements(self, shapes: Mapping[str, Shape]) -> list[Placement]:
        """Of each graph that is meant for DirectML, or for the CPU if that is what failed."""
        engine, found = self.engine, []
        parts = [(engine, self.graph, shapes)]
        if isinstance(self.graph, StagedGraph):
            parts = [(engine.stages.get(each.name, engine), each.graph, each.graph.shapes) for each in self.graph.parts]
        for own, graph, fed in parts:
            if own.runs_on == DIRECTML or engine.runs_on == CPU:
                meant = replace(own.provider, target=None) if own.runs_on == DIRECTML else Provider(DIRECTML)
                with suppress(OxinbError):
                    sizes = InputRequest(graph, {}, {n: each for n, each in fed.items() if n in graph.inputs}).sizes()
                    found.append(place_on(placing_engine(meant, observe=False), Model("model", graph), sizes))
        return found


def _named(placement: Placement, ids: set[str]) -> list[NodeRow]:
    """The placed nodes that come from these nodes of the file."""
    return [row for row in rows_of(NodeRow, placement.nodes) if ids.intersection(row.sources)]


def _refusals(placement: Placement, named: set[str], *, only_named: bool = False) -> Iterator[str]:
    """The warnings of a refusal: first those for a node that the failure names."""
    ids = {row.id for row in _named(placement, named)}
    rows = [row for row in rows_of(WarningRow, placement.warnings) if row.kind is Effect.REFUSED]
    rows = sorted((row for row in rows if row.id in ids or not only_named), key=lambda row: row.id not in ids)
    for detail, same in list(grouped(rows, lambda row: row.detail).items())[:_MOST_FAULTS]:
        names = listing((f"{row.op} '{shorten(row.name, 50)}'" for row in same), most=2)
        yield f"A known fault fits {names}: {detail}"


def _without_kernel(placement: Placement, error: RuntimeFailure | WorkerLost) -> list[str]:
    """Why DirectML left a node to the CPU, which has no kernel for it either."""
    if not (isinstance(error, RuntimeFailure) and error.lacks_kernel):
        return []
    return [f"{row.detail} The CPU has no kernel for it either." for row in _named(placement, error.nodes)[:1]]
