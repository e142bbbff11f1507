"""Faults in the fused operators that only DirectML has."""

from oxinb.backends.directml.faults.entry import REFUSED, KnownFault, highest_rank
from oxinb.rewrites import fused_operators

_CURES = {rule.name: rule for rule in fused_operators.RULES}

FAULTS = (
    KnownFault(
        "nhwc-rank",
        REFUSED,
        "ms.NhwcConv",
        lambda site: site.rank(1) not in (0, 4),
        "DirectML refuses NhwcConv unless it has two spatial axes. Use Conv between Transposes.",
        "(float[1,5,2] x, float[3,2,2] w) => (y) {y = ms.NhwcConv(x, w)}",
        _CURES["nhwc-conv"],
    ),
    KnownFault(
        "matmul-activation",
        REFUSED,
        "ms.FusedMatMulActivation",
        lambda site: site.get("activation") != "Softmax" or highest_rank(site) > 4 or site.rank(1) == 1,
        "DirectML takes FusedMatMulActivation only with Softmax, on matrices up to rank 4. Apply the activation in a "
        "separate node.",
        '(float[2,3] a, float[3,4] b) => (y) {y = ms.FusedMatMulActivation <activation = "Relu"> (a, b)}',
        _CURES["matmul-activation"],
    ),
)
