"""The pass through a model's pieces."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from oxinb.analyses.layers.damage import first_bad
from oxinb.analyses.layers.rows import OF_THE_REFERENCE, Rows, TensorRow, judge_tensors
from oxinb.analyses.layers.whole import run_whole
from oxinb.errors import OxinbError
from oxinb.execution.experiment import Experiment
from oxinb.execution.exposing.float32 import has_float16
from oxinb.execution.exposing.pieces import Piece, Pieces
from oxinb.execution.exposing.tracks import Track
from oxinb.execution.judging.difference import magnitude
from oxinb.execution.judging.judge import Judge, Untested
from oxinb.execution.judging.noise import Noise
from oxinb.execution.judging.opinion import Arbiter, Opinion, Side
from oxinb.model.inputs.request import Inputs
from oxinb.model.model import graph_of
from oxinb.remedies import Remedy
from oxinb.rows import rows_of, table_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.failures import RuntimeFailure, WorkerLost
from oxinb.wording import count

_COPIES_IN_WORKER = 6  # the runtime's arena and other layouts take several times the tensors' own size


@dataclass
class OutputRow:
    """A row of `LayerErrors.outputs`."""

    provider: str
    output: str
    type: str
    error: float
    exposed_error: float
    non_finite: int
    noise_tolerance: float = math.nan
    at_fault: str | None = None
    opinion: str = ""


@dataclass(frozen=True)
class Pass:
    """What one set of inputs showed, judged."""

    engines: list[Engine]
    table: pd.DataFrame
    outputs: pd.DataFrame
    absences: tuple[str, ...]
    notes: tuple[str, ...]
    opinion: Opinion | None  # on the first bad node

    @property
    def badness(self) -> tuple[bool, bool, float]:
        wrong = any(each["passed"].eq(False).any() for each in (self.table, self.outputs))
        errors = self.table["significant_error"].mask(self.table["turns_non_finite"], math.inf)
        return wrong, bool(self.absences), max([0.0, *errors.dropna(), *self.outputs["error"].dropna()])


class Lockstep:
    """Takes all providers through the model together, so that a tensor can be dropped once it is compared."""

    def __init__(self, experiment: Experiment, fed: Inputs, judge: Judge) -> None:
        self._report, self._judge = experiment.report, judge
        self._wholes = wholes = [run_whole(experiment, engine, fed) for engine in experiment.engines]
        self._pieces = pieces = Pieces(file := graph_of(experiment.model), fed.shapes)
        first, self._noise = wholes[0], Noise(file, fed.feeds)
        self._arbiters = {
            each.engine.provider.label: Arbiter(
                judge, self._noise, Side(first.engine, first.outputs), Side(each.engine, each.outputs)
            )
            for each in wholes[1:]
        }
        self._reference = Track(first.engine, pieces, fed.feeds)
        self._wide = None
        if has_float16(pieces.graph.proto):
            self._wide = Track(Engine.cpu(first.engine.host), pieces, fed.feeds, in_float32=True)
        self._rows = []
        for each in wholes[1:] or wholes:
            track = None if each is first or each.cause else Track(each.engine, pieces, fed.feeds)
            untested = (
                Untested.FELL_BACK
                if each.cause
                else Untested.NO_REFERENCE
                if first.cause
                else None
                if track
                else Untested.ONLY_PROVIDER
            )
            self._rows.append(Rows(judge, self._noise, each.engine, track, self._reference, untested))
        self._others = [each.track for each in self._rows if each.track] + ([self._wide] if self._wide else [])
        self._exposed_errors: dict[tuple[str, str], float] = {}

    def run(self, memory: float, *, isolated: bool) -> Pass:
        table, outputs = judge_tensors(self._judge, self._table(memory, isolated)), self._judge.table(self._outputs())
        opinion = None
        for row in rows_of(TensorRow, first_bad(table)):
            if row.error > 0 and row.finding not in OF_THE_REFERENCE:
                opinion = self._arbiters[row.provider].on_tensor(row.tensor)
        return Pass(
            [each.engine for each in self._wholes], table, outputs, (*self._absences(),), (*self._notes(),), opinion
        )

    def _table(self, memory: float, isolated: bool) -> pd.DataFrame:
        rows: list[TensorRow] = []
        done, total = 0, len(self._pieces.nodes)
        for piece in self._walk(memory / (1 + len(self._others) + isolated + _COPIES_IN_WORKER)):
            self._report(f"Comparing node {done + 1:,} of {total:,}", done / total)
            magnitudes = {name: magnitude(self._widest(name)) for name in piece.tensors}
            isolating = isolated and not self._wholes[0].cause
            by_provider = [each.of(piece, magnitudes, isolated=isolating) for each in self._rows]
            rows += [row for same_tensor in zip(*by_provider, strict=True) for row in same_tensor]
            self._compare_outputs(piece)
            done += len(piece.nodes)
        return table_of(TensorRow, rows)

    def _outputs(self) -> pd.DataFrame:
        first, rows = self._wholes[0], []
        for each in self._wholes[1:] or self._wholes:
            label = each.engine.provider.label
            comparable = each is not first and first.repeats and not (first.cause or each.cause)
            judgements = self._judge.outputs(first.outputs, each.outputs, self._noise if comparable else None)
            for name, judgement in judgements.items():
                judged = self._arbiters[label].confirm(name, judgement) if comparable else judgement
                found, exposed = judged.found, self._exposed_errors.get((label, name), math.nan)
                errors = (found.error, exposed) if comparable else (math.nan, math.nan)
                rows.append(
                    row := OutputRow(label, name, found.type, *errors, found.nan + found.inf, judged.noise_tolerance)
                )
                if comparable and judged.passed is False:
                    opinion = self._arbiters[label].on(name)
                    row.at_fault, row.opinion = opinion.at_fault, opinion.text
        return table_of(OutputRow, rows).assign(at_fault=pd.Series([row.at_fault for row in rows], dtype=object))

    def _absences(self) -> Iterator[str]:
        for whole in (each for each in self._wholes if each.cause):
            yield f"'{whole.engine.provider.label}' was not tested: it fell back to the CPU. {whole.cause}"
        for track in (each.track for each in self._rows if each.track):
            label = track.engine.provider.label
            if track.failure:
                yield (
                    f"'{label}' runs the model, and fails only when exposed, so later tensors were not tested. "
                    f"{track.failure} {Remedy.ISOLATE.words()}"
                )
            if track.isolated_failure:
                yield f"Some isolated errors of '{label}' are missing. {track.isolated_failure}"

    def _notes(self) -> Iterator[str]:
        if inner := len(self._pieces.graph.nodes) - len(self._pieces.nodes):
            yield (
                f"Tensors inside subgraphs cannot be exposed ({count(inner, 'node')}): "
                "each If, Loop or Scan is judged as one node."
            )
        if not self._wholes[0].repeats:
            yield "The model is random, so the outputs of the unexposed model could not be compared."
        if self._wide and self._wide.failure:
            yield "The model could not be run in float32, so magnitudes beyond float16's may be missing."

    def _walk(self, limit: float) -> Iterator[Piece]:
        """Yield each piece while every track holds its tensors."""
        try:
            for piece in self._reference.walk(limit):
                for track in self._others:
                    track.follow(piece, self._reference)
                yield piece
                for track in self._others:
                    track.forget(piece)
        except (RuntimeFailure, WorkerLost) as error:
            raise OxinbError(f"The reference runs the model, but not with its tensors exposed. {error}") from error

    def _widest(self, name: str) -> Any:
        return (self._wide if self._wide and not self._wide.failure else self._reference).values[name]

    def _compare_outputs(self, piece: Piece) -> None:
        wanted = self._wholes[0].outputs
        for each in self._rows:
            if each.track and not each.track.failure:
                for name in wanted.keys() & piece.tensors:
                    error = self._judge.output(name, wanted[name], each.track.values[name]).error
                    self._exposed_errors[each.engine.provider.label, name] = error
