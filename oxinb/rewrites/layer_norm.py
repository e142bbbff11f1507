"""Takes Mean and InvStdDev off LayerNormalization, which DirectML runs only with one output."""

from onnx import TensorProto

from oxinb.graph.values import numpy_type
from oxinb.rewrites.patch import Patch, node_label
from oxinb.rewrites.rule import CannotFix, Rule
from oxinb.rewrites.slicing import add_with_axes


def _replacement(patch: Patch) -> None:
    site = patch.site
    del patch.keep().output[1:]
    has_mean = site.node.op_type == "LayerNormalization"
    extra = [name if site.graph.is_read(name) else "" for name in site.node.output[1:]]
    mean, inv_std_dev = [*extra, ""][:2] if has_mean else ("", extra[0])
    if not (mean or inv_std_dev):
        return
    axis, element = site.get("axis", -1), site.get("stash_type", TensorProto.FLOAT)
    if axis >= 0 and not site.rank():
        raise CannotFix(f"The rank of the input of {node_label(site)} is not known.")
    axes = list(range(axis, 0 if axis < 0 else site.rank()))
    x = site.node.input[0]
    if site.type_of(x).element != element:
        x = patch.add("Cast", x, to_=element)
    mean = add_with_axes(patch, "ReduceMean", x, axes, mean) if has_mean else ""
    if inv_std_dev:
        # With no Pow and no Div, the runtime does not take this for a normalisation to fuse.
        x = patch.add("Sub", x, mean) if has_mean else x
        epsilon = patch.constant(site.get("epsilon", 1e-5), numpy_type(element))
        variance = patch.add("Add", add_with_axes(patch, "ReduceMean", patch.add("Mul", x, x), axes), epsilon)
        patch.add("Reciprocal", patch.add("Sqrt", variance), to=inv_std_dev)


RULE = Rule(
    "layer-norm",
    "LayerNormalization SimplifiedLayerNormalization",
    _replacement,
    "Remove the extra outputs of LayerNormalization ({}), and compute those that are used in separate nodes.",
    lambda site: len(site.node.output) > 1,
)
