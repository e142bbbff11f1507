"""Gelu in simpler operators."""

import math

from oxinb.graph.values import numpy_type
from oxinb.rewrites.patch import Patch

# From this opset, the runtime fuses the usual formula into a Gelu that DirectML has no kernel for.
GELU_OPSET = 20


def write_gelu(patch: Patch, opset: int) -> None:
    """Below GELU_OPSET it is the formula that the runtime recognises, and gives to DirectML as one operator."""
    (x,), (y,) = patch.site.node.input, patch.site.node.output

    def number(value: float) -> str:
        if element := patch.site.type_of(x).element:
            return patch.constant(value, numpy_type(element))
        return patch.add("CastLike", patch.constant(value, "float32"), x)

    if patch.site.get("approximate") == "tanh":
        square = patch.add("Mul", patch.add("Mul", x, number(0.044715)), x)
        scaled = patch.add("Mul", x, number(math.sqrt(2 / math.pi)))
        curve = patch.add("Tanh", patch.add("Mul", scaled, patch.add("Add", square, number(1))))
    elif opset < GELU_OPSET:
        curve = patch.add("Erf", patch.add("Div", x, number(math.sqrt(2))))
    else:
        curve = patch.add("Erf", patch.add("Mul", x, number(math.sqrt(0.5))))
    patch.add("Mul", patch.add("Mul", x, number(0.5)), patch.add("Add", curve, number(1)), to=y)
