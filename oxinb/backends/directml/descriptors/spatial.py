"""Fields of convolution, pooling and batch normalisation, in the order of DirectML.h."""

from collections.abc import Callable

from oxinb.backends.directml.descriptors.node import LEAST_RANK, Fields, Node, Sizes


def is_dilated(node: Node) -> bool:
    return any(dilation != 1 for dilation in node.get("dilations", ()))


def has_indices(node: Node) -> bool:
    return any(node.outputs[1:])


def _window(node: Node, kernel: Sizes) -> Fields:
    """Fill in the fields of a sliding window.

    DirectML has no window of one axis, so the provider puts an axis of size 1 in front.
    """
    axes = len(kernel)
    strides, dilations = node.get("strides") or [1] * axes, node.get("dilations") or [1] * axes
    pads, automatic = node.get("pads") or [0] * 2 * axes, node.get("auto_pad", "")
    start, end = pads[:axes], pads[axes:]
    if automatic.startswith("SAME"):
        sizes = (node.input().sizes or [])[2:] or [None] * axes
        totals = list(map(_same_padding, sizes, kernel, strides, dilations))
        less, more = ([total and (total + odd) // 2 for total in totals] for odd in (0, 1))
        start, end = (less, more) if automatic == "SAME_UPPER" else (more, less)
    extra = max(2 - axes, 0)
    return {
        "DimensionCount": axes + extra,
        "Strides": [1] * extra + strides,
        "WindowSize": [*[1] * extra, *kernel],
        "Dilations": [1] * extra + dilations,
        "StartPadding": [0] * extra + start,
        "EndPadding": [0] * extra + end,
    }


def _same_padding(size: int | None, kernel: int | None, stride: int, dilation: int) -> int | None:
    if kernel is None or stride < 1 or (size is None and stride > 1):
        return None
    return max((kernel - 1) * dilation - ((size or 1) - 1) % stride, 0)


def _convolution(node: Node) -> Fields:
    kernel = node.get("kernel_shape") or (node.input(1).sizes or [])[2:]
    if not kernel:
        return {}
    window, bias = _window(node, kernel), node.optional_input(2)
    del window["WindowSize"]
    return {
        "InputTensor": node.input().padded(at=2),
        "FilterTensor": node.input(1).padded(at=2),
        "BiasTensor": bias and bias.along_channels(window["DimensionCount"] + 2),
        "OutputTensor": node.output.padded(at=2),
        "Mode": "DML_CONVOLUTION_MODE_CROSS_CORRELATION",
        "Direction": "DML_CONVOLUTION_DIRECTION_FORWARD",
        **window,
        "OutputPadding": [0] * window["DimensionCount"],
        "GroupCount": node.get("group", 1),
        "FusedActivation": None,
    }


def _pooling(node: Node) -> Fields:
    kernel = (node.input().sizes or [])[2:] if node.key.startswith("Global") else node.get("kernel_shape")
    if not kernel or is_dilated(node) or has_indices(node):
        return {}
    fields = {"InputTensor": node.input().padded(), "OutputTensor": node.output.padded(), **_window(node, kernel)}
    del fields["Dilations"]
    return fields | ({"IncludePadding": bool(node.get("count_include_pad"))} if "Average" in node.key else {})


def _batch_normalization(node: Node) -> Fields:
    rank = max(len(node.input().sizes or ()), LEAST_RANK)
    positions = {"MeanTensor": 3, "VarianceTensor": 4, "ScaleTensor": 1, "BiasTensor": 2}
    return {
        "InputTensor": node.input().padded(at=rank),
        **{field: node.input(index).along_channels(rank) for field, index in positions.items()},
        "OutputTensor": node.output.padded(at=rank),
        "Spatial": bool(node.get("spatial", 1)),
        "Epsilon": float(node.get("epsilon", 1e-5)),
        "FusedActivation": None,
    }


FILLERS: dict[str, Callable[[Node], Fields]] = {
    "Conv": _convolution,
    "BatchNormalization": _batch_normalization,
    **dict.fromkeys(("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"), _pooling),
}
