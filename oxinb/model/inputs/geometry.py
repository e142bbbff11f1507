"""What a graph's weights and strides demand of an input's sizes."""

import math
from dataclasses import dataclass, field

from oxinb.graph.graph import ModelGraph
from oxinb.graph.site import Site
from oxinb.model.inputs.usage import RECURRENT

_CONVOLUTIONS = {"Conv": 1, "FusedConv": 1, "ConvInteger": 1, "QLinearConv": 3}  # with the position of the weights
_POOLS = ("MaxPool", "AveragePool", "LpPool")
_KEEP_THE_AXES = (
    *("Cast", "Identity", "Add", "Sub", "Mul", "Div", "Clip", "Relu", "Dropout", "Pad", "Resize"),
    *("BatchNormalization", "InstanceNormalization", "LayerNormalization"),
    *("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"),
)
_LARGEST_STRIDE = 1024


@dataclass
class Geometry:
    """exact: sizes by axis, from the weights that meet them.  channels: the axis that a convolution reads as those.
    stride: by how much the model shrinks the input.  waveform: whether it is read as sound.
    table: the rows of a position table that is added whole, and the stride at that point.
    """

    exact: dict[int, int] = field(default_factory=dict)
    channels: int | None = None
    stride: int = 1
    waveform: bool = False
    table: tuple[int, int] | None = None


def geometry_of(graph: ModelGraph, name: str, rank: int) -> Geometry:
    """One pass over the sorted nodes. It follows the input's axes while it can, and its strides to the end."""
    found = Geometry()
    axes, strides = {name: list(range(rank))}, {name: 1}
    for node in graph.nodes:
        op, reached = node.op_type, [strides[each] for each in node.input if each in strides]
        if not reached or op in ("Shape", "Size") or not node.output:
            continue
        site, stride = graph.site(node), min(reached)  # the smallest, so that a skip undoes an upsampling
        if op == "STFT" or (op in _CONVOLUTIONS and _weights(site, _CONVOLUTIONS[op])[1:-1] == (1,)):
            found.waveform |= stride == 1 and rank < 4 and not _is_grouped(site)
        if op in _CONVOLUTIONS or op in _POOLS:
            stride = min(stride * max([1, *site.get("strides", [])]), _LARGEST_STRIDE)
        elif op == "Add" and not found.table:
            for dims in (_weights(site, 0), _weights(site, 1)):
                if len(dims) in (2, 3) and min(dims[-2:]) > 1 and math.prod(dims[:-2]) == 1:
                    found.table = dims[-2], stride
        found.stride = max(found.stride, stride)
        strides.update(dict.fromkeys(node.output, stride))
        if order := axes.get(node.input[0]):
            _meet_weights(found, site, order)
            if op == "Transpose" and sorted(turn := site.get("perm", range(rank)[::-1])) == list(range(rank)):
                axes[node.output[0]] = [order[each] for each in turn]
            elif op in _KEEP_THE_AXES:
                axes[node.output[0]] = order
    return found


def _is_grouped(site: Site) -> bool:
    return bool(site.get("group", 1) > 1)


def _meet_weights(found: Geometry, site: Site, order: list[int]) -> None:
    op = site.node.op_type
    dims = _weights(site, _CONVOLUTIONS.get(op, 1))
    if op in _CONVOLUTIONS and len(dims) == len(order) > 2:
        found.channels = order[1]
        found.exact[order[1]] = dims[1] * site.get("group", 1)
    elif op == "ConvTranspose" and len(dims) == len(order) > 2:
        found.channels = order[1]
        found.exact[order[1]] = dims[0]
    elif op in ("MatMul", "MatMulInteger", "Gemm") and len(dims) == 2 and not site.get("transA"):
        found.exact[order[-1]] = dims[1 if site.get("transB") else 0]
    elif op in RECURRENT[:3] and len(dims) == 3:
        found.exact[order[-1]] = dims[2]


def _weights(site: Site, position: int) -> tuple[int, ...]:
    """The shape of a stored input; empty where it is computed."""
    name = site.node.input[position] if site.has_input(position) else ""
    source = site.graph.producers.get(name)
    unpacked = source and source.input and source.op_type in ("DequantizeLinear", "Cast", "Identity")
    tensor = site.graph.stored.get(source.input[0] if source and unpacked else name)
    return () if tensor is None else tuple(tensor.dims)
