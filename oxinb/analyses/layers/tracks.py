"""One provider's way through the pieces, with the values that it carries from each to the next."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from onnx import ModelProto

from oxinb.analyses.layers.float32 import widen
from oxinb.analyses.layers.pieces import ALONE, Piece, Pieces, Values
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.request import shapes_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, WorkerLost
from oxinb.runtime.providers import DIRECTML
from oxinb.runtime.session import WorkerSession


@dataclass
class Track:
    """After a `failure` it has no more values."""

    engine: Engine
    pieces: Pieces
    node_names: Mapping[str, str]
    values: Values
    in_float32: bool = False
    failure: str = ""
    failure_alone: str = ""

    def advance(self, piece: Piece) -> None:
        if self.failure:
            return
        try:
            self.values.update(self._run(*self.pieces.exposed(piece, self.values)))
        except (RuntimeFailure, WorkerLost) as error:
            self.failure = str(error)
            self.values.clear()

    def alone(self, piece: Piece, reference: Values) -> Values:
        """What each node gives when it is fed the reference's values."""
        try:
            found = self._run(*self.pieces.apart(piece, reference))
        except (RuntimeFailure, WorkerLost) as error:
            self.failure_alone = self.failure_alone or str(error)
            return {}
        return {name.removesuffix(ALONE): value for name, value in found.items()}

    def forget(self, piece: Piece) -> None:
        for name in piece.spent:
            self.values.pop(name, None)

    def _run(self, model: ModelProto, feeds: Values) -> Values:
        if not model.graph.output:
            return {}
        if self.in_float32:
            widen(model)
        copy = self.pieces.copy.derive(model)
        if self.engine.provider.pin:
            copy = copy.pinned(shapes_of(feeds))
        with self._open(copy) as session:
            return session.run(feeds)[0]

    def _open(self, copy: ModelGraph) -> WorkerSession:
        """DirectML can lose an exposed tensor, and then fails: by fusing an activation, or once it is a constant."""
        engine = self.engine
        if engine.runs_on == DIRECTML and engine.provider.optimization != "none":
            with suppress(RuntimeFailure):
                return WorkerSession(engine.with_options(optimization="basic"), copy, self.node_names)
            engine = engine.with_options(optimization="none")
        return WorkerSession(engine, copy, self.node_names)
