"""Every fix, in the order in which they are combined."""

from oxinb.advice.fixes import float16, function_bodies, gelu, lower_opset, narrow, no_fusion, pin, widen
from oxinb.rewrites import (
    batch_first,
    convtranspose_1d,
    layer_norm,
    matmul_rank,
    negative_pads,
    reshape_allowzero,
    slice_axes,
    split_to_slices,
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
