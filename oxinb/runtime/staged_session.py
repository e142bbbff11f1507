"""A session for each stage, joined inside the worker."""

import contextlib
from collections.abc import Sequence

from oxinb.graph.graph import ModelGraph
from oxinb.graph.staged import Part, StagedGraph
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, Stage
from oxinb.runtime.session import WorkerSession


class StagedSession(WorkerSession):
    def bind(self) -> None:
        raise RuntimeFailure("Values cross to the CPU between stages, so nothing stays on the device.")

    def _open(self) -> None:
        assert isinstance(self._graph, StagedGraph)
        own = {} if self.engine.fell_back else self.engine.stages
        self._join([(each, own.get(each.name, self.engine)) for each in self._graph.parts])

    def _join(self, parts: Sequence[tuple[Part, Engine]]) -> list[WorkerSession]:
        host = self.engine.host
        with host.reserved(), contextlib.ExitStack() as until_linked:
            sessions = [
                until_linked.enter_context(
                    WorkerSession(engine, engine.declare(part.graph, part.graph.shapes), as_is=self._as_is)
                )
                for part, engine in parts
            ]
            with self._explained(Stage.CREATION, "could not join the stages"):
                stages = [
                    (session._handle, dict(part.inputs), dict(part.outputs), part.when)
                    for session, (part, _) in zip(sessions, parts, strict=True)
                ]
                cache = list(self._graph.cache if isinstance(self._graph, StagedGraph) else ())
                host.call("link", handle=self._handle, stages=stages, output_names=[*self._graph.outputs], cache=cache)
            self._generation = host.generation
        for plain in filter(None, (each.plain for each in sessions)):
            self._add(plain)
        self.create_ms = sum(each.create_ms for each in sessions)
        self.devices_used = {device for each in sessions for device in each.devices_used or [each.engine.runs_on]}
        return sessions


def open_session(engine: Engine, graph: ModelGraph, *, as_is: bool = False) -> WorkerSession:
    return (StagedSession if isinstance(graph, StagedGraph) else WorkerSession)(engine, graph, as_is=as_is)
