"""Models that the CPU gets wrong too, against numpy."""

import numpy as np
import pytest

from oxinb.execution.judging.opinion import Arbiter, Opinion
from oxinb.results.findings import Kind
from tests.advice.helpers import advise_allowed
from tests.findings import kinds
from tests.fixing import assert_same_outputs, case_of, outputs_of
from tests.helpers import parse

X = np.random.default_rng(0).normal(size=(2, 8, 2)).astype(np.float32)
STFT = """g (float[B, N, P] x) => (float[B, F, 5, 2] y) <int64 step = {1}, float[5] w = {1, 2, 3, 2, 1}> {
    n = Neg(x)
    y = STFT <onesided = 0> (n, step, w)
}"""
REVERSE = "g (float[2, 8, 2] x, int64[8] n) => (float[2, 8, 2] y) { t = Neg(x) y = ReverseSequence(t, n) }"
LENGTHS = np.array([2, 0, 1, 2, 0, 0, 2, 1])
ROTARY = """g (float[1, 2, 8] x, float[3, 4] cos, float[3, 4] sin) => (y) <int64[1, 2] at = {1, 2}> {
    y = com.microsoft.RotaryEmbedding <num_heads = 1, rotary_embedding_dim = 4> (x, at, cos, sin)
}"""
ROWS, ANGLES = X[0].reshape(1, 2, 8), np.arange(12, dtype=np.float32).reshape(3, 4)
TURNED = (ROWS[..., :2] + 1j * ROWS[..., 2:4]) * np.exp(1j * ANGLES[1:, :2])
# Equal keys give the mean of the values.
PAST = """g (float[1, 1, 2] x) => (y) <float[1, 1, 2] k = {1, 1}, float[1, 1, 1, 2] p = {1, 1}> {
    y = com.microsoft.MultiHeadAttention <num_heads = 1> (x, k, x, "", "", "", p, p)
}"""
UNEVEN = """g (float[1, 1, 2, 2] x) => (y) {
    y = AveragePool <kernel_shape = [2, 2], pads = [0, 0, 1, 1], count_include_pad = 1> (x)
}"""


def spectrum(signal):
    found = np.fft.fft(np.lib.stride_tricks.sliding_window_view(-signal, 5, axis=1) * [1, 2, 3, 2, 1])
    return np.stack([found.real, found.imag], -1)


CASES = {
    "complex": ("real-stft", STFT, 17, {"x": X}, spectrum(X[..., 0] + 1j * X[..., 1])),
    "reverse": ("no-zero-length", REVERSE, 10, {"x": X, "n": LENGTHS}, -np.where(LENGTHS[:, None] == 2, X[::-1], X)),
    "rotary": (
        "rotary-cache",
        ROTARY,
        17,
        {"x": ROWS, "cos": np.cos(ANGLES), "sin": np.sin(ANGLES)},
        np.concatenate([TURNED.real, TURNED.imag, ROWS[..., 4:]], 2),
    ),
    "past": ("attention-presents", PAST, 17, {"x": X[:1, :1]}, (X[:1, :1] + 1) / 2),
    "uneven": ("explicit-pads", UNEVEN, 19, {"x": np.full((1, 1, 2, 2), 4, np.float32)}, [[[[4, 2], [2, 1]]]]),
    "attribute": (
        "positive-axes",
        "g (float[2, 0] e, float[2] x) => (y) {n = ReduceL2<axes = [-1], keepdims = 0>(e) y = Concat<axis = 0>(n, x)}",
        13,
        {"x": X[0, 0]},
        [0, 0, *X[0, 0]],
    ),
    "fed": (
        "positive-axes",
        "g (float[2, N] e, int64[1] a) => (y) { n = ReduceSum(e, a) y = Exp(n) }",
        13,
        {"e": X[:, :0, 0], "a": np.array([-1])},
        [[1], [1]],
    ),
    "input": (
        "positive-axes",
        "g (float[2, 0] e) => (y) <int64[1] a = {-1}> { n = ReduceL2(e, a) y = Exp(n) }",
        18,
        None,
        [[1], [1]],
    ),
}


def assert_right(advice, provider, feeds, wanted):
    fed = case_of(advice.best, inputs=feeds).fed.feeds
    found = outputs_of(advice.best, fed, provider)["y"]
    assert found.shape == np.shape(wanted)
    np.testing.assert_allclose(found, wanted, atol=1e-4)


@pytest.mark.parametrize("name", CASES)
def test_without_directml_the_fault_is_avoided_and_the_original_rejected(no_directml, name):
    fix, text, opset, feeds, wanted = CASES[name]
    advice = advise_allowed(parse(text, opset, ', "com.microsoft" : 1'), inputs=feeds)
    assert fix in advice.best.fixes and advice.table["status"][0] == "rejected"
    assert advice._mended == fix and kinds(advice)[0] is Kind.WRONG_VALUES
    assert set(advice.table["directml"]) == {"not tested"} and "on DirectML" not in advice.summary
    assert (Kind.AGREEMENT in kinds(advice)) == (advice.best.fixes != [fix])
    assert_right(advice, "cpu", feeds, wanted)


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize("name", ["complex", "reverse", "rotary", "past", "uneven", "attribute", "input"])
def test_the_best_is_right_on_directml_in_one_file(name):
    _, text, opset, feeds, wanted = CASES[name]
    advice = advise_allowed(parse(text, opset, ', "com.microsoft" : 1'), inputs=feeds)
    assert advice.table.query("status == 'best'")["directml"].item() == "agrees"
    assert_right(advice, advice.best.provider, feeds, wanted)


def test_the_original_stays_the_reference_where_the_cpu_is_right(no_directml):
    advice = advise_allowed(parse(REVERSE, 10), inputs={"x": X, "n": np.maximum(LENGTHS, 1)})
    assert advice.best.fixes == ["reverse-rank"] and advice.table["status"][0] != "rejected"


def test_the_fault_is_found_where_unwritten_memory_holds_the_right_values(no_directml):
    for _ in range(8):
        best = advise_allowed(parse(REVERSE, 10), inputs={"x": X, "n": LENGTHS}).best
        assert best.fixes == ["no-zero-length", "reverse-rank"]


SQUEEZED = "g (float[B, 2, N] x) => (y) <int64[1] a = {-1}> { q = Squeeze(x) y = ReduceSum <keepdims = 0> (q, a) }"
SELECTED = "g (float[N] x) => (y) { i = NonZero(x) y = ReduceSumSquare <axes = [-1]> (i) }"


@pytest.mark.parametrize(
    ("text", "fed", "other"),
    [
        (STFT, {"x": X}, {"x": X[..., :1]}),
        (REVERSE.replace("[2, 8", "[T, 8"), {"x": X, "n": LENGTHS}, {"x": X[:0], "n": LENGTHS * 0}),
        (SQUEEZED, {"x": np.zeros((1, 2, 0), np.float32)}, {"x": X.reshape(4, 2, 4)}),
        (SELECTED, {"x": X[0, 0] * 0}, {"x": X[0, 0]}),
    ],
)
def test_inputs_that_the_original_gets_right_stay_right(no_directml, text, fed, other):
    best = advise_allowed(model := parse(text, 17), inputs=fed).best
    assert best.fixes
    assert_same_outputs(outputs_of(model, other), outputs_of(best, other))


@pytest.mark.directml
def test_memory_that_directml_leaves_unwritten_never_becomes_the_reference(monkeypatch):
    # Such memory holds the right values only now and then, and the opinion then blames the CPU.
    monkeypatch.setattr(Arbiter, "on", lambda *_: Opinion("cpu", "The CPU is at fault."))
    _, text, opset, feeds, wanted = CASES["input"]
    advice = advise_allowed(parse(text, opset), inputs=feeds)
    assert not advice._cpu_fault
    assert_right(advice, advice.best.provider, feeds, wanted)
