"""The nodes that DirectML takes and then refuses or gets wrong. Warnings and their fixes both come from here."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from oxinb.backends.protocol import Effect
from oxinb.graph.site import Site
from oxinb.graph.values import type_name
from oxinb.rewrites import convtranspose_1d, matmul_rank, negative_pads, reshape_allowzero, slice_axes, split_to_slices
from oxinb.rewrites.rule import Rule


class When(Enum):
    ALWAYS = auto()
    FUSED = auto()  # only in a fused graph
    FUSED_WITH_PRODUCER = auto()  # and only where the node's first input is made in that graph too


@dataclass(frozen=True)
class KnownFault:
    """`operators` is empty for any operator. `advise` tries the cures in the order of FAULTS."""

    name: str
    effect: Effect
    operators: str
    condition: Callable[[Site], object]
    detail: str
    cure: Rule | None = None
    when: When = When.ALWAYS

    def applies(self, site: Site) -> bool:
        return (not self.operators or site.node.op_type in self.operators.split()) and bool(self.condition(site))


def _element(site: Site) -> str:
    return type_name(site.input(0).element)


def _highest_rank(site: Site) -> int:
    return max([len(site.output().dims or ()), *map(site.rank, range(len(site.node.input)))])


def _crops_leading_edge(site: Site) -> bool:
    pads = site.constant(1)
    return min(pads[: len(pads) // 2], default=0) < 0


def _squares_float16(site: Site) -> bool:
    node = site.node
    squares = {"Mul": len(set(node.input)) == 1, "Pow": site.constant(1) == [2]}.get(node.op_type, True)
    return squares and _element(site) == "float16"


def _gates_itself(site: Site) -> bool:
    """One part times the Sigmoid of another, which DirectML seems to take for x * Sigmoid(x)."""
    for part in site.node.output:
        others = set(site.node.output) - {part}
        for gate in (node.output[0] for node, _ in site.graph.consumers(part) if node.op_type == "Sigmoid"):
            reader = site.graph.only_consumer(gate)
            if reader and reader.op_type == "Mul" and others & set(reader.input):
                return True
    return False


def _drops_parts(site: Site) -> bool:
    """Only one part is used, it is contiguous, and neither it nor the whole is needed elsewhere."""
    read = [part for part in site.node.output if site.graph.is_read(part)]
    return (
        len(site.node.output) > len(read) == 1
        and not site.graph.is_output(read[0])
        and site.graph.only_consumer(site.node.input[0]) is not None
        and all(size == 1 for size in (site.input(0).dims or ())[: site.get("axis")])
    )


FAULTS = (
    KnownFault(
        "matmul-rank",
        Effect.REFUSED,
        "MatMul",
        lambda n: _highest_rank(n) > 4,
        "DirectML refuses MatMul above rank 4. Merge the batch axes with Reshape.",
        matmul_rank.RULE,
    ),
    KnownFault(
        "rank", Effect.REFUSED, "", lambda n: _highest_rank(n) > 8, "DirectML refuses tensors above rank 8. Merge axes."
    ),
    KnownFault(
        "conv-axes",
        Effect.REFUSED,
        "Conv",
        lambda n: n.rank() > 5,
        "DirectML refuses Conv with more than three spatial axes.",
    ),
    KnownFault(
        "reshape-allowzero",
        Effect.REFUSED,
        "Reshape",
        reshape_allowzero.RULE.condition,
        "DirectML refuses Reshape with allowzero=1 and a -1 in the shape. Set allowzero=0, which means the same there.",
        reshape_allowzero.RULE,
    ),
    KnownFault(
        "convtranspose-1d",
        Effect.REFUSED,
        "ConvTranspose",
        lambda n: n.rank(1) == 3 and any(n.get("output_padding", [])),
        "DirectML refuses a 1-D ConvTranspose with output_padding. The same layer as 2-D runs.",
        convtranspose_1d.RULE,
    ),
    KnownFault(
        "pad-negative",
        Effect.DIFFERS,
        "Pad",
        _crops_leading_edge,
        "Pad with negative leading pads has been seen to give all zeros on DirectML. Crop with Slice.",
        negative_pads.RULE,
    ),
    KnownFault(
        "slice-steps",
        Effect.REFUSED,
        "Slice",
        slice_axes.RULE.condition,
        "DirectML refuses Slice with steps but no axes. List the axes.",
        slice_axes.RULE,
    ),
    KnownFault(
        "resize-aspect",
        Effect.REFUSED,
        "Resize",
        lambda n: n.get("axes") and n.get("keep_aspect_ratio_policy", "stretch") != "stretch",
        "DirectML refuses Resize with axes and keep_aspect_ratio_policy. Give the sizes outright.",
    ),
    KnownFault(
        "reduce-int32",
        Effect.REFUSED,
        "ReduceMean ReduceL2",
        lambda n: _element(n) == "int32",
        "DirectML refuses this reduction on int32. Cast to float32 first.",
    ),
    KnownFault(
        "reduce-float64",
        Effect.REFUSED,
        "ReduceMax ReduceMin",
        lambda n: _element(n) == "float64",
        "DirectML refuses this reduction on float64. Cast to float32 first.",
    ),
    KnownFault(
        "pow-int32",
        Effect.REFUSED,
        "Pow",
        lambda n: _element(n) == "int32" and len(n.constant(1)) == 1,
        "DirectML refuses Pow on int32 with one constant exponent. Multiply it out, or cast to float32.",
    ),
    KnownFault(
        "resize-antialias",
        Effect.DIFFERS,
        "Resize",
        lambda n: n.get("antialias"),
        "DirectML's Resize with antialias=1 gives other values than the CPU. Resize before the model, or without it.",
    ),
    KnownFault(
        "maxpool-ceil",
        Effect.DIFFERS,
        "MaxPool",
        lambda n: n.get("ceil_mode") and any(n.get("pads", [])),
        "With ceil_mode and padding, DirectML's MaxPool can give one row and column too many. Pad explicitly.",
    ),
    KnownFault(
        "averagepool-ceil",
        Effect.DIFFERS,
        "AveragePool",
        lambda n: n.get("ceil_mode") and n.get("count_include_pad"),
        "With ceil_mode and count_include_pad, DirectML's last row and column can differ. Pad explicitly.",
    ),
    KnownFault(
        "reverse-sequence",
        Effect.DIFFERS,
        "ReverseSequence",
        lambda n: n.rank() == 3,
        "DirectML's ReverseSequence has been seen to give wrong values at rank 3. Compare its outputs, or use Gather.",
    ),
    KnownFault(
        "logsumexp",
        Effect.DIFFERS,
        "ReduceLogSumExp",
        lambda _: True,
        "DirectML's ReduceLogSumExp overflows if values come near 100. Subtract the maximum first.",
    ),
    KnownFault(
        "float16-square",
        Effect.DIFFERS,
        "Mul Pow ReduceSumSquare",
        _squares_float16,
        "This square overflows float16 if values pass 255, which the CPU hides. Keep it in float32.",
    ),
    KnownFault(
        "fused-split",
        Effect.DIFFERS,
        "Split",
        _gates_itself,
        "In a fused graph, one part of a Split times the Sigmoid of another gives wrong values. "
        "Use Slice nodes, or turn graph fusion off.",
        split_to_slices.RULE,
        When.FUSED,
    ),
    KnownFault(
        "unread-split",
        Effect.REFUSED,
        "Split",
        _drops_parts,
        "In a fused graph, DirectML can refuse a Split of which only one part is used. Turn graph fusion off.",
        when=When.FUSED_WITH_PRODUCER,
    ),
)
