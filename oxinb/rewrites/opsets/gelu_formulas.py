"""Writes Gelu in simpler operators."""

import math

from oxinb.graph.values import numpy_type
from oxinb.rewrites.patch import Patch

# From this opset, the runtime fuses the usual formula into a Gelu that DirectML has no kernel for.
GELU_OPSET = 20


def write_gelu(patch: Patch, opset: int) -> None:
    """Replace a Gelu by its formula, in the form that suits the opset.

    Below GELU_OPSET the runtime recognises the exact formula, and gives it to DirectML as one operator.
    """
    (x,), (y,) = patch.site.node.input, patch.site.node.output

    def number(value: float) -> str:
        if element := patch.site.type_of(x).element:
            return patch.constant(value, numpy_type(element))
        return patch.add("CastLike", patch.constant(value, "float32"), x)

    if is_tanh := patch.site.get("approximate") == "tanh":
        square = patch.add("Mul", patch.add("Mul", x, number(0.044715)), x)
        scaled = patch.add("Mul", x, number(math.sqrt(2 / math.pi)))
        curve = patch.add("Tanh", patch.add("Mul", scaled, patch.add("Add", square, number(1))))
    elif opset < GELU_OPSET:
        curve = patch.add("Erf", patch.add("Div", x, number(math.sqrt(2))))
    else:
        curve = patch.add("Erf", patch.add("Mul", x, number(math.sqrt(0.5))))
    # With an Add, the tanh formula is fused into FastGelu, which DirectML computes as the exact one.
    raised = patch.add("Sub", curve, number(-1)) if is_tanh else patch.add("Add", curve, number(1))
    patch.add("Mul", patch.add("Mul", x, number(0.5)), raised, to=y)
