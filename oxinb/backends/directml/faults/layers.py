"""Faults in sampling, normalisation and recurrent layers."""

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
)
from oxinb.graph.site import Site
from oxinb.rewrites import in_float32, skip_norm


def _is_old_resize(site: Site) -> bool:
    """Whether it interpolates linearly, or shrinks, before opset 11. Halving by nearest neighbour is right."""
    scales = site.constant(1) or site.get("scales", [])
    is_linear = site.get("mode") == "linear"
    shrinks = any(scale < 1 and (is_linear or scale != 0.5) for scale in scales)
    sizes = declared_dims(site) or [None] * len(scales)
    interpolates = not scales or any(1 not in pair for pair in zip(sizes, scales, strict=True))
    return site.opset < 11 and (shrinks or (is_linear and interpolates)) and has_nonempty_output(site)


def _antialiases(site: Site) -> bool:
    """Whether antialias=1 has an effect: an axis may shrink, or the values are integers, which it rounds."""
    sizes = list(zip(declared_dims(site), site.output().dims or (), strict=False))
    sizes = [sizes[axis] for axis in site.get("axes")] if sizes and site.get("axes") else sizes
    grows = min(site.constant(2), default=0) >= 1 or (
        sizes and all(before and isinstance(after, int) and after >= before for before, after in sizes)
    )
    return site.get("antialias") and not (grows and "float" in site.input(0).name)


def _crops_with_offset(site: Site) -> bool:
    region = site.constant(1)
    is_offset = not region or any(region[: len(region) // 2])
    return (
        site.get("coordinate_transformation_mode") == "tf_crop_and_resize" and is_offset and has_nonempty_output(site)
    )


def _resizes_five_axes(site: Site) -> bool:
    """Whether more than four axes are longer than 1, before or after. DirectML leaves out the others."""
    sizes = zip(dims(site), site.output().dims or dims(site), strict=False)
    return sum(before != 1 or after not in (1, None) for before, after in sizes) > 4 and has_nonempty_output(site)


def _normalises_one_value(site: Site) -> bool:
    over = dims(site)[2 if site.key == "InstanceNormalization" else site.get("axis", -1) :]
    return set(over) == {1} and not has_empty_input(site)


def _has_broadcast_skip_or_bias(site: Site) -> bool:
    """Whether the skip input broadcasts, or the simplified form has a bias."""
    broadcasts = differ(site.input(0).elements, site.input(1).elements)
    return (broadcasts or ("Simplified" in site.key and site.has_input(3))) and not has_empty_input(site)


FAULTS = (
    KnownFault(
        "resize-aspect",
        REFUSED,
        "Resize",
        lambda site: site.get("axes") and site.get("keep_aspect_ratio_policy", "stretch") != "stretch",
        "DirectML refuses Resize with axes and keep_aspect_ratio_policy. State the output's sizes instead.",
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
        _antialiases,
        "With antialias=1, DirectML's Resize gives other values than the CPU's when it shrinks. Resize outside the "
        "model, or turn antialias off.",
        "(float[1,1,8,8] x) => (y) <int64[4] s = {1, 1, 3, 3}> "
        '{y = Resize <mode = "linear", antialias = 1> (x, "", "", s)}',
        opset=18,
    ),
    KnownFault(
        "resize-crop",
        DIFFERS,
        "Resize",
        _crops_with_offset,
        "With tf_crop_and_resize and a region that does not start at 0, DirectML can sample at other points than the "
        "CPU's. Crop with Slice, then resize.",
        "(float[1,1,8,8] x) => (y) <int64[4] s = {1, 1, 12, 12}, float[8] r = {0, 0, 0.2, 0.2, 1, 1, 0.7, 0.7}> "
        '{y = Resize <mode = "linear", coordinate_transformation_mode = "tf_crop_and_resize"> (x, r, "", s)}',
    ),
    KnownFault(
        "old-resize",
        DIFFERS,
        "Upsample Resize",
        _is_old_resize,
        "Before opset 11, DirectML's linear resizing, and its shrinking, sample at other points than the CPU's. "
        "Export at opset 11 or later.",
        '(float[1,1,3,3] x) => (y) <float[4] s = {1, 1, 2, 2}> {y = Resize <mode = "linear"> (x, s)}',
        opset=10,
    ),
    KnownFault(
        "roi-pool",
        REFUSED,
        "MaxRoiPool",
        has_nonempty_output,
        "DirectML refuses MaxRoiPool. Use RoiAlign.",
        "(float[1,1,4,4] x) => (y) <float[1,5] r = {0, 0, 0, 3, 3}> "
        "{y = MaxRoiPool <pooled_shape = [2, 3], spatial_scale = 0.5> (x, r)}",
    ),
    KnownFault(
        "roialign-max",
        DIFFERS,
        "RoiAlign",
        lambda site: site.get("mode") == "max" and has_nonempty_output(site),
        "DirectML's RoiAlign with mode=max gives other values than the CPU's.",
        "(float[1,1,8,8] x) => (y) <float[1,4] r = {0.3, 0.3, 6, 6}, int64[1] b = {0}> "
        '{y = RoiAlign <mode = "max", output_height = 2, output_width = 2> (x, r, b)}',
    ),
    KnownFault(
        "gridsample-cubic",
        DIFFERS,
        "GridSample",
        lambda site: (
            "cubic" in site.get("mode", "") and site.get("padding_mode") == "border" and has_nonempty_output(site)
        ),
        "With bicubic sampling and padding_mode=border, DirectML is wrong just outside the image, where the CPU "
        "equals PyTorch. Keep the grid inside the image.",
        "(float[1,1,8,8] x) => (y) <float[1,1,2,2] g = {0.82, -1.13, -1.05, 0.4}> "
        '{y = GridSample <mode = "bicubic", padding_mode = "border"> (x, g)}',
    ),
    KnownFault(
        "image-scaler",
        REFUSED,
        "ImageScaler",
        lambda site: len(site.get("bias", [])) not in (1, 3) and has_nonempty_output(site),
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
        "float16-norm",
        DIFFERS,
        in_float32.NORMS.operators,
        lambda site: in_float32.NORMS.condition(site) and not has_empty_input(site),
        "DirectML holds this normalisation's variance in float16, so it is wrong if its input's values typically pass "
        "255 (for LpNormalization, if their norm does), as in many language and diffusion models. Keep it in float32.",
        "(float16[2,8] x, float16[8] s) => (y) <float c = {999}> "
        "{h = Cast <to = 10> (c) a = Mul(x, h) y = LayerNormalization(a, s)}",
        in_float32.NORMS,
        on_large_values=True,
    ),
    KnownFault(
        "skip-norm",
        DIFFERS,
        skip_norm.RULE.operators,
        _has_broadcast_skip_or_bias,
        "DirectML computes this normalisation wrongly if its skip input broadcasts, or if the simplified form has a "
        "bias. Add those in separate Add nodes.",
        "(float[1,2,4] x, float[1,2,4] k, float[4] g, float[4] b) => (y) "
        "{y = ms.SkipSimplifiedLayerNormalization(x, k, g, b)}",
        skip_norm.RULE,
    ),
    KnownFault(
        "mvn-activation",
        REFUSED,
        "MeanVarianceNormalization",
        feeds_activation,
        "ONNX Runtime fuses MeanVarianceNormalization with the activation after it, and DirectML refuses the result.",
        "(float[2,2,3,3] x) => (y) {n = MeanVarianceNormalization <axes = [2, 3]> (x) y = Relu(n)}",
    ),
    KnownFault(
        "recurrent-clip",
        DIFFERS,
        "RNN GRU",
        lambda site: site.get("clip") and not has_empty_input(site),
        "DirectML and the CPU apply the clip attribute of this recurrent layer differently.",
        "(float[3,1,4] x, float[1,2,4] w, float[1,2,2] r) => (y) {y = RNN <hidden_size = 2, clip = 0.1> (x, w, r)}",
    ),
    KnownFault(
        "fourier-type",
        REFUSED,
        "DFT STFT",
        lambda site: (
            site.input(0).name == "float64"
            or (site.key == "STFT" and (site.input(0).name == "float16" or dims(site)[-1:] == [2]))
        ),
        "DirectML refuses a Fourier transform in float64, and an STFT in float16 or of a complex signal. The CPU is "
        "wrong on a complex signal too. Transform its two parts as real signals.",
        "(double[1,8,1] x) => (y) {y = DFT(x)}",
        opset=20,
    ),
    KnownFault(
        "dft-of-one",
        DIFFERS,
        "DFT",
        lambda site: site.constant(1) == [1] and has_nonempty_output(site),
        "With a dft_length of 1, DirectML's DFT leaves its output unwritten. Slice the first value instead.",
        "(float[2,8,1] x) => (y) <int64 n = {1}> {y = DFT(x, n)}",
        by_chance=True,
    ),
)
