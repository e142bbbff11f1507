"""From a name in a placement to its descriptor."""

import difflib
from typing import TYPE_CHECKING, Any

import pandas as pd

from oxinb.backends.directml.descriptors.descriptor import Descriptor, derive
from oxinb.backends.directml.descriptors.node import Node
from oxinb.backends.directml.facts import facts
from oxinb.errors import OxinbError
from oxinb.runtime.providers import CPU, DIRECTML
from oxinb.wording import quoted

if TYPE_CHECKING:
    from oxinb.placement.result import Placement


def has_descriptors(placement: "Placement") -> bool:
    return not placement._planned


def find_descriptor(placement: "Placement", name: str) -> Descriptor:
    if not has_descriptors(placement):
        raise OxinbError(
            f"Target '{placement.target}' is a plan for kernels of its own, so it has no DirectML descriptors. "
            "Place the model without a target to see the real provider's."
        )
    row = _row(placement.nodes, name)
    if row["device"] != DIRECTML:
        where = "runs on the CPU" if row["device"] == CPU else "is removed before placement"
        raise OxinbError(f"{row['op']} '{name}' {where}, so it has no DirectML descriptor. {row['detail']}")

    def find(value: str) -> dict[Any, Any] | None:
        named = placement._values[placement._values["name"] == value].to_dict("records")
        in_scope = [each for each in named if f"{row['graph']}/".startswith(f"{each['graph']}/")]
        return max(in_scope, key=lambda each: len(each["graph"]), default=None)

    node = Node.of(row, placement._wiring[placement._wiring["id"] == row["id"]].to_dict("records")[0], find)
    if descriptor := derive(node):
        return descriptor
    why = facts().remarks.get(node.key, f"oxinb does not know which DirectML operators {node.key} becomes.")
    raise OxinbError(f"{row['op']} '{name}' is on DirectML, but has no descriptor to show. {why}")


def _row(nodes: pd.DataFrame, name: str) -> dict[Any, Any]:
    if not isinstance(name, str):
        raise OxinbError(f"Expected a node's name or id, as in placement.nodes, but got {name!r}.")
    named = nodes[nodes["name"] == name]
    for found in (named, nodes[nodes["id"] == name]):
        if len(found) == 1:
            return found.to_dict("records")[0]
    if len(named):
        raise OxinbError(f"{len(named):,} nodes are called '{name}'. Pass one of their ids: {quoted(named['id'])}.")
    near = difflib.get_close_matches(name[:200], list(nodes["name"].head(2000)))
    hint = f" The nearest: {quoted(near)}." if near else ""
    raise OxinbError(f"There is no node '{name}'. Pass a name or an id from placement.nodes.{hint}")
