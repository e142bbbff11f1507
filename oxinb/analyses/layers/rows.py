"""Builds the rows of `LayerErrors.table`, a piece at a time."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from onnx import NodeProto

from oxinb.activity import stop_if_cancelled
from oxinb.analyses.layers.damage import is_leap
from oxinb.analyses.layers.origins import makes_non_finite
from oxinb.analyses.layers.significance import Significance
from oxinb.execution.exposing.pieces import Piece, Values
from oxinb.execution.exposing.tracks import Track
from oxinb.execution.judging.difference import Difference, difference, without_reference
from oxinb.execution.judging.judge import Judge, Untested
from oxinb.execution.judging.noise import Noise, is_quantised
from oxinb.execution.judging.scale import Scale
from oxinb.graph.operators import quantises
from oxinb.graph.values import FLOAT16_MAX, is_float
from oxinb.rows import table_of
from oxinb.runtime.engine import Engine

# A row with one of these findings describes the reference's values.
WITH_REFERENCE_VALUES = (Untested.FELL_BACK, Untested.COULD_NOT_RUN, Untested.ONLY_PROVIDER)


@dataclass(frozen=True)
class TensorRow:
    """A row of `LayerErrors.table`."""

    provider: str
    ran_on: str
    id: str
    name: str
    op: str
    tensor: str
    type: str
    shape: str
    error: float
    isolated_error: float
    significant_error: float
    max_abs: float
    nan: int
    inf: int
    turns_non_finite: bool
    magnitude: float
    exceeds_float16: bool
    finding: str
    tolerance: float = math.nan
    passed: bool | None = None


def judge_tensors(judge: Judge, table: pd.DataFrame) -> pd.DataFrame:
    """Return the table with `tolerance` and `passed` set, from each tensor's significant error."""
    errors = table["significant_error"].mask(table["turns_non_finite"], math.inf)
    # Integers have an error short of infinite only where they stand for quantised real numbers.
    quantised = table["type"].str.contains("int") & (errors > 0) & (errors < math.inf)
    types = table["type"].mask(quantised, "float32")
    verdicts = judge.table(pd.DataFrame({"output": table["tensor"], "type": types, "error": errors}))
    return table.assign(tolerance=verdicts["tolerance"], passed=verdicts["passed"])


def _tensor_difference(reference: Any, value: Any) -> Difference:
    """Measure a tensor's difference, with a shortcut for equal tensors, which are common."""
    if isinstance(value, np.ndarray) and is_float(value.dtype) and value.size and np.array_equal(reference, value):
        found = without_reference(value)
        if not found.inf:
            found.error = found.max_abs = 0.0
            found.scale = _scale(value)
            return found
    return difference(reference, value, local=False)


def _scale(value: Any) -> float:
    is_numbers = isinstance(value, np.ndarray) and is_float(value.dtype) and value.size
    return Scale.of(value, local=False).whole if is_numbers else math.nan


def _own_error(node: NodeProto, found: Difference) -> float:
    """Return the error that a node adds by itself. A quantising node may be one step off."""
    return 0.0 if quantises(node) and "int" in found.type and found.max_abs <= 1 else found.error


def _shape_text(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return str(list(value.shape))
    return "none" if value is None else f"{'map' if isinstance(value, dict) else 'sequence'} of {len(value)}"


class RowBuilder:
    """Builds one provider's rows. Without a `track` the provider is `untested`, and has the reference's values."""

    def __init__(
        self,
        judge: Judge,
        noise: Noise,
        engine: Engine,
        track: Track | None,
        reference: Track,
        untested: Untested | None,
    ) -> None:
        self.engine, self.track = engine, track
        self._judge, self._noise, self._file = judge, noise, noise.graph
        self._reference, self._untested = reference, untested
        scales = {name: _scale(value) for name, value in reference.values.items()}
        self._rows, self._has_leapt = list[TensorRow](), False
        self._quantised = is_quantised(self._file)
        self._significance = Significance(scales, quantised=self._quantised)

    def of(self, piece: Piece, magnitudes: dict[str, float], *, isolated: bool) -> list[TensorRow]:
        """Build the rows of the piece that the tracks are at.

        In a quantised model one step spreads through all that follows, so nodes are always run isolated too.
        """
        alone = (
            self.track.run_isolated(piece, self._reference.values)
            if self.track and (isolated or self._quantised) and not piece.random
            else {}
        )
        untested = self._untested or (Untested.RANDOM_NODE if piece.random else None)
        rows = [
            self._row(node, tensor, magnitudes[tensor], alone, untested)
            for node in piece.nodes
            for tensor in filter(None, node.output)
        ]
        if not (alone or untested or self._has_leapt):
            rows = self._with_own_errors(piece, rows)
        self._rows += rows
        return rows

    def _with_own_errors(self, piece: Piece, rows: list[TensorRow]) -> list[TensorRow]:
        """Measure what each failing node adds by itself, until one is found that does the damage."""
        failed = judge_tensors(self._judge, table_of(TensorRow, rows))["passed"].eq(False)
        if not (self.track and failed.any()):
            return rows
        wanted, alone = self._reference.values, self.track.run_isolated(piece, self._reference.values)
        rows = [
            replace(row, isolated_error=_tensor_difference(wanted[row.tensor], alone[row.tensor]).error)
            if has_failed and row.tensor in alone
            else row
            for row, has_failed in zip(rows, failed, strict=True)
        ]
        self._has_leapt = bool(is_leap(judge_tensors(self._judge, table_of(TensorRow, self._rows + rows))).any())
        return rows

    def _row(self, node: NodeProto, tensor: str, largest: float, alone: Values, untested: Untested | None) -> TensorRow:
        stop_if_cancelled()
        track, wanted = self.track or self._reference, self._reference.values[tensor]
        if tensor not in track.values:
            found = Difference(without_reference(wanted).type, 0, math.nan, math.nan, finding=Untested.COULD_NOT_RUN)
        elif untested:
            found = replace(without_reference(track.values[tensor]), finding=untested)
        else:
            found = _tensor_difference(wanted, track.values[tensor])
        significant = self._significance.of(node, tensor, found, largest)
        own = _tensor_difference(wanted, alone[tensor]) if tensor in alone else None
        if own and self._quantised and not math.isnan(significant):
            significant = min(significant, _own_error(node, own))
        elif tensor in self._file.outputs:
            significant = self._error_beyond_noise(tensor, found, track)
        return TensorRow(
            provider=self.engine.provider.label,
            ran_on=track.engine.runs_on,
            id=node.name,
            name=self._file.file_nodes[node.name].name,
            op=node.op_type,
            tensor=tensor,
            type=found.type,
            shape=_shape_text(wanted),
            error=found.error,
            isolated_error=own.error if own else math.nan,
            significant_error=significant,
            max_abs=found.max_abs,
            nan=found.nan,
            inf=found.inf,
            turns_non_finite=bool(found.nan or found.inf)
            and makes_non_finite(track.pieces.graph, node, tensor, track.values),
            magnitude=largest,
            exceeds_float16="float" in found.type and largest > FLOAT16_MAX,
            finding=found.finding,
        )

    def _error_beyond_noise(self, output: str, found: Difference, track: Track) -> float:
        """Return an output's error. If the model's own rounding explains it, it is scaled to the usual tolerance."""
        judge = replace(self._judge, tolerance=None)
        if not found.error > (usual := judge.limit(found.type, name=output)):
            return found.error
        judged = judge.output(output, self._reference.values[output], track.values[output], self._noise)
        return usual * judged.error / judged.tolerance if judged.passed else found.error
