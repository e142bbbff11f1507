"""Faults in the operators that reshape, pad, slice, gather or split."""

from oxinb.backends.directml.faults.entry import (
    DIFFERS,
    REFUSED,
    KnownFault,
    When,
    declared_dims,
    differ,
    dims,
    has_nonempty_output,
    highest_rank,
)
from oxinb.graph.site import Site
from oxinb.rewrites import (
    empty_outputs,
    empty_scatter,
    negative_pads,
    reshape_allowzero,
    reverse_rank,
    scalar_transpose,
    slice_axes,
    split_to_slices,
    trilu_rank,
)


def _pads(site: Site) -> list[int]:
    return site.constant(1) or list(site.get("pads", []))


def _cropped_sizes(site: Site, shape: list[int | None]) -> list[int | None]:
    """The size of each padded axis after the negative pads have cropped it."""
    sizes = [shape[axis] for axis in site.constant(3)] if shape and site.constant(3) else shape
    crops = [min(pad, 0) for pad in _pads(site)]
    ends = zip(sizes, crops, crops[len(crops) // 2 :], strict=False)
    return [size and size + before + after for size, before, after in ends]


def _crops_leading_edge(site: Site) -> bool:
    pads = site.constant(1)
    is_unaffected = site.get("mode") == "reflect" or 0 in _cropped_sizes(site, declared_dims(site))
    return min(pads[: len(pads) // 2], default=0) < 0 and has_nonempty_output(site) and not is_unaffected


def _pads_float16_with_nonzero(site: Site) -> bool:
    fills = site.get("value") and site.get("mode", "constant") == "constant" and max(_pads(site)) > 0
    return fills and site.input(0).name == "float16" and has_nonempty_output(site)


def _reflects_past_the_end(site: Site) -> bool:
    pairs = zip(_pads(site), _cropped_sizes(site, dims(site)) * 2, strict=False)
    return (
        site.get("mode") == "reflect"
        and has_nonempty_output(site)
        and any(size and 1 < size <= pad for pad, size in pairs)
    )


def _has_fewer_indices(site: Site) -> bool:
    pairs = enumerate(zip(dims(site, 0), dims(site, 1), strict=False))
    return any(differ(*pair) for at, pair in pairs if at != site.get("axis") % site.rank()) and has_nonempty_output(
        site
    )


def _is_empty_or_not_a_matrix(site: Site) -> bool:
    """Whether a ReverseSequence has an empty batch, or axes beyond time and batch that matter."""
    sizes, batch = dims(site), site.get("batch_axis", 1)
    is_plain = len(sizes) == 2 or (batch and (sizes[0] == 0 or set(declared_dims(site)[2:]) == {1}))
    return sizes[batch] == 0 or not is_plain


def _may_hold_minus_one(site: Site) -> bool:
    """Whether a Reshape has allowzero=1, and a shape that holds a -1 or is an input of the model."""
    is_fed = site.get("allowzero") and site.node.input[1] in site.graph.inputs
    return bool(is_fed or reshape_allowzero.RULE.condition(site))


def _has_an_empty_part(site: Site) -> bool:
    is_empty = [0 in (site.output(at).dims or ()) for at in range(len(site.node.output))]
    return any(is_empty) and not all(is_empty)


def _gates_one_part_by_another(site: Site) -> bool:
    """Whether one part is multiplied by the Sigmoid of another. DirectML seems to take that for x * Sigmoid(x)."""
    for part in site.node.output:
        others = set(site.node.output) - {part}
        for gate in (node.output[0] for node, _ in site.graph.consumers(part) if node.op_type == "Sigmoid"):
            reader = site.graph.only_consumer(gate)
            if reader and reader.op_type == "Mul" and others & set(reader.input):
                return True
    return False


def _has_one_used_part(site: Site) -> bool:
    """Whether only one part is used, it is contiguous, and neither it nor the whole is needed elsewhere."""
    read = [part for part in site.node.output if site.graph.is_read(part)]
    return (
        len(site.node.output) > len(read) == 1
        and not site.graph.is_output(read[0])
        and site.graph.only_consumer(site.node.input[0]) is not None
        and all(size == 1 for size in (site.input(0).dims or ())[: site.get("axis")])
    )


FAULTS = (
    KnownFault(
        "rank",
        REFUSED,
        "",
        lambda site: highest_rank(site) > 8,
        "DirectML refuses tensors above rank 8. Merge axes with Reshape.",
        "(float[2,1,2,1,2,1,2,1,2] x) => (y) {y = Transpose(x)}",
    ),
    KnownFault(
        "scalar-transpose",
        REFUSED,
        "Transpose",
        scalar_transpose.RULE.condition,
        "DirectML refuses to transpose a scalar. Leave the node out.",
        "(float x) => (y) {y = Transpose(x)}",
        scalar_transpose.RULE,
    ),
    KnownFault(
        "reshape-allowzero",
        REFUSED,
        "Reshape",
        _may_hold_minus_one,
        "DirectML refuses Reshape with allowzero=1 and a -1 in the shape. Set allowzero=0, which means the same there.",
        "(float[2,3] x) => (y) <int64[1] s = {-1}> {y = Reshape <allowzero = 1> (x, s)}",
        reshape_allowzero.RULE,
    ),
    KnownFault(
        "pad-negative",
        DIFFERS,
        "Pad",
        _crops_leading_edge,
        "With a negative pad at the start of an axis, DirectML's Pad can give all zeros. Crop with Slice instead.",
        "(float[4] x) => (y) <int64[2] p = {-1, 0}> {y = Pad(x, p)}",
        negative_pads.RULE,
    ),
    KnownFault(
        "pad-reflect",
        DIFFERS,
        "Pad",
        _reflects_past_the_end,
        "Where a reflecting Pad adds as many values as the axis has, or more, the CPU is wrong and will differ from "
        "DirectML: it reads outside the tensor. Pad in two smaller steps.",
        '(float[4,2] x) => (y) <int64[4] p = {4, 4, 4, 4}> {y = Pad <mode = "reflect"> (x, p)}',
    ),
    KnownFault(
        "pad-empty",
        DIFFERS,
        "Pad",
        lambda site: 0 in dims(site) and has_nonempty_output(site) and site.get("mode", "constant") == "constant",
        "With an empty input, DirectML's Pad does not write the padding. Avoid the empty tensor.",
        "(float[2,0] x) => (y) <int64[4] p = {0, 1, 0, 1}, float v = {7}> {y = Pad(x, p, v)}",
        by_chance=True,
    ),
    KnownFault(
        "pad-float16",
        DIFFERS,
        "Pad",
        _pads_float16_with_nonzero,
        "Before opset 11, DirectML and the CPU fill a float16 Pad differently if its value is not 0. Export at opset "
        "11 or later.",
        "(float16[4] x) => (y) {y = Pad <pads = [1, 1], value = 2.0> (x)}",
        opset=10,
    ),
    KnownFault(
        "slice-steps",
        REFUSED,
        "Slice",
        slice_axes.RULE.condition,
        "DirectML refuses Slice with steps but no axes. List the axes.",
        '(float[4] x) => (y) <int64[1] a = {1}, int64[1] b = {4}> {y = Slice(x, a, b, "", a)}',
        slice_axes.RULE,
    ),
    KnownFault(
        "trilu-rank",
        REFUSED,
        "Trilu",
        lambda site: site.rank() > 4,
        "DirectML refuses Trilu above rank 4. Merge the batch axes with Reshape.",
        "(float[2,2,2,3,3] x) => (y) {y = Trilu(x)}",
        trilu_rank.RULE,
    ),
    KnownFault(
        "fewer-indices",
        REFUSED,
        "GatherElements ScatterElements",
        _has_fewer_indices,
        "DirectML refuses this operator when its indices are shorter than its data on an axis that is not indexed. "
        "Slice the data first.",
        "(float[2,3] x) => (y) <int64[1,2] i = {0, 2}> {y = GatherElements <axis = 1> (x, i)}",
    ),
    KnownFault(
        "empty-scatter",
        DIFFERS,
        "ScatterND",
        lambda site: 0 in dims(site, 1) and has_nonempty_output(site) and empty_scatter.RULE.condition(site),
        "With no indices, DirectML's ScatterND leaves its output unwritten. Skip the node in that case.",
        "(float[2,3] x, int64[0,1] i, float[0,3] u) => (y) {y = ScatterND(x, i, u)}",
        empty_scatter.RULE,
        by_chance=True,
    ),
    KnownFault(
        "empty-output",
        DIFFERS,
        "",
        empty_outputs.RULE.condition,
        "When one output of a model is empty, as in Optimum's merged decoders, DirectML leaves all the others "
        "unwritten. Remove that output, or make it on the CPU.",
        "(float[N] x) => (y, e) <int64[1] z = {0}> {y = Neg(x) e = Slice(x, z, z)}",
        empty_outputs.RULE,
        by_chance=True,
    ),
    KnownFault(
        "reverse-sequence",
        DIFFERS,
        "ReverseSequence",
        _is_empty_or_not_a_matrix,
        "From rank 3, DirectML gets ReverseSequence wrong, or refuses it. Reshape its input to a matrix.",
        "(float[3,2,2] x) => (y) <int64[2] n = {3, 2}> {y = ReverseSequence(x, n)}",
        reverse_rank.RULE,
        on_some_inputs=True,
    ),
    KnownFault(
        "empty-part",
        REFUSED,
        "Split",
        _has_an_empty_part,
        "In a fused graph, DirectML refuses a Split with an empty part. Use Slice nodes.",
        "(float[3] x) => (y) <int64[3] s = {2, 0, 1}> {a, b, c = Split(x, s) y = Concat <axis = 0> (c, b, a)}",
        split_to_slices.RULE,
        when=When.FUSED,
    ),
    KnownFault(
        "fused-split",
        DIFFERS,
        "Split",
        _gates_one_part_by_another,
        "In a fused graph, DirectML is wrong where one part of a Split is multiplied by the Sigmoid of another. "
        "Use Slice nodes, or turn graph fusion off.",
        "(float[2,4] x) => (y) {a, b = Split <axis = 1> (x) s = Sigmoid(b) y = Mul(a, s)}",
        split_to_slices.RULE,
        when=When.FUSED,
    ),
    KnownFault(
        "unread-split",
        REFUSED,
        "Split",
        _has_one_used_part,
        "In a fused graph, DirectML can refuse a Split of which only one part is used. Turn graph fusion off.",
        "(float[1,4] x) => (y) {r = Relu(x) a, b = Split <axis = 1> (r) y = Neg(a)}",
        when=When.FUSED_WITH_PRODUCER,
    ),
)
