"""Computes float16 normalisations in float32."""

from onnx import NodeProto, TensorProto

from oxinb.graph.site import Site
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.retyping import keep_between_casts
from oxinb.rewrites.rule import Rule

_NORMS = (
    "InstanceNormalization LayerNormalization LpNormalization MeanVarianceNormalization SimplifiedLayerNormalization "
    "com.microsoft.EmbedLayerNormalization com.microsoft.GroupNorm com.microsoft.SkipLayerNormalization "
    "com.microsoft.SkipSimplifiedLayerNormalization Div"
)


def _is_float16(site: Site, name: str) -> bool:
    return site.type_of(name).element == TensorProto.FLOAT16


def _trace_back(site: Site, name: str, *operators: str) -> NodeProto | None:
    """Follow a value back through these operators, skipping casts. Return the last node, or None on a mismatch."""
    node = None
    for op in operators:
        while (node := site.graph.producers.get(name)) and node.op_type == "Cast":
            name = node.input[0]
        if not node or node.op_type != op:
            return None
        name = next((operand for operand in node.input if operand not in site.graph.stored), "")
    return node


def _is_fused_into_float16(site: Site) -> bool:
    """Whether a Div ends a layer normalisation that is written out, and then scaled and shifted in float16.

    The runtime makes one float16 node of it all, and drops any casts to float32 on the way.
    """
    centred = _trace_back(site, site.node.input[1], "Sqrt", "Add", "ReduceMean", "Pow", "Sub")
    if not (centred and _trace_back(site, centred.input[1], "ReduceMean")):
        return False
    cast = site.graph.only_consumer(site.node.output[0])
    scale = site.graph.only_consumer(cast.output[0]) if cast and cast.op_type == "Cast" else None
    shift = site.graph.only_consumer(scale.output[0]) if scale and scale.op_type == "Mul" else None
    return bool(shift and shift.op_type == "Add" and _is_float16(site, shift.output[0]))


def _normalises_in_float16(site: Site) -> bool:
    """Whether the node's input and output are both float16. Where they differ, DirectML computes in float32."""
    if site.key == "Div":
        return _is_fused_into_float16(site)
    return _is_float16(site, site.node.input[2 if "Embed" in site.key else 0]) and _is_float16(
        site, site.node.output[0]
    )


def _widen_norm(patch: Patch) -> None:
    node = patch.site.node
    if node.op_type == "Div":  # in float32 already, and without a Div it is not fused
        patch.add("Mul", node.input[0], patch.add("Reciprocal", node.input[1]), to=node.output[0])
    else:
        swap, sides = (TensorProto.FLOAT16, TensorProto.FLOAT), (node.input, node.output)
        swaps = ({at: swap for at, name in enumerate(names) if _is_float16(patch.site, name)} for names in sides)
        keep_between_casts(patch, *swaps)


NORMS = Rule(
    "norms-in-float32",
    _NORMS,
    _widen_norm,
    "Compute the float16 normalisations in float32 ({}).",
    _normalises_in_float16,
)
