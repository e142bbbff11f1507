"""Compares providers tensor by tensor, in one pass through a model's pieces."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from oxinb.analyses.layers.damage import first_bad
from oxinb.analyses.layers.rows import WITH_REFERENCE_VALUES, RowBuilder, TensorRow, judge_tensors
from oxinb.analyses.layers.whole import WholeRun, run_whole
from oxinb.errors import OxinbError
from oxinb.execution.experiment import Experiment
from oxinb.execution.exposing.float32 import has_float16
from oxinb.execution.exposing.pieces import Piece, Pieces
from oxinb.execution.exposing.tracks import Track, empty_outputs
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
    """The judged result of one set of inputs. `absences` say what could not be tested."""

    engines: list[Engine]
    table: pd.DataFrame
    outputs: pd.DataFrame
    absences: tuple[str, ...]
    notes: tuple[str, ...]
    opinion: Opinion | None  # on the first bad node

    @property
    def has_failure(self) -> bool:
        return any(table["passed"].eq(False).any() for table in (self.table, self.outputs))

    @property
    def badness(self) -> tuple[bool, bool, float]:
        """A key by which the worst pass is the largest."""
        errors = self.table["significant_error"].mask(self.table["turns_non_finite"], math.inf)
        return self.has_failure, bool(self.absences), max([0.0, *errors.dropna(), *self.outputs["error"].dropna()])


def _why_untested(whole: WholeRun, reference: WholeRun) -> Untested | None:
    if whole.cause:
        return Untested.FELL_BACK
    if reference.cause:
        return Untested.NO_REFERENCE
    return Untested.ONLY_PROVIDER if whole is reference else None


class Lockstep:
    """Takes all providers through the model together, so that a tensor can be dropped once it is compared."""

    def __init__(self, experiment: Experiment, fed: Inputs, judge: Judge) -> None:
        self._report, self._judge = experiment.report, judge
        self._wholes = wholes = [run_whole(experiment, engine, fed) for engine in experiment.engines]
        self._pieces = pieces = Pieces(file := graph_of(experiment.model), fed.shapes)
        first, self._noise = wholes[0], Noise(file, fed.feeds)
        self._arbiters = {
            whole.engine.provider.label: Arbiter(
                judge, self._noise, Side(first.engine, first.outputs), Side(whole.engine, whole.outputs)
            )
            for whole in wholes[1:]
        }
        self._reference = Track(first.engine, pieces, fed.feeds)
        self._float32_track = None
        if has_float16(pieces.graph.proto):
            self._float32_track = Track(Engine.cpu(first.engine.host), pieces, fed.feeds, in_float32=True)
        self._builders = []
        for whole in wholes[1:] or wholes:
            track = None if whole is first or whole.cause else Track(whole.engine, pieces, fed.feeds)
            untested = _why_untested(whole, first)
            self._builders.append(RowBuilder(judge, self._noise, whole.engine, track, self._reference, untested))
        self._others = [*filter(None, (*(builder.track for builder in self._builders), self._float32_track))]
        self._exposed_errors: dict[tuple[str, str], float] = {}

    def run(self, memory: float, *, isolated: bool) -> Pass:
        """Compare every tensor and output, holding about `memory` bytes of tensors at a time."""
        table = judge_tensors(self._judge, self._tensor_table(memory, isolated))
        outputs = self._judge.table(self._output_table())
        opinion = None
        for row in rows_of(TensorRow, first_bad(table)):
            if row.error > 0 and row.finding not in WITH_REFERENCE_VALUES:
                opinion = self._arbiters[row.provider].on_tensor(row.tensor)
        return Pass(
            [whole.engine for whole in self._wholes], table, outputs, (*self._absences(),), (*self._notes(),), opinion
        )

    def _tensor_table(self, memory: float, isolated: bool) -> pd.DataFrame:
        rows: list[TensorRow] = []
        done, total = 0, len(self._pieces.nodes)
        for piece in self._walk(memory / (1 + len(self._others) + isolated + _COPIES_IN_WORKER)):
            self._report(f"Comparing node {done + 1:,} of {total:,}", done / total)
            magnitudes = {name: magnitude(self._most_exact_value(name)) for name in piece.tensors}
            isolating = isolated and not self._wholes[0].cause
            by_provider = [builder.of(piece, magnitudes, isolated=isolating) for builder in self._builders]
            rows += [row for same_tensor in zip(*by_provider, strict=True) for row in same_tensor]
            self._compare_outputs(piece)
            done += len(piece.nodes)
        return table_of(TensorRow, rows)

    def _output_table(self) -> pd.DataFrame:
        first, rows = self._wholes[0], []
        for whole in self._wholes[1:] or self._wholes:
            label = whole.engine.provider.label
            comparable = whole is not first and first.repeats and not (first.cause or whole.cause)
            judgements = self._judge.outputs(first.outputs, whole.outputs, self._noise if comparable else None)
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
        """Yield a sentence for each provider that was not tested, or only in part."""
        for whole in self._wholes:
            if whole.cause:
                yield f"'{whole.engine.provider.label}' was not tested: it fell back to the CPU. {whole.cause}"
        for track in (builder.track for builder in self._builders if builder.track):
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
        if self._float32_track and self._float32_track.failure:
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

    def _most_exact_value(self, name: str) -> Any:
        """Return a tensor from the run in float32 if there is one, or else from the reference."""
        wide = self._float32_track
        return (wide if wide and not wide.failure else self._reference).values[name]

    def _compare_outputs(self, piece: Piece) -> None:
        """Note each output's error with the tensors exposed, to be set beside that of the model as it is."""
        if empty_outputs(wanted := self._wholes[0].outputs):
            return  # a track leaves those out, so a difference need not come from fusion
        for builder in self._builders:
            if builder.track and not builder.track.failure:
                for name in wanted.keys() & piece.tensors:
                    error = self._judge.output(name, wanted[name], builder.track.values[name]).error
                    self._exposed_errors[builder.engine.provider.label, name] = error
