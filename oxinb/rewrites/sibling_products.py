"""Makes one MatMul of those that multiply the same value by different weights, as attention's projections do."""

from collections import defaultdict
from itertools import accumulate

from onnx import NodeProto, TensorProto

from oxinb.graph.graph import ModelGraph
from oxinb.graph.site import Site
from oxinb.rewrites.patch import Patch, patched
from oxinb.rewrites.rule import Change
from oxinb.rewrites.slicing import add_slice
from oxinb.wording import count


def has_weight_matrix(site: Site) -> bool:
    """Whether a MatMul or Gemm multiplies floats by a constant matrix."""
    graph, (data, weight, *_) = site.graph, site.node.input
    matrix = site.type_of(weight)
    is_plain = len(matrix.shape or ()) == 2 and matrix.element in (TensorProto.FLOAT, TensorProto.FLOAT16)
    return is_plain and bool(matrix.elements) and weight in graph.constants and data not in graph.constants


def siblings(graph: ModelGraph) -> list[list[NodeProto]]:
    """Find the groups of products in the main graph that can be merged, each in running order."""
    by_input, position = defaultdict[str, list[NodeProto]](list), dict[str, int]()
    for at, node in enumerate(graph.main_nodes):
        position |= dict.fromkeys(node.output, at)
        site = graph.site(node)
        if site.key == "MatMul" and has_weight_matrix(site) and len(site.lasting_dims() or ()) > 1:
            group = by_input[node.input[0]]
            # The merged product stands where the first one did, so a computed weight must be there by then.
            if not group or position.get(node.input[1], -1) < position[group[0].output[0]]:
                group.append(node)
    return [group for group in by_input.values() if group[1:]]


def merged(graph: ModelGraph) -> Change | None:
    """Merge each group of siblings into one product and Slices. The runtime joins the weights as it loads them."""
    groups, products = siblings(graph), dict[str, str]()
    group_of = {node.name: group for group in groups for node in group}

    def replacement(patch: Patch) -> None:
        node, group = patch.site.node, group_of[patch.site.node.name]
        weights, data = [member.input[1] for member in group], node.input[0]
        if data not in products:
            products[data] = patch.add("MatMul", data, patch.add("Concat", *weights, axis=1))
        edges = [0, *accumulate((graph.declared[name].shape or ())[1] for name in weights)]
        at = [member.name for member in group].index(node.name)
        add_slice(patch, products[data], [edges[at]], [edges[at + 1]], [patch.site.rank() - 1], to=node.output[0])

    after, replaced = patched(graph, (node for group in groups for node in group), replacement)
    text = f"Merge {count(replaced, 'matrix product')} that share an input into {len(groups):,}."
    return Change(text, after.proto) if replaced else None
