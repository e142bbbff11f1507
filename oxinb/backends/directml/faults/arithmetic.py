"""Faults in elementwise operators and reductions."""

from oxinb.backends.directml.faults.entry import DIFFERS, REFUSED, KnownFault, has_empty_input, has_nonempty_output
from oxinb.graph.site import Site
from oxinb.rewrites import asinh, cast_to_bool, tanh_gelu

_ACCUMULATING = (
    "MatMul Gemm MatMulInteger QLinearMatMul ms.FusedMatMul ms.DynamicQuantizeMatMul ms.MatMulIntegerToFloat"
)
_ACCUMULATING += " ReduceSum ReduceProd ReduceSumSquare ReduceL1 ReduceL2 ReduceMean ReduceMax ReduceMin ReduceLogSum"
_ACCUMULATING += " ReduceLogSumExp DynamicQuantizeLinear LSTM GRU RNN"
_BOUNDED = ("HardSigmoid", "Sigmoid", "Softmax", "Tanh")
_NEVER_MAGNIFY = ("Flatten", "Identity", "Neg", "Relu", "Reshape", "Squeeze", "Tanh", "Transpose", "Unsqueeze")


def _squares_float16(site: Site) -> bool:
    """Whether it squares a float16 value for a later node. A square that is only an output overflows anywhere."""
    node = site.node
    squares = {"Mul": len(set(node.input)) == 1, "Pow": site.constant(1) == [2]}.get(node.op_type, True)
    return squares and site.input(0).name == "float16" and _feeds_arithmetic(site)


def _may_overflow_exp(site: Site) -> bool:
    """Whether the input is unbounded, and its maximum was not subtracted."""
    producers = site.graph.producers
    if (source := producers.get(site.node.input[0])) and source.op_type == "Sub":
        node = producers.get(source.input[1])
        if node and node.op_type == "ReduceMax" and node.input[0] == source.input[0]:
            maximum = site.graph.site(node)
            if maximum.get("keepdims", 1) and _reduced_axes(maximum) == _reduced_axes(site):
                return False
    return not (source and source.op_type in _BOUNDED) and not has_empty_input(site)


def _reduced_axes(site: Site) -> object:
    """A value that is equal for two reductions over the same axes."""
    return site.get("axes", None) or site.constant(1) or (site.node.input[1:], site.get("noop_with_empty_axes"))


def _has_output_from_empty_input(site: Site) -> bool:
    return has_empty_input(site) and any(0 not in (site.output(at).dims or ()) for at in range(len(site.node.output)))


def _feeds_arithmetic(site: Site) -> bool:
    """Whether a later node can make a small error large, or a large value small."""
    values = [site.node.output[0]]
    for value in values:
        readers = [node for node, _ in site.graph.consumers(value)]
        if any(node.op_type not in _NEVER_MAGNIFY for node in readers):
            return True
        values += [node.output[0] for node in readers if node.output[0] not in values]
    return False


FAULTS = (
    KnownFault(
        "empty-input",
        DIFFERS,
        _ACCUMULATING,
        _has_output_from_empty_input,
        "With an empty input, DirectML skips this node and leaves its output unwritten. Avoid the empty tensor.",
        "(float[2,0] x) => (y) {y = ReduceProd(x)}",
        by_chance=True,
    ),
    KnownFault(
        "empty-variadic",
        REFUSED,
        "Max Mean Min Sum",
        lambda site: len(site.node.input) > 2 and has_empty_input(site),
        "DirectML refuses this operator on three or more inputs when one is empty. Chain nodes of two inputs.",
        "(float[0,2] a, float[2] b, float[2] c) => (y) {y = Sum(a, b, c)}",
    ),
    KnownFault(
        "reduce-int32",
        REFUSED,
        "ReduceMean ReduceL2 ReduceLogSum ReduceLogSumExp",
        lambda site: "int" in site.input(0).name and not has_empty_input(site),
        "DirectML refuses this reduction on integers. Cast to float32 first.",
        "(int32[2,3] x) => (y) {y = ReduceMean(x)}",
        opset=18,
    ),
    KnownFault(
        "reduce-float64",
        REFUSED,
        "ReduceMax ReduceMin",
        lambda site: site.input(0).name == "float64",
        "DirectML refuses this reduction on float64. Cast to float32 first.",
        "(double[2,3] x) => (y) {y = ReduceMax(x)}",
        opset=20,
    ),
    KnownFault(
        "pow-int32",
        REFUSED,
        "Pow",
        lambda site: site.input(0).name == "int32" and len(site.constant(1)) == 1,
        "DirectML refuses Pow on int32 with one constant exponent. Multiply it out, or cast to float32.",
        "(int32[3] x) => (y) <int32 e = {3}> {y = Pow(x, e)}",
    ),
    KnownFault(
        "logsumexp",
        DIFFERS,
        "ReduceLogSumExp",
        _may_overflow_exp,
        "DirectML's ReduceLogSumExp overflows if values come near 100. Subtract the maximum first.",
        "(float[3] x) => (y) <float c = {100}> {a = Add(x, c) y = ReduceLogSumExp(a)}",
    ),
    KnownFault(
        "float16-square",
        DIFFERS,
        "Mul Pow ReduceSumSquare",
        _squares_float16,
        "This square overflows float16 on DirectML if its input passes 255. The CPU hides that by computing in "
        "float32. Keep the node in float32.",
        "(float16[9] x) => (y) <float c = {999}> {h = Cast <to = 10> (c) a = Mul(x, h) b = Mul(a, a) y = Div(b, a)}",
        on_large_values=True,
    ),
    KnownFault(
        "cast-to-bool",
        DIFFERS,
        "Cast",
        cast_to_bool.RULE.condition,
        "DirectML's Cast to bool gives false for every float between -1 and 1. Compare with zero instead.",
        "(float[9] x) => (y) {y = Cast <to = 9> (x)}",
        cast_to_bool.RULE,
        on_some_inputs=True,
    ),
    KnownFault(
        "clip-crossed",
        DIFFERS,
        "Clip",
        lambda site: site.constant(1) > site.constant(2) > [] or site.get("min", -1e39) > site.get("max", 1e39),
        "Where Clip's min is above its max, DirectML gives min, but ONNX specifies max.",
        "(float[3] x) => (y) <float a = {2}, float b = {0}> {y = Clip(x, a, b)}",
    ),
    KnownFault(
        "isinf-neither",
        DIFFERS,
        "IsInf",
        lambda site: (
            not (site.get("detect_negative", 1) or site.get("detect_positive", 1)) and has_nonempty_output(site)
        ),
        "With detect_negative=0 and detect_positive=0, DirectML's IsInf still finds infinities. Replace the node by a "
        "constant false.",
        "(float[3] x) => (y) <float z = {0}> {a = Div(x, z) y = IsInf <detect_negative = 0, detect_positive = 0> (a)}",
    ),
    KnownFault(
        "fast-gelu",
        DIFFERS,
        "ms.FastGelu",
        lambda site: site.input(0).name == "float32" and has_nonempty_output(site) and _feeds_arithmetic(site),
        "DirectML computes FastGelu as the exact Gelu, which differs from the tanh formula by up to 5e-4. Later nodes "
        "can magnify that.",
        "(float[999] x) => (y) {g = ms.FastGelu(x) r = Relu(x) y = Sub(g, r)}",
    ),
    KnownFault(
        "tanh-gelu",
        DIFFERS,
        "Add",
        tanh_gelu.adds_one,
        "ONNX Runtime fuses Gelu's tanh formula, as in GPT-2, into FastGelu. DirectML computes that as the exact Gelu, "
        "which differs by up to 5e-4. To prevent the fusion, subtract -1 instead of adding 1, or use only the basic "
        "optimisations.",
        "(float[999] x) => (y) <float three = {3}, float a = {0.044715}, float b = {0.7978846}, float one = {1}, "
        "float half = {0.5}> {h = Mul(x, half) p = Pow(x, three) q = Mul(p, a) s = Add(x, q) u = Mul(s, b) "
        "t = Tanh(u) c = Add(t, one) g = Mul(h, c) r = Relu(x) y = Sub(g, r)}",
        tanh_gelu.RULE,
    ),
    KnownFault(
        "asinh-negative",
        DIFFERS,
        "Asinh",
        lambda site: asinh.RULE.condition(site) and has_nonempty_output(site),
        "DirectML's Asinh loses its precision on large negative values, and is infinite below about -4,000. Write it "
        "as Sign(x) * Asinh(Abs(x)).",
        "(float[9] x) => (y) <float c = {9999}> {a = Sub(x, c) y = Asinh(a)}",
        asinh.RULE,
        on_large_values=True,
    ),
)
