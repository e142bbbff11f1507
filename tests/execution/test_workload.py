import numpy as np
import pytest

import oxinb
from tests.helpers import case, parse

LOG = parse("g (float[4] x) => (float[4] y) { a = Abs(x) y = Log(x) }")
LOG_SUM_EXP = parse("g (float[2, 4] x) => (float[2, 1] y) { a = Abs(x) y = ReduceLogSumExp<axes = [1]>(a) }", 17)
MILD, LARGE = np.ones((2, 4), np.float32), np.full((2, 4), 100, np.float32)


def test_layer_errors_finds_what_only_a_later_set_shows():
    good, bad = np.ones(4), -np.ones(4)
    assert oxinb.layer_errors(LOG, ["cpu"], [good, good]).first_bad is None
    layers = oxinb.layer_errors(LOG, ["cpu"], [good, bad, good])
    assert layers.first_bad.startswith("Log") and "number 2" in layers.summary


@pytest.mark.slow
@pytest.mark.directml
def test_isolate_finds_what_only_a_later_set_shows():
    assert oxinb.isolate(LOG_SUM_EXP, inputs=MILD).fault is None
    found = oxinb.isolate(LOG_SUM_EXP, inputs=[MILD, LARGE])
    assert list(found.table["op"]) == ["ReduceLogSumExp"] and "number 2" in found.summary


@pytest.mark.slow
@pytest.mark.directml
def test_isolate_takes_a_bare_array():
    assert oxinb.isolate(LOG_SUM_EXP, inputs=LARGE).fault == "values"


def test_numpy_scalars_count_as_numbers(tmp_path, no_directml):
    model, zero, limit = case("conv_small"), np.float32(0), np.float32(0.5)
    providers = ["cpu", oxinb.Provider("cpu", threads=np.int64(1))]
    run = oxinb.compare(model, providers, seconds=zero, tolerance=limit, trials=np.int64(2), pace_ms=np.int32(0))
    assert run.passed and set(run.errors["tolerance"]) == {0.5} and set(run.errors["inputs"]) == {2}
    run.save(tmp_path / "run.oxinb")
    assert (
        oxinb.layer_errors(model, providers, memory=np.int64(10**8), tolerance=limit, seed=np.int8(1)).first_bad is None
    )
    assert oxinb.profile(model, runs=np.int16(2)).runs == 2
    assert len(oxinb.survey("Abs", sizes=np.int64(256), seconds=zero, resume=tmp_path / "rows").table) == 2
    assert oxinb.advise(model, seconds=zero, tolerance=limit, trials=np.uint8(1)).best.fixes == []


def test_the_worst_set_stays_the_worst_at_any_tolerance():
    model = parse("g (float[64] x) => (float[64] y) { a = Sigmoid(x) b = Mul(a, x) y = Sqrt(b) }")
    sets = [np.linspace(0.1, 3, 64), -np.ones(64)]
    layers = oxinb.layer_errors(model, ["cpu", oxinb.Provider("cpu", optimization="none")], sets, tolerance=1e-12)
    assert layers.with_tolerance(None).first_bad.startswith("Sqrt")


@pytest.mark.parametrize("seed", [-1, 1.5, None])
def test_a_bad_seed_is_named(seed):
    with pytest.raises(oxinb.OxinbError, match="seed is a whole number from 0"):
        oxinb.compare(LOG, ["cpu"], seed=seed)
