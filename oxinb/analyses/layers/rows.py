"""The rows of `LayerErrors.table`, measured a piece at a time."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from onnx import NodeProto

from oxinb.activity import stop_if_cancelled
from oxinb.analyses.layers.origins import begins_at
from oxinb.analyses.layers.pieces import Piece, Values
from oxinb.analyses.layers.significance import Significance
from oxinb.analyses.layers.tracks import Track
from oxinb.execution.difference import Difference, as_tensor, difference, unreferenced
from oxinb.execution.judge import Judge, Untested
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import is_float
from oxinb.runtime.engine import Engine

FLOAT16_MAX = float(np.finfo(np.float16).max)
OF_THE_REFERENCE = (Untested.FELL_BACK, Untested.COULD_NOT_RUN, Untested.ONLY_PROVIDER)  # whose values such a row has


@dataclass(frozen=True)
class TensorRow:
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
    errors = table["significant_error"].mask(table["turns_non_finite"], math.inf)
    # Integers have an error short of infinite only where they stand for quantised real numbers.
    quantised = table["type"].str.contains("int") & (errors > 0) & (errors < math.inf)
    verdicts = judge.table(pd.DataFrame({"type": table["type"].mask(quantised, "float32"), "error": errors}))
    return table.assign(tolerance=verdicts["tolerance"], passed=verdicts["passed"])


def magnitude(value: Any) -> float:
    """The largest finite one."""
    array = as_tensor(value)[0]
    if not (is_float(array.dtype) or array.dtype.kind in "iu"):
        return math.nan
    if array.itemsize < 4:
        array = array.astype(np.float32)
    ends = [abs(float(array.min(initial=0))), abs(float(array.max(initial=0)))]
    return max(ends) if np.isfinite(ends).all() else float(np.abs(array).max(where=np.isfinite(array), initial=0))


def _compared(reference: Any, value: Any) -> Difference:
    """Equal tensors are common, and far quicker to recognise than to measure."""
    if isinstance(value, np.ndarray) and is_float(value.dtype) and value.size and np.array_equal(reference, value):
        found = unreferenced(value)
        if not found.inf:
            found.error = found.max_abs = 0.0
            found.scale = _scale(value)
            return found
    return difference(reference, value)


@np.errstate(all="ignore")
def _scale(value: Any) -> float:
    if not (isinstance(value, np.ndarray) and is_float(value.dtype) and value.size):
        return math.nan
    mean = float(np.abs(value).mean(dtype=np.float32))
    return mean if math.isfinite(mean) else math.nan


def _shape(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return str(list(value.shape))
    return "none" if value is None else f"{'map' if isinstance(value, dict) else 'sequence'} of {len(value)}"


class Rows:
    """For one provider. Without a `track` it is `untested`, and has the reference's values."""

    def __init__(
        self,
        file: ModelGraph,
        engine: Engine,
        track: Track | None,
        reference: Track,
        untested: Untested | None,
        judge: Judge,
    ) -> None:
        self.engine, self.track = engine, track
        self._file, self._reference, self._untested = file, reference, untested
        scales = {name: _scale(value) for name, value in reference.values.items()}
        self._significance = Significance(scales, quantised=judge.precision == "quantised")

    def of(self, piece: Piece, magnitudes: dict[str, float], *, isolated: bool) -> list[TensorRow]:
        alone = self.track.alone(piece, self._reference.values) if self.track and isolated and not piece.random else {}
        untested = self._untested or (Untested.RANDOM_NODE if piece.random else None)
        return [
            self._row(node, tensor, magnitudes[tensor], alone, untested)
            for node in piece.nodes
            for tensor in filter(None, node.output)
        ]

    def _row(self, node: NodeProto, tensor: str, largest: float, alone: Values, untested: Untested | None) -> TensorRow:
        stop_if_cancelled()
        track, wanted = self.track or self._reference, self._reference.values[tensor]
        if tensor not in track.values:
            found = Difference(unreferenced(wanted).type, 0, math.nan, math.nan, finding=Untested.COULD_NOT_RUN)
        elif untested:
            found = replace(unreferenced(track.values[tensor]), finding=untested)
        else:
            found = _compared(wanted, track.values[tensor])
        significant = self._significance.of(node, tensor, found, largest)
        return TensorRow(
            provider=self.engine.provider.label,
            ran_on=track.engine.runs_on,
            id=node.name,
            name=self._file.file_nodes[node.name].name,
            op=node.op_type,
            tensor=tensor,
            type=found.type,
            shape=_shape(wanted),
            error=found.error,
            isolated_error=_compared(wanted, alone[tensor]).error if tensor in alone else math.nan,
            significant_error=found.error if tensor in self._file.outputs else significant,
            max_abs=found.max_abs,
            nan=found.nan,
            inf=found.inf,
            turns_non_finite=bool(found.nan or found.inf) and begins_at(track.pieces.graph, node, tensor, track.values),
            magnitude=largest,
            exceeds_float16="float" in found.type and largest > FLOAT16_MAX,
            finding=found.finding,
        )
