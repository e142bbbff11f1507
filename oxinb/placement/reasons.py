"""The reason for each CPU node, whether its device was observed or predicted."""

from collections.abc import Collection, Mapping
from typing import Any

from onnx import NodeProto

from oxinb.backends.directml.queries import HOST_OUTPUT_OPERATORS
from oxinb.backends.directml.rules import refusal
from oxinb.graph import walk
from oxinb.graph.inference import Inference
from oxinb.graph.values import type_name
from oxinb.placement.prediction import SMALL_CONSTANT, cpu_preferred, key
from oxinb.runtime.providers import CPU

SHAPE_ARITHMETIC = "shape-arithmetic"
_FILLS_A_SHAPE = ("ConstantOfShape", "Range", "Expand", "Tile", "OneHot")
_UNKNOWN = (
    "The runtime chose the CPU, and none of the rules of ONNX Runtime 1.24.4 explains it. "
    "Another runtime version or the adapter's driver may be the cause."
)


def shape_values(known: Inference) -> set[str]:
    """The values that are computed from shapes and small constants alone."""
    graph = known.copy.proto.graph

    def is_small(name: str, most: int) -> bool:
        elements = known.declared[name].elements if name in known.declared else None
        return elements is not None and elements <= most

    constants = {name for name in known.weights if is_small(name, SMALL_CONSTANT)}
    # A single integer that is fed, such as a length or a loop's counter, is as good as a shape.
    fed = (each.name for _, inner in walk.graphs(graph) for each in inner.input)
    counters = {name for name in fed if is_small(name, 1) and "int" in type_name(known.declared[name].element)}
    shapes: set[str] = set()
    for _, node in walk.nodes(graph):
        reads = walk.reads(node)
        rest = [name for name in reads if name not in constants]
        if node.op_type not in HOST_OUTPUT_OPERATORS:
            if not reads or node.op_type.startswith("Random") or any(walk.bodies(node)):
                continue
            if any(name not in shapes and name not in counters for name in rest) or (rest and shapes.isdisjoint(rest)):
                continue
            if node.op_type in _FILLS_A_SHAPE and not is_small(node.output[0], SMALL_CONSTANT):
                continue
        shapes.update(node.output)
    return shapes - {""}


def explain_nodes(
    known: Inference, devices: Mapping[str, str], names: Mapping[str, str], adapter_types: Collection[str]
) -> dict[str, dict[str, Any]]:
    """By id: device and real_work, and for a CPU node its reason, detail and the id of its root."""
    shapes = shape_values(known)
    found: dict[str, dict[str, Any]] = {}
    for _, graph in walk.graphs(known.copy.proto.graph):
        preferred = cpu_preferred(graph, known)
        for node in graph.node:
            row = found[node.name] = {"device": devices[node.name], "real_work": key(node) not in shapes}
            if row["device"] != CPU:
                continue
            if refused := refusal(known.site(node), adapter_types):
                harmless = "" if row["real_work"] else " It computes only on shapes here, so that costs little."
                row.update(reason=refused.reason, detail=refused.detail + harmless, root=node.name)
            elif root := preferred.get(key(node)):
                detail = _follower_detail(node, root, names[root.name], row["real_work"])
                row.update(reason=SHAPE_ARITHMETIC, detail=detail, root=root.name)
            else:
                row.update(reason="unknown", detail=_UNKNOWN, root=node.name)
    return found


def _follower_detail(node: NodeProto, root: NodeProto, root_name: str, real_work: bool) -> str:
    if not real_work:
        return (
            f"Arithmetic on the sizes from {root.op_type} '{root_name}', which the runtime keeps on the CPU on "
            "purpose. It is harmless, and pinning the shapes removes it."
        )
    if root.op_type in HOST_OUTPUT_OPERATORS:
        return (
            f"{node.op_type} works on data, but follows the arithmetic on {root.op_type} '{root_name}' to the CPU, "
            "because its other inputs are the graph's own or small. Pin the shapes."
        )
    return f"{node.op_type} only follows {root.op_type} '{root_name}' to the CPU. Fix that node, or pin the shapes."
