"""The rows of `Placement.nodes`: each placed node with its reason and cost, then the file's removed nodes."""

from collections.abc import Mapping

from onnx import NodeProto

from oxinb.backends.protocol import Backend, Reason
from oxinb.graph.graph import ModelGraph
from oxinb.graph.operators import SHAPE_OPERATORS
from oxinb.graph.tracing import shape_values
from oxinb.placement.arithmetic import operations
from oxinb.placement.optimised.placed_graph import PlacedGraph
from oxinb.placement.partitions import find_partitions
from oxinb.placement.prediction import cpu_preferred, key
from oxinb.placement.rows import REMOVED, NodeRow
from oxinb.runtime.providers import CPU
from oxinb.wording import quoted


def node_rows(file: ModelGraph, placed: PlacedGraph, backend: Backend, devices: Mapping[str, str]) -> list[NodeRow]:
    graph, names, originals = placed.graph, placed.names(file), file.file_nodes
    rows = explain_nodes(graph, backend, devices, names)
    partitions = (each for scope in graph.scopes.values() for each in find_partitions(scope, devices))
    merged_into: dict[str, str] = {}
    for number, partition in enumerate(partitions):
        for node in partition:
            row = rows[node.name]
            row.partition, row.flops = number, operations(graph.site(node)) if row.real_work else 0.0
    for row in (rows[node.name] for node in graph.nodes):
        row.sources = placed.links[row.id].sources
        if [row.id] != row.sources or originals[row.id].op != row.op:
            made_from = quoted((originals[each].name for each in row.sources), most=4)
            row.detail = row.detail or f"The runtime made this from {made_from}."
            for source in row.sources:
                merged_into.setdefault(source, f"Merged into {row.op} '{row.name}'.")
    position = {node_id: index for index, node_id in enumerate(originals)}
    found = sorted(
        (rows[node.name] for node in graph.nodes), key=lambda row: position[row.sources[0]] if row.sources else 0
    )
    survivors = {row.sources[0] for row in found if row.sources}
    for each in (each for each in originals.values() if each.id not in survivors):
        gone = "A constant." if each.op == "Constant" else "Folded away or found unnecessary before placement."
        found.append(NodeRow(**vars(each), device=REMOVED, detail=merged_into.get(each.id, gone), sources=[each.id]))
    return found


def explain_nodes(
    graph: ModelGraph, backend: Backend, devices: Mapping[str, str], names: Mapping[str, str]
) -> dict[str, NodeRow]:
    """By id, whether the devices were observed or predicted."""
    shapes, rows = shape_values(graph), {}
    for path, scope in graph.scopes.items():
        preferred = cpu_preferred(graph, scope, backend)
        for node in scope.node:
            row = NodeRow(node.name, names[node.name], node.op_type, node.domain, path, devices[node.name])
            row.real_work, rows[node.name] = key(node) not in shapes, row
            if row.device != CPU:
                row.detail = backend.remark(graph.site(node))
            elif refused := backend.refusal(graph.site(node)):
                harmless = "" if row.real_work else " It computes only on shapes here, so that costs little."
                row.reason, row.detail, row.root = refused.reason, refused.detail + harmless, node.name
            elif root := preferred.get(key(node)):
                row.reason, row.root = Reason.SHAPE_ARITHMETIC, root.name
                row.detail = _follower_detail(node, root, names[root.name], row.real_work, graph.is_static)
            else:
                row.reason, row.detail, row.root = Reason.UNKNOWN, backend.unexplained(), node.name
    return rows


def _follower_detail(node: NodeProto, root: NodeProto, root_name: str, real_work: bool, is_static: bool) -> str:
    """Where the inputs are static already, there is nothing left to pin."""
    if not real_work:
        return (
            f"Arithmetic on the sizes from {root.op_type} '{root_name}', which the runtime keeps on the CPU on "
            f"purpose. It is harmless{'' if is_static else ', and pinning the shapes removes it'}."
        )
    if root.op_type in SHAPE_OPERATORS:
        return (
            f"{node.op_type} works on data, but follows the arithmetic on {root.op_type} '{root_name}' to the CPU, "
            f"because its other inputs are the graph's own or small.{'' if is_static else ' Pin the shapes.'}"
        )
    remedy = "Fix that node." if is_static else "Fix that node, or pin the shapes."
    return f"{node.op_type} only follows {root.op_type} '{root_name}' to the CPU. {remedy}"
