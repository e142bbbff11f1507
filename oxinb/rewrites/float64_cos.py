"""Writes float64 Cos and Tan, for which no provider has a kernel, with Sin. In float32 a large angle would be lost."""

import math

from onnx import TensorProto

from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule


def _replacement(patch: Patch) -> None:
    node = patch.site.node
    shifted = patch.add("Add", node.input[0], patch.constant(math.pi / 2, "float64"))
    if node.op_type == "Cos":
        patch.add("Sin", shifted, to=node.output[0])
    else:
        patch.add("Div", patch.add("Sin", node.input[0]), patch.add("Sin", shifted), to=node.output[0])


RULE = Rule(
    "float64-cos",
    "Cos Tan",
    _replacement,
    "Write float64 Cos and Tan with Sin ({}).",
    lambda site: site.type_of(site.node.input[0]).element == TensorProto.DOUBLE,
)
