"""Where the faults of the runtime's own operators end: each beside a healthy twin, as the hunt draws them."""

from collections import UserDict

import pytest

from oxinb.analyses.hunt.trials import FAULTY, Trial
from oxinb.backends.registry import engines_for

_MASKS = {"lengths": 2, "padding": 3, "for each query": 6}
_BIAS = {"with attention_bias": 1}
# The operator, the choices of a healthy model, those that make it faulty, and the fault.
EDGES = [
    ("Attention", _BIAS, {"axes of attention_bias": 2}, "mha-bias"),
    (
        "Attention",
        _BIAS | {"kind of mask": _MASKS["lengths"]},
        {"kind of mask": _MASKS["for each query"]},
        "mask-and-bias",
    ),
    ("QAttention", {"past": 2, "kind of mask": _MASKS["lengths"]}, {"kind of mask": _MASKS["padding"]}, "mha-mask"),
    ("QAttention", {}, {"without w_zero": 3}, "contrib-zero-point"),
    ("QLinearAdd", {}, {"without y_zero": 3}, "contrib-zero-point"),
    ("MultiHeadAttention", {}, {"keys and values by head": 3}, "mha-by-head"),
    ("GroupQueryAttention", {"length": 1, "rare option": 3}, {"length": 0}, "gqa-softmax"),
    ("GroupQueryAttention", {}, {"rare option": 4}, "gqa-softmax"),
    ("EmbedLayerNormalization", {"mask_index_type": 3, "outputs": 1}, {"outputs": 2}, "embed-one-output"),
    ("MatMulNBits", {"with zeros": 1}, {"zeros as floats": 3}, "nbits-float-zeros"),
    ("NhwcConv", {}, {"spatial axes": 1}, "nhwc-rank"),
    ("FusedMatMulActivation", {"activation": 3}, {"activation": 0}, "matmul-activation"),
]
each_edge = pytest.mark.parametrize(("op", "healthy", "change", "name"), EDGES)


class OtherwiseSimplest(UserDict):
    def get(self, name, _default=None):
        return super().get(name, 0)


def twins(op, healthy, change):
    return [Trial(f"com.microsoft.{op}", "edge", OtherwiseSimplest(each)) for each in (healthy, healthy | change)]


@each_edge
def test_only_the_faulty_twin_is_warned_of(op, healthy, change, name):
    assert [trial.warnings() for trial in twins(op, healthy, change)] == [[], [name]]


@pytest.mark.directml
@each_edge
def test_the_healthy_twin_is_right_on_directml(op, healthy, change, name):
    assert twins(op, healthy, change)[0].run(*engines_for(["directml"]))[0] not in FAULTY


@pytest.mark.slow
@pytest.mark.directml
@each_edge
def test_the_faulty_twin_fails_on_directml(op, healthy, change, name):
    assert twins(op, healthy, change)[1].run(*engines_for(["directml"]))[0] in FAULTY
