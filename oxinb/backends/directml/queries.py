"""What the DirectML provider knows of its kernels but does not list: support queries and CPU-memory slots."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

from oxinb.graph.site import Site


@dataclass(frozen=True)
class Query:
    """A support query: DirectML refuses these operators, from opset `since` to `until`, where `refuses` holds."""

    operators: str
    refuses: Callable[[Site], object]
    what: str
    remedy: str
    since: int = 1
    until: int = 10_000
    in_general: str = ""  # `what` for the catalogue, where that names an attribute


def _mixed_types(site: Site) -> bool:
    return len({site.type_of(name).element for name in site.node.input}) > 1


_ATTENTION, _Q_ATTENTION = "com.microsoft.Attention", "com.microsoft.QAttention"
_SKIP_NORMS = "com.microsoft.SkipLayerNormalization com.microsoft.SkipSimplifiedLayerNormalization"
_PLAIN_ATTENTION = "Export attention unfused, or as MultiHeadAttention or GroupQueryAttention."
# `what` may name the node's attributes in braces.
QUERIES = (
    Query("Resize", lambda site: site.get("mode") == "cubic", "mode=cubic", "Use linear or nearest.", since=11),
    Query("Resize", lambda site: site.get("exclude_outside"), "exclude_outside=1", "Leave it at 0.", since=11),
    Query(
        "Resize",
        lambda site: site.get("extrapolation_value"),
        "extrapolation_value={extrapolation_value}",
        "Leave it at 0.",
        since=11,
        in_general="extrapolation_value other than 0",
    ),
    Query(
        "Pad",
        lambda site: min(site.get("pads", [0]), default=0) < 0,
        "negative pads {pads}",
        "Crop with Slice.",
        until=10,
        in_general="negative pads",
    ),
    Query("MaxPool", lambda site: site.get("storage_order"), "storage_order=1", "Use row-major indices.", since=8),
    Query(
        "RNN GRU LSTM",
        lambda site: site.get("layout"),
        "layout=1 (batch first)",
        "Transpose to sequence first.",
        since=14,
    ),
    Query(
        "BatchNormalization",
        lambda site: site.get("training_mode"),
        "training_mode=1",
        "Export in eval mode.",
        since=14,
    ),
    Query("BatchNormalization", _mixed_types, "inputs of mixed types", "Give all five one type.", since=14),
    Query(
        "LayerNormalization SimplifiedLayerNormalization",
        lambda site: len(site.node.output) != 1,
        "the Mean or InvStdDev output",
        "Remove those outputs, or compute them in separate nodes.",
    ),
    Query(
        _SKIP_NORMS,
        lambda site: site.has_output(1) or site.has_output(2),
        "the mean or variance output",
        "Remove them.",
    ),
    Query(
        "Einsum",
        lambda site: "..." in site.get("equation", ""),
        "the ellipsis in '{equation}'",
        "Write a letter for every axis.",
        in_general="the ellipsis",
    ),
    Query("Einsum", lambda site: len(site.node.input) > 2, "three or more inputs", "Chain Einsums of two inputs."),
    Query(
        _ATTENTION,
        lambda site: site.has_input(4) or site.has_input(6) or site.has_output(1),
        "a past state",
        _PLAIN_ATTENTION,
    ),
    Query(_ATTENTION, lambda site: site.get("unidirectional"), "unidirectional=1", _PLAIN_ATTENTION),
    Query(
        _Q_ATTENTION,
        lambda site: site.get("unidirectional") and site.has_input(5),
        "unidirectional=1 with a mask",
        _PLAIN_ATTENTION,
    ),
    Query(f"{_ATTENTION} {_Q_ATTENTION}", lambda site: site.get("do_rotary"), "do_rotary=1", _PLAIN_ATTENTION),
    Query(
        f"{_ATTENTION} {_Q_ATTENTION}",
        lambda site: site.get("past_present_share_buffer"),
        "a shared past buffer",
        _PLAIN_ATTENTION,
    ),
    Query(
        "com.microsoft.QLinearSigmoid",
        lambda site: len(site.node.input) < 5,
        "a missing zero point",
        "Give both zero points.",
    ),
    Query(
        "com.microsoft.MatMulNBits",
        lambda site: site.get("bits", 4) not in (4, 8),
        "bits={bits}",
        "Quantise to 4 or 8 bits.",
        in_general="bits other than 4 or 8",
    ),
    Query(
        "com.microsoft.MatMulNBits",
        lambda site: site.get("K") % max(site.get("block_size"), 1),
        "K={K} with block_size={block_size}",
        "Choose a block size that divides K.",
        in_general="a block_size that does not divide K",
    ),
    Query(
        "ScatterElements ScatterND",
        lambda site: site.get("reduction", "none") != "none",
        "reduction={reduction}",
        "If the indices are unique, gather, combine and scatter without a reduction.",
        since=16,
        in_general="any reduction",
    ),
)

_REDUCTIONS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
# Inputs that a kernel reads on the CPU. Where an older version has no such input, the entry does no harm.
_HOST_INPUTS = {
    **dict.fromkeys(("ConstantOfShape", "If"), (0,)),
    **dict.fromkeys(("Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze", "Split", "TopK", "OneHot"), (1,)),
    **dict.fromkeys(("CumSum", "Trilu", "Upsample", "SequenceAt", "SequenceErase"), (1,)),
    **dict.fromkeys((f"Reduce{name}" for name in _REDUCTIONS), (1,)),
    **dict.fromkeys(("Clip", "Col2Im", "DFT"), (1, 2)),
    **dict.fromkeys(("Pad", "Resize"), (1, 2, 3)),
    **dict.fromkeys(("MaxUnpool", "SequenceInsert", "com.microsoft.ConvTransposeWithDynamicPads"), (2,)),
    "STFT": (1, 3),
    "Slice": (1, 2, 3, 4),
    "Range": (0, 1, 2),
    "com.microsoft.GroupQueryAttention": (6,),
}


@cache
def queries_for(key: str) -> list[Query]:
    return [query for query in QUERIES if key in query.operators.split()]


def failed_query(site: Site) -> Query | None:
    queries = queries_for(site.key)
    return next((query for query in queries if query.since <= site.opset <= query.until and query.refuses(site)), None)


def host_inputs(site: Site) -> tuple[int, ...]:
    """The positions of the inputs that the node's DirectML kernel wants in CPU memory."""
    return _HOST_INPUTS.get(site.key, ())
