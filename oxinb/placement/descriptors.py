"""From a name in a placement to its descriptor."""

import difflib
from collections.abc import Callable
from typing import TYPE_CHECKING

import pandas as pd

from oxinb.backends.directml.descriptors.descriptor import Descriptor, derive
from oxinb.backends.directml.descriptors.node import Node, Value
from oxinb.backends.directml.facts import facts
from oxinb.errors import OxinbError
from oxinb.graph.operators import operator_key
from oxinb.placement.rows import NodeRow, ValueRow, WiringRow
from oxinb.rows import rows_of
from oxinb.runtime.providers import CPU, DIRECTML
from oxinb.wording import quoted

if TYPE_CHECKING:
    from oxinb.placement.result import Placement


def has_descriptors(placement: "Placement") -> bool:
    return placement._device == DIRECTML and not placement._planned


def find_descriptor(placement: "Placement", name: str) -> Descriptor:
    if placement._device != DIRECTML:
        raise OxinbError(f"This placement is {placement._taker}'s, so it has no DirectML descriptors.")
    if not has_descriptors(placement):
        raise OxinbError(
            f"Target '{placement.target}' is a plan for kernels of its own, so it has no DirectML descriptors. "
            "Place the model without a target to see the real provider's."
        )
    row = _row(placement.nodes, name)
    if row.device != DIRECTML:
        where = "runs on the CPU" if row.device == CPU else "is removed before placement"
        raise OxinbError(f"{row.op} '{name}' {where}, so it has no DirectML descriptor. {row.detail}")

    def find(value: str) -> ValueRow | None:
        named = rows_of(ValueRow, placement._values[placement._values["name"] == value])
        in_scope = [each for each in named if f"{row.graph}/".startswith(f"{each.graph}/")]
        return max(in_scope, key=lambda each: len(each.graph), default=None)

    node = described_node(row, rows_of(WiringRow, placement._wiring[placement._wiring["id"] == row.id])[0], find)
    if descriptor := derive(node):
        return descriptor
    why = facts().remarks.get(node.key, f"oxinb does not know which DirectML operators {node.key} becomes.")
    raise OxinbError(f"{row.op} '{name}' is on DirectML, but has no descriptor to show. {why}")


def described_node(row: NodeRow, wiring: WiringRow, find: Callable[[str], ValueRow | None]) -> Node:
    def value(name: str) -> Value:
        if not (found := find(name)):
            return Value()
        return Value(found.type, None if found.dims is None else tuple(found.dims), found.role == "constant")

    inputs, outputs = (
        tuple(value(name) if name else None for name in side) for side in (wiring.inputs, wiring.outputs)
    )
    return Node(operator_key(row.domain, row.op), wiring.opset, tuple(wiring.attributes.items()), inputs, outputs)


def _row(nodes: pd.DataFrame, name: str) -> NodeRow:
    if not isinstance(name, str):
        raise OxinbError(f"Expected a node's name or id, as in placement.nodes, but got {name!r}.")
    named = nodes[nodes["name"] == name]
    for found in (named, nodes[nodes["id"] == name]):
        if len(found) == 1:
            return rows_of(NodeRow, found)[0]
    if len(named):
        raise OxinbError(f"{len(named):,} nodes are called '{name}'. Pass one of their ids: {quoted(named['id'])}.")
    near = difflib.get_close_matches(name[:200], list(nodes["name"].head(2000)))
    hint = f" The nearest: {quoted(near)}." if near else ""
    raise OxinbError(f"There is no node '{name}'. Pass a name or an id from placement.nodes.{hint}")
