"""Faults in elementwise operators and reductions."""

from oxinb.backends.directml.faults.entry import DIFFERS, REFUSED, KnownFault, has_empty_input, has_output
from oxinb.graph.site import Site
from oxinb.rewrites import small, tanh_gelu

_SUMS = "MatMul Gemm MatMulInteger QLinearMatMul ms.FusedMatMul ms.DynamicQuantizeMatMul ms.MatMulIntegerToFloat"
_SUMS += " ReduceSum ReduceProd ReduceSumSquare ReduceL1 ReduceL2 ReduceMean ReduceMax ReduceMin ReduceLogSum"
_SUMS += " ReduceLogSumExp DynamicQuantizeLinear LSTM GRU RNN"
_BOUNDED = ("HardSigmoid", "Sigmoid", "Softmax", "Tanh")
_NEVER_MAGNIFY = ("Flatten", "Identity", "Neg", "Relu", "Reshape", "Squeeze", "Tanh", "Transpose", "Unsqueeze")


def _squares_float16(site: Site) -> bool:
    node = site.node
    squares = {"Mul": len(set(node.input)) == 1, "Pow": site.constant(1) == [2]}.get(node.op_type, True)
    # Where the square is only handed out, the CPU overflows too.
    return squares and site.input(0).name == "float16" and _is_computed_with(site)


def _exponentiates_any_value(site: Site) -> bool:
    """Not after its own remedy, nor after a node whose values are within 1 of zero."""
    producers = site.graph.producers
    if (source := producers.get(site.node.input[0])) and source.op_type == "Sub":
        node = producers.get(source.input[1])
        if node and node.op_type == "ReduceMax" and node.input[0] == source.input[0]:
            largest = site.graph.site(node)
            if largest.get("keepdims", 1) and _reduced_axes(largest) == _reduced_axes(site):
                return False
    return not (source and source.op_type in _BOUNDED) and not has_empty_input(site)


def _reduced_axes(site: Site) -> object:
    return site.get("axes", None) or site.constant(1) or (site.node.input[1:], site.get("noop_with_empty_axes"))


def _sums_nothing(site: Site) -> bool:
    return has_empty_input(site) and any(0 not in (site.output(at).dims or ()) for at in range(len(site.node.output)))


def _is_computed_with(site: Site) -> bool:
    """Whether a node after it can make a small error large, or a large value small."""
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
        _SUMS,
        _sums_nothing,
        "With an empty input, DirectML skips this node and leaves its output unwritten. Avoid the empty tensor.",
        "(float[2,0] x) => (y) {y = ReduceProd(x)}",
        by_chance=True,
    ),
    KnownFault(
        "empty-variadic",
        REFUSED,
        "Max Mean Min Sum",
        lambda n: len(n.node.input) > 2 and has_empty_input(n),
        "DirectML refuses this operator on three or more inputs when one is empty. Chain nodes of two inputs.",
        "(float[0,2] a, float[2] b, float[2] c) => (y) {y = Sum(a, b, c)}",
    ),
    KnownFault(
        "reduce-int32",
        REFUSED,
        "ReduceMean ReduceL2 ReduceLogSum ReduceLogSumExp",
        lambda n: "int" in n.input(0).name and not has_empty_input(n),
        "DirectML refuses this reduction on integers. Cast to float32 first.",
        "(int32[2,3] x) => (y) {y = ReduceMean(x)}",
        opset=18,
    ),
    KnownFault(
        "reduce-float64",
        REFUSED,
        "ReduceMax ReduceMin",
        lambda n: n.input(0).name == "float64",
        "DirectML refuses this reduction on float64. Cast to float32 first.",
        "(double[2,3] x) => (y) {y = ReduceMax(x)}",
        opset=20,
    ),
    KnownFault(
        "pow-int32",
        REFUSED,
        "Pow",
        lambda n: n.input(0).name == "int32" and len(n.constant(1)) == 1,
        "DirectML refuses Pow on int32 with one constant exponent. Multiply it out, or cast to float32.",
        "(int32[3] x) => (y) <int32 e = {3}> {y = Pow(x, e)}",
    ),
    KnownFault(
        "logsumexp",
        DIFFERS,
        "ReduceLogSumExp",
        _exponentiates_any_value,
        "DirectML's ReduceLogSumExp overflows if values come near 100. Subtract the maximum first.",
        "(float[3] x) => (y) <float c = {100}> {a = Add(x, c) y = ReduceLogSumExp(a)}",
    ),
    KnownFault(
        "float16-square",
        DIFFERS,
        "Mul Pow ReduceSumSquare",
        _squares_float16,
        "This square overflows float16 if values pass 255, which the CPU hides. Keep it in float32.",
        "(float16[9] x) => (y) <float c = {999}> {h = Cast <to = 10> (c) a = Mul(x, h) b = Mul(a, a) y = Div(b, a)}",
        on_large_values=True,
    ),
    KnownFault(
        "cast-to-bool",
        DIFFERS,
        "Cast",
        small.NONZERO.condition,
        "DirectML casts floats between -1 and 1 to false. Compare with zero instead.",
        "(float[9] x) => (y) {y = Cast <to = 9> (x)}",
        small.NONZERO,
        on_some_inputs=True,
    ),
    KnownFault(
        "clip-crossed",
        DIFFERS,
        "Clip",
        lambda n: n.constant(1) > n.constant(2) > [] or n.get("min", -1e39) > n.get("max", 1e39),
        "Where Clip's min is above its max, DirectML gives min and ONNX asks for max.",
        "(float[3] x) => (y) <float a = {2}, float b = {0}> {y = Clip(x, a, b)}",
    ),
    KnownFault(
        "isinf-neither",
        DIFFERS,
        "IsInf",
        lambda n: not (n.get("detect_negative", 1) or n.get("detect_positive", 1)) and has_output(n),
        "An IsInf that detects neither sign still finds infinities on DirectML. Use a constant.",
        "(float[3] x) => (y) <float z = {0}> {a = Div(x, z) y = IsInf <detect_negative = 0, detect_positive = 0> (a)}",
    ),
    KnownFault(
        "fast-gelu",
        DIFFERS,
        "ms.FastGelu",
        lambda n: n.input(0).name == "float32" and has_output(n) and _is_computed_with(n),
        "DirectML computes FastGelu as the exact Gelu, up to 5e-4 from the tanh formula. The nodes after it can "
        "magnify that.",
        "(float[999] x) => (y) {g = ms.FastGelu(x) r = Relu(x) y = Sub(g, r)}",
    ),
    KnownFault(
        "tanh-gelu",
        DIFFERS,
        "Add",
        tanh_gelu.adds_one,
        "The runtime fuses Gelu's tanh formula, as in GPT-2, into FastGelu, which DirectML computes as the exact "
        "Gelu: up to 5e-4 away. Subtract -1 instead of adding 1, or keep to the basic optimisations.",
        "(float[999] x) => (y) <float three = {3}, float a = {0.044715}, float b = {0.7978846}, float one = {1}, "
        "float half = {0.5}> {h = Mul(x, half) p = Pow(x, three) q = Mul(p, a) s = Add(x, q) u = Mul(s, b) "
        "t = Tanh(u) c = Add(t, one) g = Mul(h, c) r = Relu(x) y = Sub(g, r)}",
        tanh_gelu.RULE,
    ),
    KnownFault(
        "asinh-negative",
        DIFFERS,
        "Asinh",
        lambda n: small.ODD_ASINH.condition(n) and has_output(n),
        "DirectML's Asinh loses its precision on large negative values, and is infinite below about -4,000. Take it "
        "of the magnitude, and restore the sign.",
        "(float[9] x) => (y) <float c = {9999}> {a = Sub(x, c) y = Asinh(a)}",
        small.ODD_ASINH,
        on_large_values=True,
    ),
)
