"""Keeps a node on the CPU within one file.

ONNX Runtime has no setting for that. But it leaves shape arithmetic on the CPU, and takes a node for that if all its
inputs come from CPU nodes that depend on a shape or a length. So each input goes through an operator that DirectML
lacks, along an axis that is the length of an empty sequence. An Expand by a computed shape, which DirectML must read on
the CPU, ends the chain.
"""

from onnx import TensorProto

from oxinb.backends.directml.queries import host_inputs
from oxinb.graph.site import Site
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import add_with_axes

_FIRST_OPSET_WITH_SEQUENCES, _SMALL_WEIGHT = 11, 100


def _is_half(site: Site, name: str) -> bool:
    """The runtime never takes float16 for shape arithmetic. The CPU would compute in float32 anyway."""
    return site.type_of(name).element == TensorProto.FLOAT16


def _replacement(patch: Patch) -> None:
    site, node = patch.site, patch.site.node
    zero = patch.add("Cast", patch.add("SequenceLength", patch.add("SequenceEmpty")), to_=TensorProto.INT32)
    inputs = list(node.input)
    for at, name in enumerate(node.input):
        is_small = name in site.graph.stored and (site.type_of(name).elements or 0) <= _SMALL_WEIGHT
        if _is_half(site, name):
            inputs[at] = patch.add("Cast", name, to_=TensorProto.FLOAT)
        if name and not is_small and at not in host_inputs(site):
            inputs[at] = add_with_axes(patch, "Squeeze", patch.add("com.microsoft.ExpandDims", inputs[at], zero), [0])
    kept = patch.keep()
    kept.input[:], kept.output[:] = inputs, [name and patch.fresh("cpu") for name in node.output]
    for own, name in ((own, name) for own, name in zip(kept.output, node.output, strict=True) if name):
        value = patch.add("Expand", own, patch.add("Shape", own))
        if _is_half(site, name):
            patch.add("Cast", value, to_=TensorProto.FLOAT16)
        if (shape := site.type_of(name).shape) and 0 not in shape:  # or DirectML would fuse nothing after it
            patch.add("Reshape", patch.nodes[-1].output[0], patch.constant(shape))
        patch.nodes[-1].output[0] = name


RULE = Rule(
    "keep-on-cpu",
    "",
    _replacement,
    "Keep the faulty operator on the CPU ({}), with helper nodes that make ONNX Runtime place it there.",
    lambda site: site.graph.opset >= _FIRST_OPSET_WITH_SEQUENCES,
)
