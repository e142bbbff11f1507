"""The rows of `LayerErrors.table`, measured a piece at a time."""

import math
from typing import Any

import numpy as np
from onnx import NodeProto

from oxinb.activity import stop_if_cancelled
from oxinb.analyses.layers.origins import Origins
from oxinb.analyses.layers.pieces import Piece, Values
from oxinb.analyses.layers.significance import Significance
from oxinb.analyses.layers.tracks import Track
from oxinb.execution.difference import Difference, as_tensor, difference, unreferenced
from oxinb.graph.values import is_float
from oxinb.model.model import Model
from oxinb.runtime.engine import Engine

FLOAT16_MAX = float(np.finfo(np.float16).max)
COLUMNS: dict[str, Any] = {
    **dict.fromkeys(("provider", "ran_on", "id", "name", "op", "tensor", "type", "shape"), str),
    **dict.fromkeys(("error", "isolated_error", "significant_error", "max_abs"), float),
    **{"nan": "int64", "inf": "int64", "turns_non_finite": bool, "magnitude": float, "exceeds_float16": bool},
    "finding": str,
}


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
        self, model: Model, engine: Engine, track: Track | None, reference: Track, *, untested: str, quantised: bool
    ) -> None:
        self.engine, self.track = engine, track
        self._model, self._reference, self._untested = model, reference, untested
        self._origins = Origins(reference.pieces.copy)
        scales = {name: _scale(value) for name, value in reference.values.items()}
        self._significance = Significance(scales, quantised=quantised)

    def of(self, piece: Piece, magnitudes: dict[str, float], *, isolated: bool) -> list[dict[str, Any]]:
        alone = self.track.alone(piece, self._reference.values) if self.track and isolated and not piece.random else {}
        untested = self._untested or ("random: every provider is given the reference's values" if piece.random else "")
        return [
            self._row(node, tensor, magnitudes[tensor], alone, untested)
            for node in piece.nodes
            for tensor in filter(None, node.output)
        ]

    def _row(self, node: NodeProto, tensor: str, largest: float, alone: Values, untested: str) -> dict[str, Any]:
        stop_if_cancelled()
        values, wanted = (self.track or self._reference).values, self._reference.values[tensor]
        if tensor not in values:
            found = Difference(unreferenced(wanted).type, 0, math.nan, math.nan, finding="not tested: could not run")
        elif untested:
            found = unreferenced(values[tensor])
            found.finding = untested
        else:
            found = _compared(wanted, values[tensor])
        significant = self._significance.of(node, tensor, found, largest)
        return {
            "provider": self.engine.provider.label,
            "ran_on": (self.track or self._reference).engine.runs_on,
            **{key: self._model._nodes[node.name][key] for key in ("id", "name", "op")},
            "tensor": tensor,
            "type": found.type,
            "shape": _shape(wanted),
            "error": found.error,
            "isolated_error": _compared(wanted, alone[tensor]).error if tensor in alone else math.nan,
            "significant_error": found.error if tensor in self._model._copy.outputs else significant,
            "max_abs": found.max_abs,
            "nan": found.nan,
            "inf": found.inf,
            "turns_non_finite": bool(found.nan or found.inf) and self._origins.begins_at(node, tensor, values),
            "magnitude": largest,
            "exceeds_float16": "float" in found.type and largest > FLOAT16_MAX,
            "finding": found.finding,
        }
