"""Writes com.microsoft.GroupNorm, which the CPU does not have, in standard operators."""

from onnx import TensorProto

from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule


def _replacement(patch: Patch) -> None:
    """Normalise in float32 whatever the node's type, because a sum of squares soon overflows float16."""
    site, groups = patch.site, patch.site.get("groups")
    element, rank = site.input(0).element, site.rank() or 4
    x, gamma, beta = (
        name if site.type_of(name).element == TensorProto.FLOAT else patch.add("Cast", name, to_=TensorProto.FLOAT)
        for name in site.node.input
    )
    if channels_last := site.get("channels_last", 1):
        x = patch.add("Transpose", x, perm=[0, rank - 1, *range(1, rank - 1)])
    grouped = patch.add("Reshape", x, patch.constant([0, groups, -1]))
    ones, zeros = (patch.constant([value] * groups, "float32") for value in (1, 0))
    y = patch.add("InstanceNormalization", grouped, ones, zeros, epsilon=site.get("epsilon", 1e-5))
    y = patch.add("Reshape", y, patch.add("Shape", x))
    if channels_last:
        y = patch.add("Transpose", y, perm=[0, *range(2, rank), 1])
    else:
        per_channel = patch.constant([-1] + [1] * (rank - 2))
        gamma, beta = (patch.add("Reshape", name, per_channel) for name in (gamma, beta))
    y = patch.add("Add", patch.add("Mul", y, gamma), beta)
    if site.get("activation"):
        y = patch.add("Mul", y, patch.add("Sigmoid", y))
    if element != TensorProto.FLOAT:
        patch.add("Cast", y, to_=element)
    patch.finish()


RULE = Rule(
    "group-norm",
    "com.microsoft.GroupNorm",
    _replacement,
    "Write GroupNorm as InstanceNormalization in float32 ({}).",
    lambda site: site.input(0).element and site.get("groups") > 0,
)
