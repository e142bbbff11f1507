"""Where the published `basic` table and the real provider differ."""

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
    found = [(row.name, row.op or "", *difference) for row in rows for difference in _differences(row)]
    listed = {operator_key(row.domain, row.op) for row in rows if row.op}
    others = sum(bool(support.kernels_of(key).kernels) for key in facts().categories if key not in listed)
    found.append(("", "", "coverage", f"{len(listed)} ONNX operators", f"kernels for {others} more"))
    return pd.DataFrame(found, columns=["name", "op", "aspect", "table", "provider"])


def _differences(row: Row) -> Iterator[tuple[str, str, str]]:
    """Yield, for each difference in a row: the aspect, what the table says, and what the provider does."""
    if not row.op:
        yield "names", row.name, "no such operator in ONNX"
        return
    key = operator_key(row.domain, row.op)
    name = facts().names[key][0]
    if row.name != row.op:
        yield "names", row.name, f"{row.op} in ONNX, {name} in DirectML"
    opsets_by_type = support.opsets_by_type(key)
    if more := [type_name for type_name in opsets_by_type if type_name not in row.types]:
        yield "types", ", ".join(row.types), f"also {support.types_text(key, more)}"
    opsets_with_kernel = list(support.opset_states(key).values()).count(support.KERNEL)
    for type_name in row.types:
        if len(opsets_by_type.get(type_name, ())) < opsets_with_kernel:
            yield (
                "types",
                type_name,
                f"only {support.types_text(key, [type_name])}" if type_name in opsets_by_type else f"no {type_name}",
            )
    level = facts().levels.get(name)
    if row.level is not None and level and level != str(row.level).replace(".", "_"):
        yield "levels", f"level {row.level}", f"uses {name}, of feature level {level}"
    if opsets := support.opsets_where(key, support.FALLS_BACK):
        yield "opsets", "any opset", f"falls back at opset {opsets}"
    if row.spatial_axes:
        yield "attributes", f"{row.spatial_axes} spatial axes", "placed whatever the number of spatial axes"
    if refused := support.refusals(key):
        yield "attributes", "any attributes", f"falls back with {refused}"
