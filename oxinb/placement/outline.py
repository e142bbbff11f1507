"""The placed graph without weights, as two tables that can be saved and drawn."""

from typing import Any

import pandas as pd
from onnx import GraphProto, TensorProto

from oxinb.graph import walk
from oxinb.graph.identity import text
from oxinb.graph.inference import Inference, Site
from oxinb.graph.values import ValueType
from oxinb.wording import shorten

_LONGEST_LIST = 16  # longer ones are weights, as in a tree ensemble


def wiring(known: Inference) -> pd.DataFrame:
    """id, inputs, outputs, attributes, opset."""
    sites = (known.site(node) for _, node in walk.nodes(known.copy.proto.graph))
    rows = [
        (each.node.name, list(each.node.input), list(each.node.output), _attributes(each), each.opset) for each in sites
    ]
    return pd.DataFrame(rows, columns=["id", "inputs", "outputs", "attributes", "opset"])


def _attributes(site: Site) -> dict[str, str]:
    return {text(name): _shown(value) for name, value in site.attributes.items()}


def values(known: Inference) -> pd.DataFrame:
    """name, type, shape, bytes, graph, and role: "input", "output", "constant" or empty."""
    rows = []
    for path, graph in walk.graphs(known.copy.proto.graph):
        roles = {name: "" for node in graph.node for name in node.output if name}
        roles |= {each.name: "output" for each in graph.output}
        roles |= {each.name: "input" for each in graph.input} | dict.fromkeys(walk.weight_names(graph), "constant")
        for name, role in roles.items():
            value = known.sized.get(name, ValueType())
            rows.append((name, value.name, value.shape_text, value.bytes, path, role))
    return pd.DataFrame(rows, columns=["name", "type", "shape", "bytes", "graph", "role"]).astype({"bytes": float})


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
