"""Takes apart the fused operators that DirectML has and the CPU lacks."""

from typing import Any

from oxinb.graph.site import Site
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule
from oxinb.rewrites.slicing import add_with_axes

_FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS, _FIRST_OPSET_WITH_NUM_OUTPUTS = 13, 18
_BEFORE_AN_ACTIVATION = (
    "Add BatchNormalization Conv ConvTranspose Gemm InstanceNormalization MatMul MeanVarianceNormalization Sum"
)


def _bias_add(patch: Patch) -> None:
    x, bias, skip = patch.site.node.input
    patch.add("Add", patch.add("Add", x, bias), skip, to=patch.site.node.output[0])


def _bias_split_gelu(patch: Patch) -> None:
    node, halves = patch.site.node, [patch.fresh("left"), patch.fresh("right")]
    equal: dict[str, Any] = {"num_outputs": 2} if patch.site.graph.opset >= _FIRST_OPSET_WITH_NUM_OUTPUTS else {}
    patch.add("Split", patch.add("Add", *node.input), to=halves, axis=2, **equal)
    patch.add("Mul", halves[0], patch.add("com.microsoft.Gelu", halves[1]), to=node.output[0])


def _nhwc_conv(patch: Patch) -> None:
    """Transpose the input and the weights, whose channels are last too, and transpose the result back."""
    site, rank = patch.site, patch.site.rank(1) or 4
    x, weights = (patch.add("Transpose", name, perm=[0, rank - 1, *range(1, rank - 1)]) for name in site.node.input[:2])
    y = patch.add("Conv", x, weights, *site.node.input[2:], **site.attributes)
    patch.add("Transpose", y, to=site.node.output[0], perm=[0, *range(2, rank), 1])


def _activation_attributes(site: Site, prefix: str) -> dict[str, Any]:
    names = (name for name in ("alpha", "beta", "gamma", "axis") if prefix + name in site.attributes)
    return {name: site.get(prefix + name) for name in names}


def _matmul_activation(patch: Patch) -> None:
    site, settings = patch.site, _activation_attributes(patch.site, "activation_")
    if site.get("activation") == "Softmax":
        is_last = settings.setdefault("axis", -1) in (-1, site.rank() - 1)
        if not is_last and site.graph.opset < _FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS:
            return
    own = {name: value for name, value in site.attributes.items() if not name.startswith("activation")}
    product = patch.add("com.microsoft.FusedMatMul", *site.node.input, **own)
    patch.add(site.get("activation"), product, to=site.node.output[0], **settings)


def _add_mean_variance(patch: Patch) -> str:
    site, x = patch.site, patch.site.node.input[0]
    axes = [0, 1, 2, 3] if site.get("across_channels") else [0, 2, 3]
    if site.get("normalize_variance", 1):
        return patch.add("MeanVarianceNormalization", x, axes=axes)
    return patch.add("Sub", x, add_with_axes(patch, "ReduceMean", x, axes))


def _split_off_activation(patch: Patch) -> None:
    """Write a DmlFused operator as two nodes. A DirectML session leaves these in the optimised model it saves."""
    site, op = patch.site, patch.site.node.op_type.removeprefix("DmlFused")
    if op == "MeanVarianceNormalization":
        y = _add_mean_variance(patch)
    else:
        kept = (name for name in site.attributes if not name.startswith(("fused_", "spatial", "training_mode")))
        y = patch.add(op, *site.node.input, **{name: site.get(name) for name in kept})
    patch.add(site.get("fused_activation"), y, to=site.node.output[0], **_activation_attributes(site, "fused_"))


RULES = (
    Rule("bias-add", "com.microsoft.BiasAdd", _bias_add, "Write BiasAdd as two Adds ({})."),
    Rule(
        "bias-split-gelu",
        "com.microsoft.BiasSplitGelu",
        _bias_split_gelu,
        "Write BiasSplitGelu as Add, Split, Gelu and Mul ({}).",
    ),
    Rule("nhwc-conv", "com.microsoft.NhwcConv", _nhwc_conv, "Write NhwcConv as Conv between Transposes ({})."),
    Rule(
        "matmul-activation",
        "com.microsoft.FusedMatMulActivation",
        _matmul_activation,
        "Take the activation out of FusedMatMulActivation ({}).",
    ),
    Rule(
        "fused-activation",
        " ".join(f"com.microsoft.dml.DmlFused{op}" for op in _BEFORE_AN_ACTIVATION.split()),
        _split_off_activation,
        "Take the activation out of DirectML's own fused operators ({}).",
    ),
)
