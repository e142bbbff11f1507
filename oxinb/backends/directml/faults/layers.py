"""Faults in convolutions, pooling, sampling, normalisation and recurrent layers."""

from oxinb.backends.directml.faults.entry import (
    DIFFERS,
    REFUSED,
    KnownFault,
    differ,
    dims,
    feeds_activation,
    has_empty_input,
    has_output,
)
from oxinb.graph.site import Site
from oxinb.rewrites import convtranspose_1d, small

_SKIP_NORMS = small.SKIP_APART.operators
_TRANSPOSED = "ConvTranspose ms.ConvTransposeWithDynamicPads"


def _is_same(site: Site) -> bool:
    return str(site.get("auto_pad")).startswith("SAME")


def _outgrows_input(site: Site) -> bool:
    sides, kernel = dims(site)[2:], site.get("kernel_shape", [])
    pads, dilations = site.get("pads", []) or [0] * 2 * len(kernel), site.get("dilations", [1] * len(kernel))
    room = (side and side + sum(pads[at :: len(kernel)]) for at, side in enumerate(sides[: len(kernel)]))
    return not _is_same(site) and any(
        own and (size - 1) * step >= own for own, size, step in zip(room, kernel, dilations, strict=False)
    )


def _overhangs(site: Site) -> bool:
    """Whether ceil_mode can add a window that reaches past the padding."""
    return site.get("ceil_mode") and max(site.get("strides", [1])) > 1 and not has_empty_input(site)


def _pads_otherwise(site: Site) -> bool:
    kernel = site.get("kernel_shape")
    is_dilated = any(size > 1 < step for size, step in zip(kernel, site.get("dilations", []), strict=False))
    return _is_same(site) and is_dilated


def _samples_elsewhere(site: Site) -> bool:
    scales = site.constant(1) or site.get("scales", [])
    shrinks, is_linear = min(scales, default=1) < 1, site.get("mode") == "linear"
    sizes = site.type_of(site.node.input[0]).dims or [None] * len(scales)
    interpolates = not scales or any(1 not in pair for pair in zip(sizes, scales, strict=True))
    return site.opset < 11 and (shrinks or (is_linear and interpolates)) and has_output(site)


def _resizes_five_axes(site: Site) -> bool:
    """DirectML leaves out the axes that are 1 before and after."""
    sizes = zip(dims(site), site.output().dims or dims(site), strict=False)
    return sum(each != (1, 1) for each in sizes) > 4 and has_output(site)


def _normalises_one_value(site: Site) -> bool:
    over = dims(site)[2 if site.key == "InstanceNormalization" else site.get("axis", -1) :]
    return set(over) == {1} and not has_empty_input(site)


def _skip_goes_wrong(site: Site) -> bool:
    x, skip = site.input(0).elements, site.input(1).elements
    return differ(x, skip) or ("Simplified" in site.key and site.has_input(3) and x != 0)


FAULTS = (
    KnownFault(
        "conv-axes",
        REFUSED,
        "Conv",
        lambda n: n.rank() > 5,
        "DirectML refuses Conv with more than three spatial axes.",
        "(float[1,1,2,2,2,2] x, float[1,1,1,1,1,1] w) => (y) {y = Conv(x, w)}",
    ),
    KnownFault(
        "three-axes",
        REFUSED,
        "ConvInteger QLinearConv MaxUnpool",
        lambda n: n.rank() > 4 and has_output(n),
        "DirectML refuses this operator with three spatial axes.",
        "(uint8[1,1,2,2,2] x, uint8[1,1,1,1,1] w) => (y) {y = ConvInteger(x, w)}",
    ),
    KnownFault(
        "convtranspose-1d",
        REFUSED,
        "ConvTranspose",
        lambda n: n.rank(1) == 3 and any(n.get("output_padding", [])),
        "DirectML refuses a 1-D ConvTranspose with output_padding. The same layer as 2-D runs.",
        "(float[1,1,4] x, float[1,1,3] w) => (y) {y = ConvTranspose <strides = [2], output_padding = [1]> (x, w)}",
        convtranspose_1d.RULE,
    ),
    KnownFault(
        "convtranspose-same",
        DIFFERS,
        _TRANSPOSED,
        lambda n: _is_same(n) and (max(n.get("strides", [1])) > 1 or "Pads" in n.key),
        "With auto_pad=SAME and strides, DirectML's ConvTranspose can have another size, or be refused. State the "
        "pads.",
        "(float[1,1,4,4] x, float[1,1,3,3] w) => (y) "
        '{y = ConvTranspose <output_padding = [1, 1], strides = [2, 2], auto_pad = "SAME_UPPER"> (x, w)}',
    ),
    KnownFault(
        "dynamic-pads",
        REFUSED,
        "ms.ConvTransposeWithDynamicPads",
        lambda n: (n.has_input(3) or n.rank() != 4) and not has_empty_input(n),
        "DirectML refuses ConvTransposeWithDynamicPads with a bias, or unless it is 2-D. Use ConvTranspose.",
        "(float[1,1,4,4] x, float[1,1,3,3] w, float[1] b) => (y) <int64[4] p = {0, 0, 0, 0}> "
        "{y = ms.ConvTransposeWithDynamicPads(x, w, p, b)}",
    ),
    KnownFault(
        "resize-aspect",
        REFUSED,
        "Resize",
        lambda n: n.get("axes") and n.get("keep_aspect_ratio_policy", "stretch") != "stretch",
        "DirectML refuses Resize with axes and keep_aspect_ratio_policy. Give the sizes outright.",
        "(float[1,1,2,4] x) => (y) <int64[2] s = {8, 8}> "
        '{y = Resize <axes = [2, 3], keep_aspect_ratio_policy = "not_larger"> (x, "", "", s)}',
        opset=18,
    ),
    KnownFault(
        "resize-rank",
        REFUSED,
        "Resize Upsample",
        _resizes_five_axes,
        "DirectML refuses to resize a tensor with five axes above 1, such as a batch of volumes. Merge the batch and "
        "the channels with Reshape.",
        '(float[2,2,2,2,2] x) => (y) <float[5] s = {1, 1, 2, 2, 2}> {y = Resize(x, "", s)}',
    ),
    KnownFault(
        "resize-antialias",
        DIFFERS,
        "Resize",
        lambda n: n.get("antialias"),
        "DirectML's Resize with antialias=1 gives other values than the CPU. Resize before the model, or without it.",
        "(float[1,1,8,8] x) => (y) <int64[4] s = {1, 1, 3, 3}> "
        '{y = Resize <mode = "linear", antialias = 1> (x, "", "", s)}',
        opset=18,
    ),
    KnownFault(
        "old-resize",
        DIFFERS,
        "Upsample Resize",
        _samples_elsewhere,
        "Before opset 11, DirectML's linear resizing, and its shrinking, sample at other points than the CPU's. "
        "Export at opset 11 or later.",
        '(float[1,1,3,3] x) => (y) <float[4] s = {1, 1, 2, 2}> {y = Resize <mode = "linear"> (x, s)}',
        opset=10,
    ),
    KnownFault(
        "maxpool-ceil",
        DIFFERS,
        "MaxPool",
        lambda n: _overhangs(n) and any(n.get("pads", [])),
        "With ceil_mode and padding, DirectML's MaxPool can give one row and column too many. Pad explicitly.",
        "(float[1,1,5] x) => (y) {y = MaxPool <kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1> (x)}",
    ),
    KnownFault(
        "averagepool-ceil",
        DIFFERS,
        "AveragePool",
        lambda n: n.get("count_include_pad") and _overhangs(n) and not _is_same(n),
        "With ceil_mode and count_include_pad, DirectML can give one row and column too many, and the CPU is wrong "
        "where a window overhangs. Pad explicitly.",
        "(float[1,1,5] x) => (y) "
        "{y = AveragePool <kernel_shape = [2], strides = [2], ceil_mode = 1, count_include_pad = 1> (x)}",
        opset=19,
    ),
    KnownFault(
        "pool-same",
        DIFFERS,
        "AveragePool LpPool MaxPool",
        _pads_otherwise,
        "With auto_pad=SAME and dilations, the CPU is wrong, and pools to another size than DirectML. State the pads.",
        '(float[1,1,6] x) => (y) {y = MaxPool <kernel_shape = [3], dilations = [2], auto_pad = "SAME_UPPER"> (x)}',
    ),
    KnownFault(
        "pool-window",
        REFUSED,
        "AveragePool LpPool MaxPool ms.QLinearAveragePool",
        lambda n: _outgrows_input(n) and not has_empty_input(n),
        "DirectML refuses a pooling window that is larger than its padded input. Feed a larger input.",
        "(float[1,1,2] x) => (y) {y = MaxPool <kernel_shape = [3], strides = [3]> (x)}",
    ),
    KnownFault(
        "roi-pool",
        REFUSED,
        "MaxRoiPool",
        has_output,
        "DirectML refuses MaxRoiPool. Use RoiAlign.",
        "(float[1,1,4,4] x) => (y) <float[1,5] r = {0, 0, 0, 3, 3}> "
        "{y = MaxRoiPool <pooled_shape = [2, 3], spatial_scale = 0.5> (x, r)}",
    ),
    KnownFault(
        "roialign-max",
        DIFFERS,
        "RoiAlign",
        lambda n: n.get("mode") == "max" and has_output(n),
        "DirectML's RoiAlign with mode=max gives other values than the CPU's.",
        "(float[1,1,8,8] x) => (y) <float[1,4] r = {0.3, 0.3, 6, 6}, int64[1] b = {0}> "
        '{y = RoiAlign <mode = "max", output_height = 2, output_width = 2> (x, r, b)}',
    ),
    KnownFault(
        "gridsample-cubic",
        DIFFERS,
        "GridSample",
        lambda n: "cubic" in n.get("mode", "") and n.get("padding_mode") == "border" and has_output(n),
        "With bicubic sampling and padding_mode=border, the two differ just outside the image: the CPU is wrong there, "
        "and at times DirectML too. Keep the grid inside the image.",
        "(float[1,1,8,8] x) => (y) <float[1,1,2,2] g = {0.82, -1.13, -1.05, 0.4}> "
        '{y = GridSample <mode = "bicubic", padding_mode = "border"> (x, g)}',
    ),
    KnownFault(
        "image-scaler",
        REFUSED,
        "ImageScaler",
        lambda n: len(n.get("bias", [])) not in (1, 3) and has_output(n),
        "DirectML refuses ImageScaler unless there are 1 or 3 channels. Use Mul and Add.",
        "(float[1,2,2,2] x) => (y) {y = ImageScaler <bias = [1.0, 2.0]> (x)}",
        opset=7,
    ),
    KnownFault(
        "norm-of-one",
        DIFFERS,
        "InstanceNormalization LayerNormalization ms.SkipLayerNormalization",
        _normalises_one_value,
        "DirectML can give NaN where a normalisation is over a single value.",
        "(float[99,1] x, float[1] s) => (y) {y = LayerNormalization(x, s)}",
    ),
    KnownFault(
        "skip-norm",
        DIFFERS,
        _SKIP_NORMS,
        _skip_goes_wrong,
        "DirectML gets a skip input that broadcasts wrong, and the bias of the simplified form. Add them apart.",
        "(float[1,2,4] x, float[1,2,4] k, float[4] g, float[4] b) => (y) "
        "{y = ms.SkipSimplifiedLayerNormalization(x, k, g, b)}",
        small.SKIP_APART,
    ),
    KnownFault(
        "mvn-activation",
        REFUSED,
        "MeanVarianceNormalization",
        feeds_activation,
        "DirectML refuses MeanVarianceNormalization once it is fused with the activation after it.",
        "(float[2,2,3,3] x) => (y) {n = MeanVarianceNormalization <axes = [2, 3]> (x) y = Relu(n)}",
    ),
    KnownFault(
        "recurrent-clip",
        DIFFERS,
        "RNN GRU",
        lambda n: n.get("clip") and not has_empty_input(n),
        "DirectML and the CPU apply a recurrent layer's clip differently.",
        "(float[3,1,4] x, float[1,2,4] w, float[1,2,2] r) => (y) {y = RNN <hidden_size = 2, clip = 0.1> (x, w, r)}",
    ),
    KnownFault(
        "fourier-type",
        REFUSED,
        "DFT STFT",
        lambda n: (
            n.input(0).name == "float64" or (n.key == "STFT" and (n.input(0).name == "float16" or dims(n)[-1:] == [2]))
        ),
        "DirectML refuses a Fourier transform in float64, and an STFT in float16 or of a complex signal. The CPU is "
        "wrong on a complex signal too. Transform its two parts as real signals.",
        "(double[1,8,1] x) => (y) {y = DFT(x)}",
        opset=20,
    ),
)
