"""Where the published `basic` table and the real provider part ways."""

from collections.abc import Iterator

import pandas as pd

from oxinb.backends.directml import support
from oxinb.backends.directml.facts import facts
from oxinb.backends.tables.rows import Row
from oxinb.backends.tables.target import load_target
from oxinb.graph.operators import operator_key


def basic_differences() -> pd.DataFrame:
    """A row for each thing that the `basic` table says and ONNX Runtime's DirectML provider does otherwise.

    `aspect` is one of names, types, levels, opsets, attributes and coverage.
    """
    rows = load_target("basic").rows
    found = [(row.name, row.op or "", *each) for row in rows for each in _differences(row)]
    listed = {operator_key(row.domain, row.op) for row in rows if row.op}
    others = sum(bool(support.kernels_of(key).kernels) for key in facts().categories if key not in listed)
    found.append(("", "", "coverage", f"{len(listed)} ONNX operators", f"kernels for {others} more"))
    return pd.DataFrame(found, columns=["name", "op", "aspect", "table", "provider"])


def _differences(row: Row) -> Iterator[tuple[str, str, str]]:
    if not row.op:
        yield "names", row.name, "no such operator in ONNX"
        return
    key = operator_key(row.domain, row.op)
    name = facts().names[key][0]
    if row.name != row.op:
        yield "names", row.name, f"{row.op} in ONNX, {name} in DirectML"
    real = support.opsets_by_type(key)
    if more := [each for each in real if each not in row.types]:
        yield "types", ", ".join(row.types), f"also {support.types_text(key, more)}"
    everywhere = list(support.opset_states(key).values()).count(support.KERNEL)
    for each in row.types:
        if len(real.get(each, ())) < everywhere:
            yield "types", each, f"only {support.types_text(key, [each])}" if each in real else f"no {each}"
    level = facts().levels.get(name)
    if row.level is not None and level and level != str(row.level).replace(".", "_"):
        yield "levels", f"level {row.level}", f"uses {name}, of feature level {level}"
    if opsets := support.opsets_where(key, support.FALLS_BACK):
        yield "opsets", "any opset", f"falls back at opset {opsets}"
    if row.spatial_axes:
        yield "attributes", f"{row.spatial_axes} spatial axes", "placed whatever the number of spatial axes"
    if refused := support.refusals(key):
        yield "attributes", "any attributes", f"falls back with {refused}"
