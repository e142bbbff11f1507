"""What the rewrites of MatMul and its quantised forms have in common."""

from oxinb.graph.site import Site
from oxinb.rewrites.patch import Patch

PRODUCTS = "MatMul MatMulInteger QLinearMatMul com.microsoft.DynamicQuantizeMatMul com.microsoft.MatMulIntegerToFloat"


def second_operand(site: Site) -> int:
    """The position of the second operand among the inputs."""
    return 3 if site.key == "QLinearMatMul" else 1


def has_plain_scales(site: Site) -> bool:
    """Whether the scales, zero points and bias have no batch axes, so that the operands can be reshaped."""
    others = (
        site.input(at).dims
        for at in range(1, len(site.node.input))
        if at != second_operand(site) and site.has_input(at)
    )
    return all(dims is not None and len(dims) < 2 for dims in others)


def add_product(patch: Patch, a: str, b: str, to: str = "") -> str:
    """Add a copy of the patch's node that multiplies other operands."""
    inputs = list(patch.site.node.input)
    inputs[0], inputs[second_operand(patch.site)] = a, b
    return patch.add(patch.site.key, *inputs, to=to, **patch.site.attributes)
