"""Takes Mean and InvStdDev off LayerNormalization, which DirectML runs only with one output."""

from onnx import TensorProto

from oxinb.advice.fix import CannotFix, Case, Change, Fix
from oxinb.graph import walk
from oxinb.graph.values import numpy_type
from oxinb.rewrites.opsets.drafts import Draft, keep_node
from oxinb.rewrites.patch import Patch, change_of

_AXES_ARE_AN_INPUT = 18


def _propose(case: Case) -> Change | None:
    draft = Draft.of(case)
    nodes = draft.nodes("LayerNormalization", "SimplifiedLayerNormalization")
    graphs = [graph for _, graph in walk.graphs(draft.proto.graph)]
    used = {name for graph in graphs for node in graph.node for name in node.input if name}
    used |= {output.name for graph in graphs for output in graph.output}
    return change_of(
        draft,
        {node.name for node in nodes if len(node.output) > 1},
        lambda patch: _rewrite(draft, patch, used),
        "Take the extra outputs off LayerNormalization ({}), and compute apart those that are used.",
    )


def _rewrite(draft: Draft, patch: Patch, used: set[str]) -> None:
    site = patch.site
    del keep_node(patch).output[1:]
    centres = site.node.op_type == "LayerNormalization"
    extra = [name if name in used else "" for name in site.node.output[1:]]
    mean, inverse = [*extra, ""][:2] if centres else ("", extra[0])
    if not (mean or inverse):
        return
    axis, element = site.get("axis", -1), site.get("stash_type", TensorProto.FLOAT)
    if axis >= 0 and not site.rank():
        raise CannotFix(f"The rank of the input of {draft.label(site.node)} is not known.")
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


FIX = Fix("layer-norm", _propose)
