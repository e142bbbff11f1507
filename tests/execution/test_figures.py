"""Figures say what they seem to say."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import oxinb
from oxinb.results.findings import Kind
from oxinb.results.result import RECORDED, recording_names
from tests.findings import kinds, said
from tests.helpers import case, parse


def with_times(**rounds):
    """A real comparison, with these medians for its rounds."""
    run = oxinb.load_run("recorded:cnn-comparison")
    samples = pd.DataFrame(
        [(k, at, ms) for k, v in rounds.items() for at, ms in enumerate(v)], columns=["provider", "round", "ms"]
    )
    return replace(run, samples=samples, latency=run.latency.assign(median_ms=list(map(np.median, rounds.values()))))


def numbers(text):
    return [float(each.replace(",", "")) for each in re.findall(r"([\d,.]+) (?:ms|times)", text)]


def test_a_slow_model_has_a_winner_after_few_rounds():
    run = with_times(cpu=[124, 120, 130], directml=[4400, 4300, 4500])
    assert run.winner == "cpu" and numbers(said(run, Kind.SPEED))[:3] == [35.5, 124, 4400]


def test_medians_far_apart_are_never_called_close():
    run = with_times(cpu=[124, 120, 5000], directml=[4400, 4300, 4500])
    assert run.winner is None and "seems faster" in said(run, Kind.SPEED)


def test_a_large_ratio_is_written_out():
    assert "1,120 times" in said(with_times(cpu=[1] * 5, directml=[1120] * 5), Kind.SPEED)


def test_a_ratio_is_that_of_the_times_beside_it():
    run = with_times(cpu=[1, 1, 5, 9, 9, 9, 9], directml=[3, 3, 90, 20, 20, 27, 27])
    factor, fast, slow = numbers(run.summary.partition("\n")[0])
    assert factor == pytest.approx(slow / fast, rel=0.01)


@pytest.mark.parametrize("name", [each for each in recording_names() if each.endswith("-advice")])
def test_also_in_advice(name):
    for line in (each for each in oxinb.load_run(RECORDED + name).summary.split("\n") if " as fast as " in each):
        after, factor, before = numbers(line)
        assert factor == pytest.approx(before / after, rel=0.015)


@pytest.mark.parametrize("name", [each for each in recording_names() if each.endswith("-comparison")])
def test_a_transfer_is_positive_or_said_to_be_too_small(name):
    run = oxinb.load_run(RECORDED + name)
    row = run.latency.iloc[1]
    assert not row["transfer_ms"] <= 0
    assert ("too little to measure" in run.summary) == (row["on_device_ms"] > 0 and np.isnan(row["transfer_ms"]))


@pytest.mark.directml
def test_wrong_outputs_come_first():
    run = oxinb.compare(case("split_gate"), seconds=0)
    assert kinds(run)[0] is kinds(oxinb.side_by_side(run, run))[0] is Kind.WRONG_VALUES
    assert run.plot_latency().figure.get_suptitle().startswith("The outputs disagree")


TWO_FALLBACKS = """g (float[8, 8] m, float[20] x) => (float small, float[U] large) {
    a = Relu(m)
    [fixed] d = Det(a)
    small = Neg(d)
    b = Abs(x)
    [varying] u = Unique(b)
    large = Neg(u)
}"""


def test_a_size_that_depends_on_the_data_is_measured():
    placement = oxinb.place(parse(TWO_FALLBACKS), observe=False)
    assert (
        placement.transfers.set_index("tensor")["bytes"]["u"] == 80 and "from one run on the CPU" in placement.summary
    )


def test_a_size_that_stays_unknown_is_not_taken_for_zero():
    placement = oxinb.place(parse(TWO_FALLBACKS), observe=False)
    transfers = placement.transfers
    unknown = replace(
        placement, transfers=transfers.assign(bytes=transfers["bytes"].mask(transfers["cause"] == "varying"))
    )
    assert [each.causes["example"][0] for each in (placement, unknown)] == ["fixed", "varying"]
    assert "varying" in unknown.plot_transfers().get_yticklabels()[0].get_text()


@pytest.mark.slow
def test_pipers_costliest_fallback_is_a_large_one(public):
    placement = oxinb.place(public("piper"), shapes={"input": (1, 64)}, observe=False)
    assert placement.transfers["bytes"].notna().all() and placement.causes["bytes"][0] > 50_000
