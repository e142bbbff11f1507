"""Takes Mean and InvStdDev off LayerNormalization, which DirectML runs only with one output."""

from onnx import TensorProto

from oxinb.graph.values import numpy_type
from oxinb.rewrites.patch import Patch, node_label
from oxinb.rewrites.rule import CannotFix, Rule

_AXES_ARE_AN_INPUT = 18


def _replacement(patch: Patch) -> None:
    site = patch.site
    del patch.keep().output[1:]
    centres = site.node.op_type == "LayerNormalization"
    extra = [name if site.graph.is_read(name) else "" for name in site.node.output[1:]]
    mean, inverse = [*extra, ""][:2] if centres else ("", extra[0])
    if not (mean or inverse):
        return
    axis, element = site.get("axis", -1), site.get("stash_type", TensorProto.FLOAT)
    if axis >= 0 and not site.rank():
        raise CannotFix(f"The rank of the input of {node_label(site)} is not known.")
    axes = list(range(axis, 0 if axis < 0 else site.rank()))

    def average(value: str, to: str = "") -> str:
        if site.opset < _AXES_ARE_AN_INPUT:
            return patch.add("ReduceMean", value, to=to, axes=axes)
        return patch.add("ReduceMean", value, patch.constant(axes), to=to)

    x = site.node.input[0]
    if site.type_of(x).element != element:
        x = patch.add("Cast", x, to_=element)
    mean = average(x, mean) if centres else ""
    if inverse:
        # With no Pow and no Div, the runtime does not take this for a normalisation to fuse.
        x = patch.add("Sub", x, mean) if centres else x
        epsilon = patch.constant(site.get("epsilon", 1e-5), numpy_type(element))
        variance = patch.add("Add", average(patch.add("Mul", x, x)), epsilon)
        patch.add("Reciprocal", patch.add("Sqrt", variance), to=inverse)


RULE = Rule(
    "layer-norm",
    "LayerNormalization SimplifiedLayerNormalization",
    _replacement,
    "Take the extra outputs off LayerNormalization ({}), and compute apart those that are used.",
    lambda site: len(site.node.output) > 1,
)
