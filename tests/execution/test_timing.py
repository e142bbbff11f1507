import numpy as np
import pandas as pd
import pytest

import oxinb
from oxinb.execution import statistics
from oxinb.results.findings import Kind
from oxinb.wording import duration
from tests.findings import said
from tests.helpers import case


def rounds(ratio, noise, seed, count=20):
    random = np.random.default_rng(seed)
    shared = random.lognormal(0, 0.3, count)  # what the machine does to both
    return pd.DataFrame(
        {name: shared * scale * random.lognormal(0, noise, count) for name, scale in zip("ab", (1, ratio), strict=True)}
    )


def test_a_winner_needs_a_clear_gap_and_enough_rounds():
    assert sum(statistics.clear_winner(rounds(1, 0.1, seed)) is not None for seed in range(100)) <= 2
    assert all(statistics.clear_winner(rounds(1.15, 0.03, seed)) == "a" for seed in range(20))
    assert statistics.clear_winner(rounds(1.03, 0.001, 0)) is None
    assert statistics.clear_winner(rounds(1.5, 0.001, 0, count=4)) is None


def test_drift_is_told_from_noise():
    assert statistics.drift(np.linspace(1, 1.5, 21)) > 0.25
    assert statistics.drift(np.random.default_rng(0).lognormal(0, 0.3, 21)) == 0


def test_every_round_has_every_provider_in_a_shuffled_order():
    run = oxinb.compare("sample:cnn", ["cpu"] * 4, seconds=0.1)
    orders = run.samples.groupby("round")["provider"].agg(lambda labels: tuple(labels.unique()))
    assert {len(order) for order in orders} == {4} and orders.nunique() > 1
    assert (run.latency["median_ms"] <= run.latency["p90_ms"]).all()
    assert (run.latency["p90_ms"] <= run.latency["p99_ms"]).all()


def test_paced_calls_are_few_and_said_to_be_paced():
    run = oxinb.compare("sample:cnn", ["cpu"], seconds=0.3, pace_ms=50)
    assert run.latency["calls"].iloc[0] <= 20 and "50 ms" in said(run, Kind.DETAIL)
    with pytest.raises(oxinb.OxinbError, match="pace_ms"):
        oxinb.compare("sample:cnn", pace_ms=-1)


@pytest.mark.directml
def test_directml_is_also_timed_with_its_data_on_the_device():
    run = oxinb.compare(case("conv_small"), seconds=0)
    assert list(run.latency["on_device_ms"] > 0) == [False, True]
    assert duration(run.latency["on_device_ms"][1]) in run.summary


@pytest.mark.directml
def test_strings_cannot_stay_on_the_device_and_the_run_goes_on():
    run = oxinb.compare(case("gather_string"), seconds=0.01)
    assert run.latency["on_device_ms"].isna().all() and run.passed
