from dataclasses import replace

import pandas as pd
import pytest

import oxinb
from oxinb.results.findings import Kind
from oxinb.views.export import table_bytes
from scripts.make_saved_samples import FOLDER
from tests.findings import kinds, said
from tests.helpers import AWKWARD_NAMES
from tests.views.test_charts import words

SAVED = FOLDER / "v1-comparison.oxinb"


@pytest.fixture(scope="module")
def live():
    return oxinb.compare("sample:cnn", ("cpu", "cpu"), seconds=0)


@pytest.fixture(scope="module")
def saved():
    return oxinb.load_run(SAVED)


def with_driver(run, driver):
    adapters = tuple(replace(each, driver=driver) for each in run.provenance.adapters)
    return replace(run, provenance=replace(run.provenance, adapters=adapters))


def timed(run, low, median, high, rounds=20):
    calls = [(provider, number, median) for number in range(rounds) for provider in run.latency["provider"]]
    samples = pd.DataFrame(calls, columns=["provider", "round", "ms"])
    return replace(run, latency=run.latency.assign(low_ms=low, median_ms=median, high_ms=high), samples=samples)


def test_labels_and_differences_come_from_what_differs(saved):
    both = oxinb.side_by_side(with_driver(saved, "31.0"), with_driver(saved, "32.0"))
    assert both.labels == ("driver 31.0", "driver 32.0")
    assert both.differences.to_numpy().tolist() == [["driver", "31.0", "32.0"]]
    assert kinds(both)[0] is Kind.CHANGE and "driver" in said(both, Kind.CHANGE)
    assert list(both.latency["run"]) == ["driver 31.0"] * 2 + ["driver 32.0"] * 2


def test_like_runs_are_numbered():
    both = oxinb.side_by_side(SAVED, str(SAVED))
    assert both.labels == ("run 1", "run 2") and both.differences.empty and "do not differ" in both.summary


def test_nodes_that_changed_device_are_named(live, saved):
    both = oxinb.side_by_side(live, saved)
    table = both.differences.set_index("aspect")
    assert list(table.loc["node 'conv1'"]) == ["directml", "cpu"]
    assert {"model", "adapter", "placement"} <= set(table.index)
    assert "'conv1'" in said(both, Kind.CHANGE) and "same work" in said(both, Kind.CAVEAT)


@pytest.mark.parametrize(
    ("later", "verdict"),
    [
        ((19, 20, 21), "2 times as slow"),
        ((4, 5, 6), "2 times as fast"),
        ((10.5, 20, 30), "no clear change"),
        ((11.1, 11.2, 11.3), "no clear change"),
        ((19, 20, 21, 3), "too few rounds to tell"),
    ],
)
def test_a_change_is_claimed_only_where_the_intervals_lie_apart(saved, later, verdict):
    both = oxinb.side_by_side(timed(saved, 9, 10, 11), timed(saved, *later))
    assert said(both, Kind.SPEED).count(f": {verdict}.") == 2


def test_each_chart_shows_each_runs_provenance_and_labels_stay_text(live, saved):
    both = oxinb.side_by_side(live, saved, labels=AWKWARD_NAMES[1:3])
    for name in both._charts():
        svg = words(both, name)
        assert all(each in svg for each in ("· live", "· recorded", "software adapter", *both.labels))
    assert b"'=1+1" in table_bytes(both, "differences", "csv").splitlines()[0]


def test_runs_without_a_verdict(no_directml):
    both = oxinb.side_by_side(*(oxinb.compare("sample:cnn", [name], seconds=0) for name in ("cpu", "directml")))
    assert "DirectML" in said(both, Kind.CAVEAT) and set(both.overview["verdict"]) == {"no verdict"}
    assert Kind.AGREEMENT not in kinds(both)
    assert [text.get_text().split("\n")[0] for text in both.plot_latency().get_yticklabels()] == [
        "cpu",
        "cpu (fallback)",
    ]
    assert not both.plot_error().collections


def test_it_comes_back_with_every_run_marked_as_recorded(live, saved, tmp_path):
    both = oxinb.side_by_side(live, saved)
    both.save(tmp_path / "both.oxinb")
    loaded = oxinb.load_run(tmp_path / "both.oxinb")
    assert loaded.summary == both.summary and loaded.differences.equals(both.differences)
    assert all(run.provenance.recorded for run in loaded.runs)


def test_mistakes_are_named(live):
    for runs, labels, message in (
        ([live], None, "two runs or more"),
        ([live, FOLDER / "v1-placement.oxinb"], None, "not a Placement"),
        ([[live, live]], None, "not a list"),
        ([live, live], ["a", "a"], "2 different names"),
        ([live, live], "ab", "2 different names"),
    ):
        with pytest.raises(oxinb.OxinbError, match=message):
            oxinb.side_by_side(*runs, labels=labels)


def test_a_run_that_judged_nothing_does_not_differ_in_tolerance():
    alone, twice = (oxinb.compare("sample:cnn", ["cpu"] * each, seconds=0) for each in (1, 2))
    both = oxinb.side_by_side(alone, twice, labels=["alone", "twice"])
    assert not {"model", "tolerance"} & set(both.differences["aspect"])
    assert both.overview[["run", "verdict"]].to_numpy().tolist() == [["alone", "no verdict"], ["twice", "agrees"]]
    assert "tolerance" in set(oxinb.side_by_side(twice, twice.with_tolerance(0.5)).differences["aspect"])


def test_a_long_label_is_drawn_whole(saved):
    labels = [f"directml (no fusion) copy half.onnx, after lower-opset + pin + {last}" for last in ("gelu", "narrow")]
    both = oxinb.side_by_side(saved, saved, labels=labels)
    for ax in (both.plot_latency(), both.plot_error()):
        drawn = {"".join(each.get_text().partition("\n")[2].split()) for each in ax.get_yticklabels()}
        assert drawn == {label.replace(" ", "") for label in labels}
