"""Writes the inverse DFT of a one-sided spectrum, which ONNX Runtime 1.24 does not load, as a complex inverse DFT."""

from onnx import TensorProto

from oxinb.graph.site import Site
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import add_size

_FIRST_OPSET_WITH_AXIS_INPUT = 20


def is_inverse_rfft(site: Site) -> bool:
    return bool(site.get("inverse") and site.get("onesided"))


def _negative_axis(site: Site) -> int | None:
    """The transformed axis, counted from the end. None where that is not known."""
    if site.opset < _FIRST_OPSET_WITH_AXIS_INPUT:
        axis = site.get("axis", 1)
    else:
        axis = next(iter(site.constant(2)), None) if site.has_input(2) else -2
    if axis is None or (axis >= 0 and not site.rank()):
        return None
    return int(axis if axis < 0 else axis - site.rank())


def _replacement(patch: Patch) -> None:
    """Double the inner bins, and take the real part of a complex inverse DFT.

    A bin and its missing mirror image add up to twice its real part, and the DFT fills the rest with zeros.
    """
    site, x = patch.site, patch.site.node.input[0]
    if (axis := _negative_axis(site)) is None or not (element := site.input(0).element):
        return
    zero, one, two = map(patch.constant, range(3))
    if (dims := site.lasting_dims()) and isinstance(dims[axis], int):
        bins = patch.constant(dims[axis])
    else:
        bins = add_size(patch, x, axis)
    length = site.node.input[1] if site.has_input(1) else patch.add("Mul", patch.add("Sub", bins, one), two)
    index = patch.add("Range", zero, bins, one)
    to_middle = patch.add("Sub", patch.add("Cast", length, to_=TensorProto.INT64), patch.add("Mul", index, two))
    # 1 for the first bin and the middle one, 2 between them, and 0 beyond.
    weights = patch.add("Add", patch.add("Sign", index), patch.add("Sign", to_middle))
    weights = patch.add("Reshape", patch.add("Cast", weights, to_=element), patch.constant([-1] + [1] * (-axis - 1)))
    inputs = [patch.add("Mul", x, weights), length, *site.node.input[2:]]
    transform = patch.keep(without=("onesided",))
    transform.input[:], transform.output[0] = inputs, patch.fresh("complex")
    patch.add("Slice", transform.output[0], *(patch.constant([n]) for n in (0, 1, -1)), to=site.node.output[0])


RULE = Rule(
    "inverse-rfft",
    "DFT",
    _replacement,
    "Write the one-sided inverse DFT as the real part of a complex one ({}).",
    is_inverse_rfft,
)
