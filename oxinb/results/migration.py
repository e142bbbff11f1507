"""Brings the tables of results that an earlier release saved up to date."""

import re

import pandas as pd

from oxinb.graph.values import Dimension
from oxinb.model.inputs.request import ValueSource


def with_fixes(candidates: pd.DataFrame) -> pd.DataFrame:
    """Add to a table of advice the columns that say what its labels used to."""
    if "fixes" in candidates:
        return candidates
    labels = [re.sub(r" #\d+$", "", each) for each in candidates["candidate"]]
    fixes = [[] if each in ("original", "stay on the CPU") else each.split(" + ") for each in labels]
    runs_on = candidates.get("runs_on", ["cpu" if each == "stay on the CPU" else "directml" for each in labels])
    return candidates.assign(runs_on=runs_on, fixes=pd.Series(fixes, candidates.index, object))


def with_value_sources(inputs: pd.DataFrame) -> pd.DataFrame:
    """Add to a table of inputs the column `values_from`, which the first word of `values` used to stand for."""
    if "values_from" in inputs:
        return inputs
    return inputs.assign(values_from=pd.Series([str(_source(text)) for text in inputs["values"]], inputs.index, str))


def _source(values: str) -> ValueSource:
    if values.startswith("yours"):
        return ValueSource.GIVEN if values == "yours" else ValueSource.CUT if ". " in values else ValueSource.PREPARED
    return ValueSource.IMPLIED if values.startswith("implied") else ValueSource.GENERATED


def with_dims(values: pd.DataFrame) -> pd.DataFrame:
    """Add to a placement's table of values the column `dims`, from the text of each shape."""
    if "dims" in values:
        return values
    return values.assign(dims=pd.Series(list(map(_dims, values["shape"])), values.index, object))


def _dims(shape: str) -> list[Dimension] | None:
    if not shape.startswith("["):
        return None
    parts: list[str] = []
    for part in filter(None, shape[1:-1].split(", ")):
        is_in_formula = parts and parts[-1].count("(") > parts[-1].count(")")  # such as max(a, b)
        parts.append(f"{parts.pop()}, {part}" if is_in_formula else part)
    return [int(part) if part.isdecimal() else None if part == "?" else part for part in parts]


BY_FIELD = {"inputs": with_value_sources, "_values": with_dims}
