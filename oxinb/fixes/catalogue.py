"""Every fix, in the order in which they are combined."""

from oxinb.fixes.rewrites import (
    batch_first,
    convtranspose_1d,
    float16,
    function_bodies,
    gelu,
    layer_norm,
    lower_opset,
    matmul_rank,
    narrow,
    negative_pads,
    no_fusion,
    pin,
    reshape_allowzero,
    slice_axes,
    split_to_slices,
    widen,
)

# Lowering the opset comes before the single operators, whose fallbacks it often cures too.
EXACT = (
    batch_first.FIX,
    lower_opset.FIX,
    gelu.FIX,
    function_bodies.FIX,
    layer_norm.FIX,
    matmul_rank.FIX,
    reshape_allowzero.FIX,
    convtranspose_1d.FIX,
    negative_pads.FIX,
    slice_axes.FIX,
    split_to_slices.FIX,
    widen.FIX,
)
COSTLY = (narrow.FIX, pin.FIX, float16.FIX)
LAST_RESORT = no_fusion.FIX
