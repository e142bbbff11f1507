"""Brings a result of format version 1 or 2 up to date as it is read. No other module knows of those versions.

Fields and columns were added within a version too, so each step looks at what the file has.
"""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from oxinb.graph.values import Dimension
from oxinb.model.inputs.request import ValueSource
from oxinb.rows import rows_of, table_of

Fields = dict[str, Any]
Stored = Mapping[str, Any]
_OLD_MEASURE = (
    "An older oxinb measured this against each output's mean magnitude, which a mask or large values can make too "
    "lenient, and took the reference to be right. Run it again for today's verdict."
)
_NO_SESSION = ("The nodes were placed, but no session could be created.", "The CPU cannot create a session")
_SET_SHAPES = " Pass shapes= to change that."


def upgraded(cls: type, fields: Fields, stored: Stored) -> Fields:
    """Return the `fields` of a `cls` as they are today. `stored` is its manifest, which has the retired ones too."""
    if step := _BY_KIND.get(getattr(cls, "_kind", "")):
        fields = fields | step(fields, stored)
    if "inputs" in fields:
        fields = fields | {"inputs": _with_value_sources(fields["inputs"])}
    rows = getattr(cls, "_ROWS", {})
    return fields | {name: _with_defaults(fields[name], rows[name]) for name in rows.keys() & fields}


def _with_defaults(table: pd.DataFrame, row: type) -> pd.DataFrame:
    """Add the columns that the `row` type has gained since."""
    whole = table_of(row, rows_of(row, table))
    return table.assign(**{str(name): whole[name] for name in whole if name not in table})


def _comparison(fields: Fields, stored: Stored) -> Fields:
    changes = _judging(stored, fields["errors"]["passed"].notna().any())
    return changes | ({"_fewest_rounds": 5} if _has_old_measure(stored) else {})


def _layer_errors(fields: Fields, stored: Stored) -> Fields:
    return _judging(stored, fields["table"]["error"].notna().any())


def _judging(stored: Stored, has_errors: object) -> Fields:
    """Name the precision that has the tolerance of that time, and warn of errors that were measured the old way."""
    precision = stored["precision"]
    if precision == "quantised":  # version 1 allowed every quantised model 0.1
        precision = "bfloat16"
    elif stored.get("least") and precision != "bfloat16":  # version 2's tolerance for a conversion to float16
        precision = "halved"
    return {"_precision": precision, "_outdated": _OLD_MEASURE if has_errors and _has_old_measure(stored) else ""}


def _has_old_measure(stored: Stored) -> bool:
    return bool(stored.get("measure", 1) == 1)


def _placement(fields: Fields, stored: Stored) -> Fields:
    """Take from the sentences what has a field of its own today."""
    nodes, notes, values = fields["nodes"], fields["notes"], fields["_values"]
    if "dims" not in values:
        values = values.assign(dims=pd.Series(list(map(_dims, values["shape"])), values.index, object))
    changes: Fields = {"_values": values}
    if "level_unstated" not in stored and fields.get("target"):
        changes["_level_unstated"] = tuple(nodes["id"][["level not stated" in each for each in nodes["detail"]]])
    if "chosen_sizes" not in stored and notes and notes[-1].endswith(_SET_SHAPES):
        changes["_chosen_sizes"] = notes[-1].removesuffix(_SET_SHAPES)
    if "failure" not in stored:
        changes["_failure"] = next((each for each in notes if each.startswith(_NO_SESSION)), "")
    return changes


def _dims(shape: str) -> list[Dimension] | None:
    if not shape.startswith("["):
        return None
    parts: list[str] = []
    for part in filter(None, shape[1:-1].split(", ")):
        is_in_formula = parts and parts[-1].count("(") > parts[-1].count(")")  # such as max(a, b)
        parts.append(f"{parts.pop()}, {part}" if is_in_formula else part)
    return [int(part) if part.isdecimal() else None if part == "?" else part for part in parts]


def _advice(fields: Fields, _: Stored) -> Fields:
    """Add the columns that say what the candidates' labels used to."""
    if "fixes" in (table := fields["table"]):
        return {}
    labels = [re.sub(r" #\d+$", "", each) for each in table["candidate"]]
    fixes = [[] if each in ("original", "stay on the CPU") else each.split(" + ") for each in labels]
    runs_on = table.get("runs_on", ["cpu" if each == "stay on the CPU" else "directml" for each in labels])
    return {"table": table.assign(runs_on=runs_on, fixes=pd.Series(fixes, table.index, object))}


def _with_value_sources(inputs: pd.DataFrame) -> pd.DataFrame:
    """Add the column `values_from`, which the first word of `values` used to stand for."""
    if "values_from" in inputs:
        return inputs
    return inputs.assign(values_from=pd.Series([str(_source(text)) for text in inputs["values"]], inputs.index, str))


def _source(values: str) -> ValueSource:
    if values.startswith("yours"):
        return ValueSource.GIVEN if values == "yours" else ValueSource.PREPARED
    return ValueSource.IMPLIED if values.startswith("implied") else ValueSource.GENERATED


_BY_KIND = {
    "comparison": _comparison,
    "layer_errors": _layer_errors,
    "placement": _placement,
    "advice": _advice,
}
