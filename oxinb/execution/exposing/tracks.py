"""Takes one provider through a model's pieces, carrying the values from each piece to the next."""

import copy
from collections.abc import Iterator
from contextlib import suppress

from onnx import ModelProto

from oxinb.activity import stop_if_cancelled
from oxinb.execution.exposing.float32 import widen, widened_value
from oxinb.execution.exposing.pieces import ISOLATED, Piece, Pieces, Values
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.model.inputs.request import shapes_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, WorkerLost
from oxinb.runtime.providers import CPU
from oxinb.runtime.session import WorkerSession


def empty_outputs(outputs: Values) -> list[str]:
    """Name the tensors that have no elements."""
    return [name for name, value in outputs.items() if getattr(value, "size", None) == 0]


class Track:
    """One provider's progress through the pieces. It either leads, with `walk`, or follows another track.

    values: the tensors that it holds now.
    failure, isolated_failure: why `follow` or `run_isolated` failed, if either has.
    """

    def __init__(self, engine: Engine, pieces: Pieces, feeds: Values, *, in_float32: bool = False) -> None:
        self.engine, self.pieces, self._in_float32 = engine, pieces, in_float32
        self.values: Values = {}
        self.failure = self.isolated_failure = ""
        self._take(feeds)

    def walk(self, limit: float) -> Iterator[Piece]:
        """Run pieces of up to `limit` bytes, and yield each while `values` holds its tensors.

        Raises RuntimeFailure or WorkerLost.
        """
        for piece in self.pieces.within(limit):
            stop_if_cancelled()
            self._advance(piece)
            self.pieces.note_sizes(self.tensors_of(piece))
            yield piece
            self.forget(piece)

    def follow(self, piece: Piece, leader: "Track") -> None:
        """Run the piece that the leader is at, or copy its values if they are random. A failure ends this track."""
        if self.failure:
            return
        try:
            if piece.random:
                self._take(leader.tensors_of(piece))
            else:
                self._advance(piece)
        except (RuntimeFailure, WorkerLost) as error:
            self.failure = str(error)
            self.values.clear()

    def run_isolated(self, piece: Piece, reference: Values) -> Values:
        """Return what each node gives when it is fed the reference's values. Empty if the piece fails."""
        try:
            outputs = self._run(*self.pieces.isolated(piece, reference))
        except (RuntimeFailure, WorkerLost) as error:
            self.isolated_failure = self.isolated_failure or str(error)
            return {}
        return {name.removesuffix(ISOLATED): value for name, value in outputs.items()}

    def tensors_of(self, piece: Piece) -> Values:
        return {name: self.values[name] for name in piece.tensors}

    def forget(self, piece: Piece) -> None:
        """Drop the values that no later piece reads."""
        for name in piece.spent:
            self.values.pop(name, None)

    def _take(self, values: Values) -> None:
        self.values |= {name: widened_value(value) if self._in_float32 else value for name, value in values.items()}

    def _advance(self, piece: Piece) -> None:
        self.values |= self._run(*self.pieces.exposed(piece, self.values))

    def _run(self, model: ModelProto, feeds: Values) -> Values:
        if not model.graph.output:
            return {}
        if self._in_float32:
            widen(model)
        with self._open(self.engine.declare(self.pieces.graph.derive(model), shapes_of(feeds))) as session:
            outputs = session.run(feeds)[0]
        if self.engine.runs_on == CPU or not (empty := empty_outputs(outputs)):
            return outputs
        # Beside an empty output DirectML leaves the others unwritten, and their nodes would be blamed for it.
        # A node that gives the whole model such an output is to blame, so its values stay.
        causes = (self.pieces.graph.producers[name] for name in empty if name in self.pieces.graph.outputs)
        model = copy.deepcopy(model)
        walk.remove_named(model.graph.output, {*empty, *(name for node in causes for name in node.output)})
        return outputs | self._run(model, feeds)

    def _open(self, graph: ModelGraph) -> WorkerSession:
        """Create a session at the first optimisation level that the provider accepts for an exposed graph."""
        own = self.engine.provider.optimization
        *earlier, last = (own != "none" and self.engine.execution.exposed_levels) or [own]
        for level in earlier:
            with suppress(RuntimeFailure):
                return WorkerSession(self.engine.with_options(optimization=level), graph)
        return WorkerSession(self.engine.with_options(optimization=last), graph)
