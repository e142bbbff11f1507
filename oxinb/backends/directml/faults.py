"""Nodes that DirectML takes and then refuses or gets wrong, and what keeps it from fusing the graph."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import pandas as pd

from oxinb.backends.directml.queries import HOST_OUTPUT_OPERATORS, host_inputs
from oxinb.backends.directml.split_faults import drops_parts, gates_itself
from oxinb.graph import walk
from oxinb.graph.inference import Inference, Site
from oxinb.graph.values import type_name
from oxinb.placement.tracing import always_holds
from oxinb.runtime.providers import DIRECTML
from oxinb.wording import count

REFUSED, DIFFERS, UNFUSED = "refused", "differs", "unfused"
FUSED_SPLIT, UNREAD_SPLIT = SPLIT_HAZARDS = ("fused-split", "unread-split")
_COLUMNS = ["id", "name", "op", "kind", "hazard", "detail"]


@dataclass(frozen=True)
class Hazard:
    """`operators` is empty for any operator."""

    name: str
    kind: str
    operators: str
    applies: Callable[[Site], object]
    detail: str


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


HAZARDS = (
    Hazard(
        "matmul-rank",
        REFUSED,
        "MatMul",
        lambda n: _highest_rank(n) > 4,
        "DirectML refuses MatMul above rank 4. Merge the batch axes with Reshape.",
    ),
    Hazard("rank", REFUSED, "", lambda n: _highest_rank(n) > 8, "DirectML refuses tensors above rank 8. Merge axes."),
    Hazard(
        "conv-axes", REFUSED, "Conv", lambda n: n.rank() > 5, "DirectML refuses Conv with more than three spatial axes."
    ),
    Hazard(
        "convtranspose-1d",
        REFUSED,
        "ConvTranspose",
        lambda n: n.rank(1) == 3 and any(n.get("output_padding", [])),
        "DirectML refuses a 1-D ConvTranspose with output_padding. The same layer as 2-D runs.",
    ),
    Hazard(
        "reshape-allowzero",
        REFUSED,
        "Reshape",
        lambda n: n.get("allowzero") and always_holds(n.known, n.node.input[1], -1),
        "DirectML refuses Reshape with allowzero=1 and a -1 in the shape. Set allowzero=0, which means the same there.",
    ),
    Hazard(
        "slice-steps",
        REFUSED,
        "Slice",
        lambda n: n.has_input(4) and not n.has_input(3),
        "DirectML refuses Slice with steps but no axes. List the axes.",
    ),
    Hazard(
        "resize-aspect",
        REFUSED,
        "Resize",
        lambda n: n.get("axes") and n.get("keep_aspect_ratio_policy", "stretch") != "stretch",
        "DirectML refuses Resize with axes and keep_aspect_ratio_policy. Give the sizes outright.",
    ),
    Hazard(
        "reduce-int32",
        REFUSED,
        "ReduceMean ReduceL2",
        lambda n: _element(n) == "int32",
        "DirectML refuses this reduction on int32. Cast to float32 first.",
    ),
    Hazard(
        "reduce-float64",
        REFUSED,
        "ReduceMax ReduceMin",
        lambda n: _element(n) == "float64",
        "DirectML refuses this reduction on float64. Cast to float32 first.",
    ),
    Hazard(
        "pow-int32",
        REFUSED,
        "Pow",
        lambda n: _element(n) == "int32" and len(n.constant(1)) == 1,
        "DirectML refuses Pow on int32 with one constant exponent. Multiply it out, or cast to float32.",
    ),
    Hazard(
        "resize-antialias",
        DIFFERS,
        "Resize",
        lambda n: n.get("antialias"),
        "DirectML's Resize with antialias=1 gives other values than the CPU. Resize before the model, or without it.",
    ),
    Hazard(
        "maxpool-ceil",
        DIFFERS,
        "MaxPool",
        lambda n: n.get("ceil_mode") and any(n.get("pads", [])),
        "With ceil_mode and padding, DirectML's MaxPool can give one row and column too many. Pad explicitly.",
    ),
    Hazard(
        "averagepool-ceil",
        DIFFERS,
        "AveragePool",
        lambda n: n.get("ceil_mode") and n.get("count_include_pad"),
        "With ceil_mode and count_include_pad, DirectML's last row and column can differ. Pad explicitly.",
    ),
    Hazard(
        "reverse-sequence",
        DIFFERS,
        "ReverseSequence",
        lambda n: n.rank() == 3,
        "DirectML's ReverseSequence has been seen to give wrong values at rank 3. Compare its outputs, or use Gather.",
    ),
    Hazard(
        "logsumexp",
        DIFFERS,
        "ReduceLogSumExp",
        lambda _: True,
        "DirectML's ReduceLogSumExp overflows if values come near 100. Subtract the maximum first.",
    ),
    Hazard(
        "pad-negative",
        DIFFERS,
        "Pad",
        _crops_leading_edge,
        "Pad with negative leading pads has been seen to give all zeros on DirectML. Crop with Slice.",
    ),
    Hazard(
        "float16-square",
        DIFFERS,
        "Mul Pow ReduceSumSquare",
        _squares_float16,
        "This square overflows float16 if values pass 255, which the CPU hides. Keep it in float32.",
    ),
)
FUSED_SPLIT_DETAIL = (
    "In a fused graph, one part of a Split times the Sigmoid of another gives wrong values. "
    "Use Slice nodes, or turn graph fusion off."
)
UNREAD_SPLIT_DETAIL = (
    "In a fused graph, DirectML can refuse a Split of which only one part is used. Turn graph fusion off."
)


def find_hazards(
    known: Inference, devices: Mapping[str, str], names: Mapping[str, str], *, fusion: bool
) -> pd.DataFrame:
    rows = []
    for path, graph in walk.graphs(known.copy.proto.graph):
        sites = [known.site(node) for node in graph.node if devices[node.name] == DIRECTML]
        holder = next((node for node in graph.node if any(walk.bodies(node))), None)
        dynamic = {site.node.name: site.node for site in sites if _is_dynamic(site)}
        found = [
            (site.node, each.kind, each.name, each.detail)
            for site in sites
            for each in HAZARDS
            if (not each.operators or site.node.op_type in each.operators.split()) and each.applies(site)
        ]
        if fusion and holder and len(sites) > 1:
            where = "the main graph" if path == walk.MAIN else "its graph"
            detail = (
                f"Because of {holder.op_type} '{names[holder.name]}', DirectML fuses nothing in {where}, and sends "
                f"{count(len(sites), 'node')} to the GPU one by one. "
            ) + (
                "Export only the branch that you use."
                if holder.op_type == "If"
                else "Unroll it, or loop outside the model."
            )
            found.append((holder, UNFUSED, "control-flow", detail))
        elif fusion:
            splits = [site for site in sites if site.node.op_type == "Split" and site.node.name not in dynamic]
            found += [(site.node, DIFFERS, FUSED_SPLIT, FUSED_SPLIT_DETAIL) for site in splits if gates_itself(site)]
            found += [
                (site.node, REFUSED, UNREAD_SPLIT, UNREAD_SPLIT_DETAIL) for site in splits if drops_parts(site, devices)
            ]
            if dynamic and len(sites) > 1:
                detail = (
                    f"Dynamic shapes keep DirectML from fusing {len(dynamic):,} of its {count(len(sites), 'node')}, "
                    "which can multiply the latency. Pin the shapes (pin=True), if your inputs allow it."
                )
                found.append((next(iter(dynamic.values())), UNFUSED, "dynamic-shapes", detail))
        rows += [(node.name, names[node.name], node.op_type, *about) for node, *about in found]
    rows.sort(key=lambda row: (REFUSED, DIFFERS, UNFUSED).index(row[3]))
    return pd.DataFrame(rows, columns=_COLUMNS)


def _is_dynamic(site: Site) -> bool:
    node = site.node
    if node.op_type in HOST_OUTPUT_OPERATORS:
        return False
    computed = any(site.has_input(index) and node.input[index] not in site.known.weights for index in host_inputs(site))
    return computed or any(site.type_of(name).shape is None for name in (*node.input, *node.output) if name)
