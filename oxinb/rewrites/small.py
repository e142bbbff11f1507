"""Rewrites of a line or two."""

from onnx import TensorProto

from oxinb.graph.site import Site
from oxinb.graph.values import numpy_type
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule


def _identity(patch: Patch) -> None:
    patch.add("Identity", patch.site.node.input[0], to=patch.site.node.output[0])


def _nonzero(patch: Patch) -> None:
    node, zero = patch.site.node, patch.constant(0, numpy_type(patch.site.input(0).element))
    positive = patch.add("Greater", patch.add("Abs", node.input[0]), zero)
    patch.add("Or", positive, patch.add("IsNaN", node.input[0]), to=node.output[0])


def _odd(patch: Patch) -> None:
    node = patch.site.node
    size = patch.add(node.op_type, patch.add("Abs", node.input[0]))
    patch.add("Mul", patch.add("Sign", node.input[0]), size, to=node.output[0])


def _may_be_negative(site: Site) -> bool:
    source = site.graph.producers.get(site.node.input[0])
    return not (source and source.op_type in ("Abs", "Relu"))


def _skip_apart(patch: Patch) -> None:
    site, node = patch.site, patch.site.node
    is_simplified = "Simplified" in node.op_type
    bias, total = 4 - is_simplified, patch.add("Add", *node.input[:2])
    total = patch.add("Add", total, node.input[bias]) if site.has_input(bias) else total
    op, epsilon = node.op_type.removeprefix("Skip"), site.get("epsilon", 1e-12)
    patch.add(op, total, *filter(None, node.input[2:bias]), to=node.output[0], epsilon=epsilon, axis=-1)
    if site.has_output(3):
        patch.add("Identity", total, to=node.output[3])


SCALAR_TRANSPOSE = Rule(
    "no-transpose", "Transpose", _identity, "Leave out the Transpose of a scalar ({}).", lambda n: n.input(0).dims == ()
)
NONZERO = Rule(
    "compare-with-zero",
    "Cast",
    _nonzero,
    "Compare with zero instead of casting to bool ({}).",
    lambda site: site.get("to") == TensorProto.BOOL and "float" in site.input(0).name and site.opset > 8,
)
ODD_ASINH = Rule(
    "odd-asinh", "Asinh", _odd, "Take Asinh of the magnitude, and restore the sign ({}).", _may_be_negative
)
SKIP_APART = Rule(
    "skip-apart",
    "com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization",
    _skip_apart,
    "Add the skip connection apart from the normalisation ({}).",
    lambda site: not (site.has_output(1) or site.has_output(2)),
)
