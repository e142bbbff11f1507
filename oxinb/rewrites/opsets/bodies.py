"""ONNX's function bodies, tidied so that DirectML runs them well."""

from onnx import GraphProto, helper

from oxinb.graph import walk
from oxinb.graph.functions import body_of
from oxinb.graph.site import Site


def function_body(site: Site) -> GraphProto | None:
    """Build ONNX's function body for a node. Return None if it has none, or only one with branches.

    The runtime fails on the branch that is not meant for the input.
    """
    try:
        body = body_of(site)
    except (ValueError, RuntimeError):  # ONNX cannot build some bodies without types or ranks
        return None
    if body is None or any(node.op_type == "If" for node in body.node):
        return None
    _fold_ranks(site, body)
    if site.node.op_type == "RotaryEmbedding" and _rotates_whole_heads(site):
        _drop_empty_part(body)
    _drop_unused(site, body)
    return body


def _fold_ranks(site: Site, body: GraphProto) -> None:
    """Replace Size(Shape(x)) by x's rank, since the runtime folds that only where every size is fixed."""
    shapes = {node.output[0]: node.input[0] for node in body.node if node.op_type == "Shape" and not node.attribute}
    for node in body.node:
        dims = site.type_of(shapes.get(node.input[0], "")).dims if node.op_type == "Size" else None
        if dims is not None:
            node.CopyFrom(helper.make_node("Constant", [], node.output, value_int=len(dims)))


def _rotates_whole_heads(site: Site) -> bool:
    rotated, dims = site.get("rotary_embedding_dim"), site.type_of(site.node.input[0]).dims or (None,)
    heads = site.get("num_heads") if len(dims) == 3 else 1
    return bool(not rotated or rotated * heads == dims[-1])


def _drop_empty_part(body: GraphProto) -> None:
    """Remove the Split of what is not rotated. DirectML fails or goes wrong when that part is empty."""
    split = next(node for node in body.node if node.op_type == "Split")
    whole, empty = split.output
    split.CopyFrom(helper.make_node("Identity", split.input[:1], [whole]))
    for node in body.node:
        if empty in node.input:
            node.CopyFrom(helper.make_node("Identity", [name for name in node.input if name != empty], node.output))


def _drop_unused(site: Site, body: GraphProto) -> None:
    kept, read = walk.needed(body.node, filter(None, site.node.output))
    walk.replace_nodes(body, kept)
    walk.remove(body.initializer, lambda weight: weight.name not in read)
