"""Writes a Cast of floats to bool as a comparison with zero."""

from onnx import TensorProto

from oxinb.graph.values import numpy_type
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule


def _replacement(patch: Patch) -> None:
    node, zero = patch.site.node, patch.constant(0, numpy_type(patch.site.input(0).element))
    positive = patch.add("Greater", patch.add("Abs", node.input[0]), zero)
    patch.add("Or", positive, patch.add("IsNaN", node.input[0]), to=node.output[0])


RULE = Rule(
    "compare-with-zero",
    "Cast",
    _replacement,
    "Compare with zero instead of casting to bool ({}).",
    lambda site: site.get("to") == TensorProto.BOOL and "float" in site.input(0).name and site.opset > 8,
)
