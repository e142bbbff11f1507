"""Faults in matrix products and quantisation."""

from oxinb.backends.directml.faults.entry import (
    DIFFERS,
    REFUSED,
    KnownFault,
    declared_dims,
    differ,
    dims,
    feeds_activation,
    has_empty_input,
    has_nonempty_output,
    highest_rank,
)
from oxinb.graph.site import Site
from oxinb.rewrites import matmul_rank, matmul_vector, nbits, per_axis_scales, zero_points
from oxinb.rewrites.products import second_operand

_OTHER_PRODUCTS = "MatMulInteger QLinearMatMul ms.FusedMatMul ms.DynamicQuantizeMatMul ms.MatMulIntegerToFloat"
_LINEAR = "QuantizeLinear DequantizeLinear"


def _multiplies_by_vector(site: Site) -> bool:
    """Whether the second operand is a vector. One of a single element is safe, except in DynamicQuantizeMatMul."""
    is_unaffected = "Fused" in site.key or (
        declared_dims(site, second_operand(site)) == [1] and "Dynamic" not in site.key
    )
    return site.rank(second_operand(site)) == 1 and has_nonempty_output(site) and not is_unaffected


def _einsum_sizes(site: Site) -> list[list[tuple[str, int | None]]]:
    """For each input of an Einsum, the letter and the size of each axis."""
    terms = site.get("equation", "").replace(" ", "").partition("->")[0].split(",")
    return [list(zip(term, dims(site, at), strict=False)) for at, term in enumerate(terms)]


def _einsum_broadcasts(site: Site) -> bool:
    first, *others = map(dict, _einsum_sizes(site))
    return any(differ(first.get(letter), size) for other in others for letter, size in other.items())


def _may_crash_einsum(site: Site) -> bool:
    """Whether an Einsum of several inputs has a dynamic shape, and is above rank 4 or a dot product."""
    terms = site.get("equation", "").partition("->")[0].split(",")
    sums_products = terms[1:] == terms[:1] and len(site.output().dims or ()) < site.rank()
    return site.has_input(1) and (site.rank() > 4 or sums_products) and site.type_of(site.node.input[0]).shape is None


def _has_no_zero_point(site: Site) -> bool:
    """Whether the zero point is left out, on an input of dynamic shape, before opset 21."""
    is_dynamic = site.type_of(site.node.input[0]).shape is None
    return is_dynamic and site.opset < 21 and not (site.has_input(2) or has_empty_input(site))


def _has_partial_block(site: Site) -> bool:
    """Whether the last of several blocks is not full. A single block may be of any length."""
    block = site.get("block_size")
    length = (dims(site)[site.get("axis", 1)] or 0) if block else 0
    return length > block and length % block and not has_empty_input(site)


def _quantises_high_rank(site: Site) -> bool:
    is_limited = "Dynamic" in site.key or (site.opset > 20 and not site.get("block_size"))
    return is_limited and site.rank() > 4 and not has_empty_input(site)


def _has_odd_zero_points(site: Site) -> bool:
    """Whether an 8-bit MatMulNBits has integer zero points, and an odd number of blocks in each column."""
    is_odd = site.get("K") / site.get("block_size") % 2 == 1
    return (
        is_odd
        and site.get("bits") == 8
        and site.get("N") > 1
        and site.input(3).name == "uint8"
        and has_nonempty_output(site)
    )


def _scales_an_inner_axis(site: Site) -> bool:
    """Whether it has a scale for each index of an axis that is not the last, from opset 21."""
    is_last = site.get("axis", 1) in (-1, site.rank() - 1)
    return site.opset > 20 and per_axis_scales.is_per_axis(site) and not is_last and not has_empty_input(site)


FAULTS = (
    KnownFault(
        "matmul-rank",
        REFUSED,
        "MatMul",
        lambda site: highest_rank(site) > 4 and not has_empty_input(site),
        "DirectML refuses MatMul above rank 4. Merge the batch axes with Reshape.",
        "(float[2,2,2,3,4] a, float[4,2] b) => (y) {y = MatMul(a, b)}",
        matmul_rank.RULE,
    ),
    KnownFault(
        "matmul-vector",
        DIFFERS,
        "MatMul",
        _multiplies_by_vector,
        "DirectML's MatMul gives wrong values when its second operand is a vector. Make that a column with "
        "Unsqueeze, and Squeeze the result.",
        "(float[2,3] a, float[3] b) => (y) {y = MatMul(a, b)}",
        matmul_vector.RULE,
        on_some_inputs=True,
    ),
    KnownFault(
        "product-rank",
        REFUSED,
        _OTHER_PRODUCTS,
        lambda site: highest_rank(site) > 4 and not has_empty_input(site),
        "DirectML refuses this product above rank 4. Merge the batch axes with Reshape.",
        "(uint8[2,2,2,3,4] a, uint8[4,2] b) => (y) {y = MatMulInteger(a, b)}",
        matmul_rank.RULE,
    ),
    KnownFault(
        "product-vector",
        DIFFERS,
        _OTHER_PRODUCTS,
        _multiplies_by_vector,
        "DirectML gets this product wrong, or refuses it, when its second operand is a vector. Make that a column "
        "with Unsqueeze, and Squeeze the result.",
        "(uint8[2,3] a, uint8[3] b) => (y) {y = MatMulInteger(a, b)}",
        matmul_vector.RULE,
        on_some_inputs=True,
    ),
    KnownFault(
        "quantised-operand",
        REFUSED,
        "ms.DynamicQuantizeMatMul",
        lambda site: 0 < site.rank() < max(2, site.rank(1)) and not has_empty_input(site),
        "DirectML refuses DynamicQuantizeMatMul on a vector, or on fewer axes than its weight has. Unsqueeze it.",
        "(float[3] a, uint8[3,2] b, float s, uint8 z) => (y) {y = ms.DynamicQuantizeMatMul(a, b, s, z)}",
    ),
    KnownFault(
        "gemm-activation",
        REFUSED,
        "Gemm",
        lambda site: not site.has_input(2) and feeds_activation(site) and has_nonempty_output(site),
        "DirectML can refuse a Gemm without a bias once it is fused with the activation after it. Add a bias of zeros.",
        "(float[2,3] a, float[3,2] b) => (y) {g = Gemm(a, b) y = Relu(g)}",
    ),
    KnownFault(
        "einsum-broadcast",
        REFUSED,
        "Einsum",
        _einsum_broadcasts,
        "DirectML refuses an Einsum in which an axis of size 1 broadcasts. Expand that input first.",
        '(float[2,3] a, float[1,3] b) => (y) {y = Einsum <equation = "ij,ij->ij"> (a, b)}',
    ),
    KnownFault(
        "einsum-crash",
        REFUSED,
        "Einsum",
        _may_crash_einsum,
        "With dynamic shapes, DirectML can crash on an Einsum above rank 4, or a dot product. Use MatMul, or Mul.",
        '(float[N] a, float[N] b) => (y) {y = Einsum <equation = "i,i->"> (a, b)}',
    ),
    KnownFault(
        "nbits-bias",
        REFUSED,
        "ms.MatMulNBits",
        lambda site: site.has_input(5),
        "DirectML refuses MatMulNBits with a bias. Add it in a node of its own.",
        "(float[2,16] a, uint8[1,1,8] b, float[1] s, float[1] c) => (y) "
        '{y = ms.MatMulNBits <K = 16, N = 1, bits = 4, block_size = 16> (a, b, s, "", "", c)}',
        nbits.RULE,
    ),
    KnownFault(
        "nbits-zero-points",
        DIFFERS,
        "ms.MatMulNBits",
        _has_odd_zero_points,
        "DirectML misreads the zero points of an 8-bit MatMulNBits with an odd number of blocks. Change block_size.",
        "(float[2,16] a, uint8[2,1,16] b) => (y) <float[2] s = {1, 1}, uint8[2] z = {9, 99}> "
        "{y = ms.MatMulNBits <K = 16, N = 2, bits = 8, block_size = 16> (a, b, s, z)}",
    ),
    KnownFault(
        "nbits-rank",
        REFUSED,
        "ms.MatMulNBits",
        lambda site: (site.rank() == 1 or site.rank() > 4) and has_nonempty_output(site),
        "DirectML refuses MatMulNBits on a vector, or above rank 4. Reshape its input to a matrix.",
        "(float[16] a, uint8[1,1,8] b, float[1] s) => (y) "
        "{y = ms.MatMulNBits <K = 16, N = 1, bits = 4, block_size = 16> (a, b, s)}",
    ),
    KnownFault(
        "scales-per-axis",
        DIFFERS,
        _LINEAR,
        _scales_an_inner_axis,
        "From opset 21, DirectML applies per-axis scales along the last axis, whichever axis the node names, or "
        "refuses the node. Export at opset 19.",
        "(int8[2,2] q, float[2] s) => (y) {y = DequantizeLinear <axis = 0> (q, s)}",
        per_axis_scales.RULE,
        opset=21,
    ),
    KnownFault(
        "no-zero-point",
        REFUSED,
        f"{_LINEAR} ms.QuantizeLinear ms.DequantizeLinear",
        _has_no_zero_point,
        "Before opset 21, DirectML can refuse this operator with dynamic shapes and no zero point. Add a zero "
        "point of 0.",
        "(int8[N,4] q, float s) => (y) {y = DequantizeLinear(q, s)}",
        zero_points.RULE,
    ),
    KnownFault(
        "partial-block",
        REFUSED,
        _LINEAR,
        _has_partial_block,
        "DirectML refuses blocked quantisation whose last block is not full. If the axis also divides into that many "
        "equal blocks, it gives wrong values instead. Pad that axis to whole blocks.",
        "(float[3] x, float[2] s, uint8[2] z) => (y) {y = QuantizeLinear <axis = 0, block_size = 2> (x, s, z)}",
        opset=21,
    ),
    KnownFault(
        "quantize-rank",
        REFUSED,
        f"{_LINEAR} DynamicQuantizeLinear",
        _quantises_high_rank,
        "DirectML refuses this form of quantisation above rank 4. Merge axes with Reshape.",
        "(float[2,2,2,2,2] x) => (y, s, z) {y, s, z = DynamicQuantizeLinear(x)}",
    ),
    KnownFault(
        "contrib-zero-point",
        REFUSED,
        "ms.QAttention ms.QLinearAdd ms.QLinearAveragePool ms.QLinearSigmoid",
        zero_points.RULE.condition,
        "DirectML refuses this operator, or crashes, when a zero point is left out. Add a zero point of 0.",
        '(uint8[4] x) => (y) <float s = {0.1}, uint8 z = {0}> {y = ms.QLinearSigmoid(x, s, "", s, z)}',
        zero_points.RULE,
    ),
    KnownFault(
        "nbits-float-zeros",
        DIFFERS,
        "ms.MatMulNBits",
        lambda site: "float" in site.input(3).name and has_nonempty_output(site),
        "DirectML reads the zero points of MatMulNBits as integers even where they are floats, as after HQQ "
        "quantisation. Apply them in separate nodes.",
        "(float[2,16] a, uint8[1,1,8] b) => (y) <float[1] s = {1}, float[1] z = {3.5}> "
        "{y = ms.MatMulNBits <K = 16, N = 1, bits = 4, block_size = 16> (a, b, s, z)}",
        nbits.FLOAT_ZEROS,
    ),
    KnownFault(
        "nbits-groups",
        REFUSED,
        "ms.MatMulNBits",
        lambda site: site.has_input(4),
        "DirectML refuses MatMulNBits with g_idx. Quantise without reordering the rows (GPTQ's desc_act).",
        "(float[2,16] a, uint8[1,1,8] b, float[1] s) => (y) <int32[16] g = {0,0,0,0,0,0,0,0,0,0,0,0,0,0,0,0}> "
        '{y = ms.MatMulNBits <K = 16, N = 1, bits = 4, block_size = 16> (a, b, s, "", g)}',
    ),
)
