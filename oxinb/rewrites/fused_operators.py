"""Takes apart the fused operators that DirectML has and the CPU lacks."""

from typing import Any

from oxinb.graph.site import Site
from oxinb.rewrites.patch import Patch
from oxinb.rewrites.rule import Rule

_SOFTMAX_HAS_ONE_AXIS, _AXES_ARE_AN_INPUT, _SPLIT_COUNTS_OUTPUTS = 13, 18, 18
_BEFORE_AN_ACTIVATION = (
    "Add BatchNormalization Conv ConvTranspose Gemm InstanceNormalization MatMul MeanVarianceNormalization Sum"
)


def _bias_add(patch: Patch) -> None:
    x, bias, skip = patch.site.node.input
    patch.add("Add", patch.add("Add", x, bias), skip, to=patch.site.node.output[0])


def _bias_split_gelu(patch: Patch) -> None:
    node, halves = patch.site.node, [patch.fresh("left"), patch.fresh("right")]
    equal: dict[str, Any] = {"num_outputs": 2} if patch.site.graph.opset >= _SPLIT_COUNTS_OUTPUTS else {}
    patch.add("Split", patch.add("Add", *node.input), to=halves, axis=2, **equal)
    patch.add("Mul", halves[0], patch.add("com.microsoft.Gelu", halves[1]), to=node.output[0])


def _nhwc_conv(patch: Patch) -> None:
    """The weights have their channels last too."""
    site, rank = patch.site, patch.site.rank(1) or 4
    x, weights = (patch.add("Transpose", name, perm=[0, rank - 1, *range(1, rank - 1)]) for name in site.node.input[:2])
    y = patch.add("Conv", x, weights, *site.node.input[2:], **site.attributes)
    patch.add("Transpose", y, to=site.node.output[0], perm=[0, *range(2, rank), 1])


def _settings(site: Site, prefix: str) -> dict[str, Any]:
    """The activation's own attributes."""
    names = (name for name in ("alpha", "beta", "gamma", "axis") if prefix + name in site.attributes)
    return {name: site.get(prefix + name) for name in names}


def _matmul_activation(patch: Patch) -> None:
    site, settings = patch.site, _settings(patch.site, "activation_")
    if site.get("activation") == "Softmax":
        is_last = settings.setdefault("axis", -1) in (-1, site.rank() - 1)
        if not is_last and site.graph.opset < _SOFTMAX_HAS_ONE_AXIS:
            return
    own = {name: value for name, value in site.attributes.items() if not name.startswith("activation")}
    product = patch.add("com.microsoft.FusedMatMul", *site.node.input, **own)
    patch.add(site.get("activation"), product, to=site.node.output[0], **settings)


def _mean_variance(patch: Patch) -> str:
    site, x = patch.site, patch.site.node.input[0]
    axes = [0, 1, 2, 3] if site.get("across_channels") else [0, 2, 3]
    if site.get("normalize_variance", 1):
        return patch.add("MeanVarianceNormalization", x, axes=axes)
    if site.graph.opset < _AXES_ARE_AN_INPUT:
        return patch.add("Sub", x, patch.add("ReduceMean", x, axes=axes))
    return patch.add("Sub", x, patch.add("ReduceMean", x, patch.constant(axes)))


def _with_activation(patch: Patch) -> None:
    """These are in a model that a DirectML session saved after optimising it."""
    site, op = patch.site, patch.site.node.op_type.removeprefix("DmlFused")
    if op == "MeanVarianceNormalization":
        y = _mean_variance(patch)
    else:
        kept = (name for name in site.attributes if not name.startswith(("fused_", "spatial", "training_mode")))
        y = patch.add(op, *site.node.input, **{name: site.get(name) for name in kept})
    patch.add(site.get("fused_activation"), y, to=site.node.output[0], **_settings(site, "fused_"))


RULES = (
    Rule("bias-add", "com.microsoft.BiasAdd", _bias_add, "Write BiasAdd as two Adds ({})."),
    Rule("bias-split-gelu", "com.microsoft.BiasSplitGelu", _bias_split_gelu, "Take BiasSplitGelu apart ({})."),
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
        _with_activation,
        "Take the activation out of DirectML's own fused operators ({}).",
    ),
)
