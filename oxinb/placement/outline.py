"""The placed graph without weights, as two tables that can be saved and drawn."""

import math
from typing import Any

from onnx import GraphProto, TensorProto

from oxinb.graph import walk
from oxinb.graph.graph import ModelGraph
from oxinb.graph.identity import text
from oxinb.graph.site import Site
from oxinb.graph.values import UNKNOWN, ValueType
from oxinb.model.inputs.state import state_of
from oxinb.placement.rows import ValueRow, WiringRow
from oxinb.wording import shorten

_LONGEST_LIST = 16  # longer ones are weights, as in a tree ensemble


def wiring(graph: ModelGraph) -> list[WiringRow]:
    sites = map(graph.site, graph.nodes)
    return [WiringRow(s.node.name, list(s.node.input), list(s.node.output), _attributes(s), s.opset) for s in sites]


def _attributes(site: Site) -> dict[str, str]:
    return {text(name): _shown(value) for name, value in site.attributes.items()}


def values(graph: ModelGraph) -> list[ValueRow]:
    rows, carry = [], state_of(graph).carry
    state = {*carry, *carry.values()}
    for path, scope in graph.scopes.items():
        roles = {name: "" for node in scope.node for name in node.output if name}
        roles |= {each.name: "output" for each in scope.output}
        roles |= {each.name: "input" for each in scope.input} | dict.fromkeys(walk.weight_names(scope), "constant")
        for name, role in roles.items():
            value = graph.sized.get(name, UNKNOWN)
            size = math.nan if value.bytes is None else value.bytes
            rows.append(ValueRow(name, value.name, value.shape_text, size, path, role, name in state, value.dims))
    return rows


def _shown(value: Any) -> str:
    if isinstance(value, TensorProto):
        stored = ValueType.of_stored(value)
        return f"{stored.name} {stored.shape_text}"
    if isinstance(value, GraphProto):
        return f"graph of {len(value.node)} nodes"
    if isinstance(value, list):
        return f"[{', '.join(map(_shown, value))}]" if len(value) <= _LONGEST_LIST else f"{len(value):,} values"
    if isinstance(value, float):
        return f"{value:.6g}"
    return shorten(str(value), 200) if isinstance(value, int | str) else type(value).__name__
