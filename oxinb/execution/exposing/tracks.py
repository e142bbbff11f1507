"""One provider's way through the pieces, with the values that it carries from each to the next."""

from contextlib import suppress
from dataclasses import dataclass

from onnx import ModelProto

from oxinb.errors import OxinbError
from oxinb.execution.exposing.float32 import widen
from oxinb.execution.exposing.pieces import ALONE, Piece, Pieces, Values
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.request import shapes_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, WorkerLost
from oxinb.runtime.session import WorkerSession


@dataclass
class Track:
    """After a `failure` it has no more values."""

    engine: Engine
    pieces: Pieces
    values: Values
    in_float32: bool = False
    failure: str = ""
    failure_alone: str = ""
    error: OxinbError | None = None  # behind `failure`

    def advance(self, piece: Piece) -> None:
        if self.failure:
            return
        try:
            self.values.update(self._run(*self.pieces.exposed(piece, self.values)))
        except (RuntimeFailure, WorkerLost) as error:
            self.failure, self.error = str(error), error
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
        with self._open(self.engine.declare(self.pieces.graph.derive(model), shapes_of(feeds))) as session:
            return session.run(feeds)[0]

    def _open(self, graph: ModelGraph) -> WorkerSession:
        own = self.engine.provider.optimization
        *earlier, last = (own != "none" and self.engine.execution.exposed_levels) or [own]
        for level in earlier:
            with suppress(RuntimeFailure):
                return WorkerSession(self.engine.with_options(optimization=level), graph)
        return WorkerSession(self.engine.with_options(optimization=last), graph)
