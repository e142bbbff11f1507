"""DirectML fuses a dynamic model for the shapes that it is fed."""

import numpy as np
import pytest

import oxinb
from tests.helpers import case, parse

AT_RUN_TIME = oxinb.Provider("directml", fusion="runtime")
SLICED = """g (float[N, 8] x) => (float[?] y) <int64[1] one = {1}, int64[1] zero = {0}, int64[1] all = {-1}> {
    s = Shape <end = 1> (x)  n = Add(s, one)  t = Tanh(x)  u = Mul(t, x)
    f = Reshape(u, all)  y = Slice(f, zero, n) }"""
WITH_CPU_WORK = "g (float[N, 2, 2] x) => (float[N] y) { t = Neg(x) d = Det(t) y = Neg(d) }"


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize(("model", "rest"), [("sample:cnn", None), (parse(SLICED), (8,))], ids=["cnn", "sliced"])
def test_outputs_stay_right_over_50_calls_with_changing_values_and_shapes(model, rest):
    fused, cpu = oxinb.Session(model, AT_RUN_TIME, fallback=False), oxinb.Session(model, "cpu")
    (name,), random = oxinb.load(model).inputs["name"], np.random.default_rng(0)
    for batch in random.choice([1, 1, 1, 2, 5], 50):
        feeds = {name: random.normal(size=(batch, *(rest or (3, 64, 64)))).astype(np.float32)}
        for actual, expected in zip(fused.run(feeds).values(), cpu.run(feeds).values(), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-5)


@pytest.mark.slow
@pytest.mark.directml
def test_the_configuration_entry_means_the_same_in_every_analysis():
    provider = oxinb.Provider("directml", config={"ep.dml.enable_graph_capture": "1"})
    run = oxinb.compare("sample:cnn", ["cpu", provider], seconds=0.05, fallback=False)
    assert run.passed and run.latency["provider"][1] == "directml (fusion at run time)"
    assert run.latency["on_device_ms"][1] > 0 and run.placement.source == "observed" and run.placement.warnings.empty
    assert "Conv" in set(oxinb.profile("sample:cnn", provider, runs=1).table["op"])


@pytest.mark.directml
@pytest.mark.parametrize("model", [case("loop_slice_add"), parse(WITH_CPU_WORK)], ids=["control flow", "CPU work"])
def test_a_model_that_it_cannot_take_is_warned_of_and_refused_in_words(model):
    assert "runtime-fusion" in set(oxinb.place(model, provider=AT_RUN_TIME, observe=False).warnings["hazard"])
    with pytest.raises(oxinb.OxinbError, match="Fusion at run time takes no model with control flow"):
        oxinb.Session(model, AT_RUN_TIME, fallback=False)


def test_a_static_model_is_not_told_to_pin_its_shapes():
    model = parse("g (float[4] x) => (int64[1, ?] y) { t = NonZero(x) u = Neg(t) y = Abs(u) }")
    (detail,) = oxinb.place(model, observe=False).warnings["detail"]
    assert "follow from the data" in detail and "Pin" not in detail


def test_another_word_is_refused():
    with pytest.raises(oxinb.OxinbError, match="True, False or 'runtime'"):
        oxinb.Provider("directml", fusion="off")
