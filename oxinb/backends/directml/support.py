"""What DirectML does with one operator: at each opset, on which types, and with which exceptions."""

import re
from functools import cache

from onnx import defs

from oxinb.backends.directml.facts import facts
from oxinb.backends.directml.faults import FAULTS
from oxinb.backends.directml.kernels import directml_kernels
from oxinb.backends.directml.queries import Query, queries_for
from oxinb.backends.kernels import Kernel, Operator
from oxinb.backends.refusals import opset_ranges
from oxinb.graph.operators import NEWEST_OPSET, NEWEST_OPSETS, operator_key

KERNEL, EXPANDED, PARTLY, FALLS_BACK = "kernel", "expanded", "partly expanded", "falls back"
OPSETS = range(7, NEWEST_OPSET + 1)  # the runtime guarantees nothing older


@cache
def onnx_schemas() -> dict[str, list[defs.OpSchema]]:
    """The versions of each operator that the runtime knows, the oldest first."""
    found: dict[str, list[defs.OpSchema]] = {}
    for schema in sorted(defs.get_all_schemas_with_history(), key=lambda schema: schema.since_version):
        if schema.since_version <= NEWEST_OPSET:
            found.setdefault(operator_key(schema.domain, schema.name), []).append(schema)
    return found


def kernels_of(key: str) -> Operator:
    versions = [schema.since_version for schema in onnx_schemas().get(key, ())]
    return directml_kernels().operators.get(key) or Operator(versions or [1], [])


def opset_states(key: str) -> dict[int, str]:
    """What DirectML does with the operator, at each opset of its domain that has it."""
    if key == "Constant":  # it becomes a weight, and is never placed
        return {}
    operator = kernels_of(key)
    opsets = range(1, NEWEST_OPSETS.get(domain, 1) + 1) if (domain := key.rpartition(".")[0]) else OPSETS
    withdrawn = _withdrawn_at(key)

    def state(opset: int) -> str:
        for name, table in ((EXPANDED, facts().expanded), (PARTLY, facts().partly_expanded)):
            if key in table and table[key][0] <= opset <= table[key][1]:
                return name
        return KERNEL if operator.kernels_at(opset) else FALLS_BACK

    return {opset: state(opset) for opset in opsets if operator.versions[0] <= opset < withdrawn}


def _withdrawn_at(key: str) -> int:
    if schemas := onnx_schemas().get(key):
        return schemas[-1].since_version if schemas[-1].deprecated else NEWEST_OPSET + 1
    return facts().withdrawn.get(key, NEWEST_OPSET + 1)


def opsets_where(key: str, state: str) -> str:
    return opset_ranges([opset for opset, found in opset_states(key).items() if found == state])


def data_types(kernel: Kernel) -> list[str]:
    """The types of the first input; of the output where the input is only a condition or a shape."""
    ports = [kernel.types[name] for name in (*kernel.inputs[:1], *kernel.outputs) if name in kernel.types]
    chosen = next((types for types in ports if types not in (["bool"], ["int64"])), ports[0] if ports else [])
    return chosen or sorted({name for types in kernel.types.values() for name in types})


def opsets_by_type(key: str) -> dict[str, list[int]]:
    """The opsets at which a kernel takes each type."""
    operator, found = kernels_of(key), dict[str, list[int]]()
    for opset in opset_states(key):
        for name in {data_type for kernel in operator.kernels_at(opset) for data_type in data_types(kernel)}:
            found.setdefault(name, []).append(opset)
    return dict(sorted(found.items(), key=lambda item: _natural_order(item[0])))


def types_text(key: str, names: list[str] | None = None) -> str:
    """List the operator's types, or only these `names`. Those that some kernels lack are followed by their opsets."""
    everywhere, groups = opsets_where(key, KERNEL), dict[str, list[str]]()
    groups[everywhere] = []
    for name, opsets in opsets_by_type(key).items():
        if names is None or name in names:
            groups.setdefault(opset_ranges(opsets), []).append(name)
    return "; ".join(
        ", ".join(types) + ("" if opsets == everywhere else f" (opset {opsets})")
        for opsets, types in groups.items()
        if types
    )


def _natural_order(type_name: str) -> tuple[bool, str]:
    return "(" in type_name, re.sub(r"(?<!\d)(?=\d\b)", "0", type_name)


def refusals(key: str) -> str:
    return "; ".join(map(_describe_query, queries_for(key)))


def _describe_query(query: Query) -> str:
    what = query.in_general or query.what
    if query.until < NEWEST_OPSET:
        return f"{what} (to opset {query.until})"
    return f"{what} (from opset {query.since})" if query.since > OPSETS[0] else what


def hazards(key: str) -> str:
    return " ".join(fault.detail for fault in FAULTS if key in fault.operators.split())
