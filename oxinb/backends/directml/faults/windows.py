"""Faults in convolutions and pooling, most of which depend on how the windows fit the input."""

from collections.abc import Iterator

from oxinb.backends.directml.faults.entry import (
    DIFFERS,
    REFUSED,
    KnownFault,
    declared_dims,
    dims,
    has_empty_input,
    has_nonempty_output,
)
from oxinb.graph.site import Site
from oxinb.graph.windows import Axis, pads_same, shifts_windows, window_axes
from oxinb.rewrites import convtranspose_1d, explicit_pads

_TRANSPOSED = "ConvTranspose ms.ConvTransposeWithDynamicPads"
_POOLS = "AveragePool LpPool MaxPool ms.QLinearAveragePool"


def _possible_axes(site: Site) -> Iterator[Axis]:
    """Yield the spatial axes at every size that the file allows, because the next image may have another size."""
    return window_axes(site, declared_dims(site))


def _has_window_larger_than_input(site: Site) -> bool:
    return not pads_same(site) and any(axis.side and axis.room < 0 for axis in window_axes(site, dims(site)))


def _adds_a_window(site: Site) -> bool:
    """Whether ceil_mode can start a last window past the input."""
    if not site.get("ceil_mode"):
        return False
    return any(axis.same_padding < 0 if pads_same(site) else axis.has_window_outside for axis in _possible_axes(site))


def _miscounts_padding(site: Site) -> bool:
    """Whether DirectML and the CPU can count an AveragePool's padding differently.

    DirectML counts an overhang as padding. The CPU reads `pads` as pairs of a start and an end.
    """
    if site.opset < 19 or not site.get("count_include_pad") or not has_nonempty_output(site):
        return False
    if pads_same(site):
        totals = {max(axis.same_padding, 0) for axis in _possible_axes(site)}
        is_even = len(totals) == 1 and (site.get("auto_pad") == "SAME_LOWER" or totals.pop() % 2 == 0)
        return len(site.get("kernel_shape")) > 1 and not is_even
    pads = site.get("pads", [])
    overhangs = site.get("ceil_mode") and any(axis.room % axis.stride for axis in _possible_axes(site))
    return overhangs or any(read < end for read, end in zip(pads[1::2], pads[len(pads) // 2 :], strict=True))


def _same_padding_differs(site: Site) -> bool:
    """Whether DirectML and the CPU can pad a pooling differently for auto_pad=SAME.

    The CPU leaves the dilation out, and moves the first window inwards by its half of a negative padding.
    """
    is_dilated = pads_same(site) and any(axis.reach > axis.kernel for axis in _possible_axes(site))
    return is_dilated or (has_nonempty_output(site) and shifts_windows(site, declared_dims(site)))


def _same_cropping_differs(site: Site) -> bool:
    """Whether DirectML can crop a ConvTranspose wrongly for auto_pad=SAME.

    It takes off what SAME would add to a Conv of this input.
    """
    if not pads_same(site) or site.get("output_shape"):
        return False
    # A fixed side must also equal ONNX's inference, which leaves output_padding out.
    is_fixed = any(declared_dims(site)[2:])
    return "Pads" in site.key or any(
        max(axis.same_padding, 0) != max(axis.reach + added - axis.stride, 0)
        for axis in _possible_axes(site)
        for added in (axis.output_padding, 0 if is_fixed else axis.output_padding)
    )


FAULTS = (
    KnownFault(
        "conv-axes",
        REFUSED,
        "Conv",
        lambda site: site.rank() > 5,
        "DirectML refuses Conv with more than three spatial axes.",
        "(float[1,1,2,2,2,2] x, float[1,1,1,1,1,1] w) => (y) {y = Conv(x, w)}",
    ),
    KnownFault(
        "three-axes",
        REFUSED,
        "ConvInteger QLinearConv MaxUnpool",
        lambda site: site.rank() > 4 and has_nonempty_output(site),
        "DirectML refuses this operator with three spatial axes.",
        "(uint8[1,1,2,2,2] x, uint8[1,1,1,1,1] w) => (y) {y = ConvInteger(x, w)}",
    ),
    KnownFault(
        "convtranspose-1d",
        REFUSED,
        "ConvTranspose",
        lambda site: site.rank(1) == 3 and site.get("output_padding"),
        "DirectML refuses a 1-D ConvTranspose with output_padding, even of 0. Write it as a 2-D one of height 1.",
        "(float[1,1,4] x, float[1,1,3] w) => (y) {y = ConvTranspose <strides = [2], output_padding = [1]> (x, w)}",
        convtranspose_1d.RULE,
    ),
    KnownFault(
        "convtranspose-same",
        DIFFERS,
        _TRANSPOSED,
        _same_cropping_differs,
        "With auto_pad=SAME and strides, DirectML can give ConvTranspose's output the wrong size, or refuse the node. "
        "Give explicit pads instead.",
        "(float[1,1,4,4] x, float[1,1,3,3] w) => (y) "
        '{y = ConvTranspose <output_padding = [1, 1], strides = [2, 2], auto_pad = "SAME_UPPER"> (x, w)}',
    ),
    KnownFault(
        "dynamic-pads",
        REFUSED,
        "ms.ConvTransposeWithDynamicPads",
        lambda site: (site.has_input(3) or site.rank() != 4) and not has_empty_input(site),
        "DirectML refuses ConvTransposeWithDynamicPads with a bias, or unless it is 2-D. Use ConvTranspose.",
        "(float[1,1,4,4] x, float[1,1,3,3] w, float[1] b) => (y) <int64[4] p = {0, 0, 0, 0}> "
        "{y = ms.ConvTransposeWithDynamicPads(x, w, p, b)}",
    ),
    KnownFault(
        "maxpool-ceil",
        DIFFERS,
        _POOLS,
        _adds_a_window,
        "Where ceil_mode would start a window past the input, as with padding or a stride longer than the window, "
        "DirectML gives one row or column too many, or refuses the node. Pad in a separate Pad node.",
        "(float[1,1,5] x) => (y) {y = MaxPool <kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1> (x)}",
        explicit_pads.RULE,
    ),
    KnownFault(
        "averagepool-ceil",
        DIFFERS,
        "AveragePool",
        _miscounts_padding,
        "From opset 19, with count_include_pad, DirectML's average is too small where ceil_mode lets a window "
        "overhang the padding. Where the pads are uneven, it is the CPU that miscounts. Pad in a separate Pad node.",
        "(float[1,1,5] x) => (y) "
        "{y = AveragePool <kernel_shape = [2], strides = [2], ceil_mode = 1, count_include_pad = 1> (x)}",
        explicit_pads.RULE,
        opset=19,
    ),
    KnownFault(
        "pool-same",
        DIFFERS,
        _POOLS,
        _same_padding_differs,
        "With auto_pad=SAME and dilations, the CPU is wrong, and its output has another size than DirectML's. Where "
        "the stride is much longer than the window, the two also place the windows differently, as ONNX and "
        "TensorFlow do. Give explicit pads instead.",
        '(float[1,1,6] x) => (y) {y = MaxPool <kernel_shape = [3], dilations = [2], auto_pad = "SAME_UPPER"> (x)}',
    ),
    KnownFault(
        "pool-window",
        REFUSED,
        _POOLS,
        _has_window_larger_than_input,
        "DirectML refuses a pooling window that is larger than its padded input. Feed a larger input.",
        "(float[1,1,2] x) => (y) {y = MaxPool <kernel_shape = [3], strides = [3]> (x)}",
    ),
)
