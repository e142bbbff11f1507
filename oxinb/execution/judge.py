"""Tolerances, and the verdicts that they give."""

import math

import pandas as pd
from onnx import TensorProto

from oxinb.errors import OxinbError
from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.values import type_name, value_types

_TOLERANCES = {"float64": 1e-6, "float32": 1e-3, "float16": 2e-2, "bfloat16": 1e-1, "quantised": 1e-1}
_EIGHT_BIT_FLOATS = 0.25
_QUANTISING = ("QuantizeLinear", "DynamicQuantize", "QLinear", "QGemm", "QAttention")


def precision_of(copy: ModelGraph) -> str:
    """The coarsest arithmetic in the model: a float32 output is only as exact as the float16 before it."""
    found = {"float64"}
    for _, graph in walk.graphs(copy.proto.graph):
        found.update(type_name(each.element) for each in value_types(graph).values())
        for node in graph.node:
            if node.op_type.startswith(_QUANTISING):
                found.add("quantised")
            elif node.op_type == "Cast":
                found.add(type_name(walk.attributes(node).get("to", TensorProto.UNDEFINED)))
    return max(sorted(found & _TOLERANCES.keys()), key=_TOLERANCES.__getitem__)


def default_tolerance(output_type: str, precision: str) -> float:
    if "float" not in output_type:
        return 0.0
    return max(_TOLERANCES.get(output_type, _EIGHT_BIT_FLOATS), _TOLERANCES[precision])


def judged(errors: pd.DataFrame, precision: str, tolerance: float | None) -> pd.DataFrame:
    """The table with its `tolerance` and `passed` columns. A row without an `error` has no verdict."""
    if tolerance is not None and not (isinstance(tolerance, int | float) and 0 <= tolerance < math.inf):
        raise OxinbError(f"tolerance is a number, 0 or more, such as 1e-3; not {tolerance!r}.")
    limits = [
        default_tolerance(kind, precision) if tolerance is None or "float" not in kind else float(tolerance)
        for kind in errors["type"]
    ]
    passed = [
        None if math.isnan(error) else error <= limit for error, limit in zip(errors["error"], limits, strict=True)
    ]
    return errors.assign(
        tolerance=pd.Series(limits, errors.index, float),
        passed=pd.Series(passed, errors.index, object if None in passed else bool),
    )
