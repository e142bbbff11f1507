import json
from dataclasses import replace

import numpy as np
import pytest

import oxinb
from oxinb.activity import Watcher, watched_by
from oxinb.analyses.sweep.points import plan
from oxinb.model.inputs.request import InputRequest
from oxinb.model.inputs.sizes import Guess
from oxinb.model.model import graph_of
from oxinb.results.findings import Kind
from tests.findings import kinds, said
from tests.helpers import parse

QUICK = {"providers": ["cpu"], "seconds": 0}


def relu(dims="N,4"):
    return parse(f"g (float[{dims}] x) => (float[{dims}] y) {{ y = Relu(x) }}")


def planned(model, shapes=None, **over):
    return plan(InputRequest(graph_of(oxinb.load(model)), {}, shapes), over, Guess())


@pytest.fixture(scope="module")
def run():
    return oxinb.sweep(relu(), batch=np.array([16, 1, 4, 4, 64]), providers=["cpu", "cpu"], seconds=0)


@pytest.mark.parametrize("dims", ["N,4", "batch_size,4", "unk__214,4", "?,4", "-1,4", "?"])
def test_batch_finds_the_batch_axis(dims):
    assert [point.shapes["x"][0] for point in planned(relu(dims), batch=[2, 3])] == [2, 3]


def test_names_vary_together_and_override_shapes():
    model = parse("g (float[b,s,k] x, float[b,s,1] m) => (float[b,s,k] y) { y = Mul(x, m) }")
    last = planned(model, {"x": (1, 5, 7)}, batch=[1, 2], s=[8, 16])[-1]
    assert (last.shapes, last.size) == ({"x": [2, 16, 7], "m": [2, 16, 1]}, 32)


@pytest.mark.parametrize(
    ("dims", "request_", "message"),
    [
        ("1,seq", {"batch": [1, 2]}, "no 'batch'.*'seq'.*'x'"),
        ("1,4", {"batch": [1, 2]}, "shapes are fixed"),
        ("N,4", {}, "Say what to vary"),
        ("N,4", {"batch": 4}, "takes a list"),
        ("N,4", {"batch": []}, "takes a list"),
        ("N,4", {"batch": [0]}, "1 or more"),
        ("N,4", {"batch": [1.5]}, "takes a list"),
        ("N,4", {"batch": range(1, 10**9)}, "at most 200"),
        ("N,4", {"x": [(1, 4), (1, 5)]}, "does not fit"),
        ("N,k", {"N": [1, 2], "k": [1]}, "as many values"),
        ("N,4", {"batch": [1], "inputs": {"x": np.ones((1, 4))}}, "inputs= cannot"),
        ("N,4", {"batch": [1], "seconds": -1}, "seconds is"),
    ],
)
def test_bad_requests(dims, request_, message):
    with pytest.raises(oxinb.OxinbError, match=message):
        oxinb.sweep(relu(dims), **request_)


@pytest.mark.slow
def test_table_and_reshaping(run):
    table = run.table
    assert list(table["size"]) == [1, 1, 4, 4, 16, 16, 64, 64]
    assert np.allclose(table["throughput"] * table["median_ms"], table["size"] * 1e3)
    assert table["throughput"].between(table["throughput_low"], table["throughput_high"]).all()
    assert list(run.reshaping["point"]) == ["batch=4", "batch=16", "batch=64"] * 2
    assert (run.reshaping[["first_ms", "fresh_median_ms", "slowdown"]] > 0).all(axis=None)
    assert run.crossover is None
    assert "DirectML" not in run.summary


@pytest.mark.parametrize(
    ("wins", "crossover", "finding"),
    [
        ("0011", 16, "overtakes the CPU at batch=16"),
        ("1011", 16, "overtakes the CPU at batch=16"),
        ("1111", 1, "throughout"),
        ("0110", None, "does not stay ahead"),
        ("0000", None, "does not overtake"),
    ],
)
def test_a_crossover_must_last(run, wins, crossover, finding):
    table = run.table.copy()
    table.loc[1::2, ["asked_for", "ran_on"]] = "directml"
    table.loc[1::2, "beats_cpu"] = [each == "1" for each in wins]
    judged = replace(run, table=table)
    assert judged.crossover == crossover
    assert finding in judged.plot_latency().figure.get_suptitle()


def test_a_failed_point_is_a_row(tmp_path):
    model = parse("g (float[1,seed] x) => (float[?,4] y) <int64[2] s = {-1, 4}> { y = Reshape(x, s) }")
    run = oxinb.sweep(model, {"seed": [4, 6, 8]}, **QUICK)
    assert list(run.table["median_ms"].notna()) == [True, False, True]
    assert "Reshape" in run.table["cause"][1]
    assert "seed=6" in said(run, Kind.CAVEAT)
    assert "seed=6" in run.plot_throughput().figure.get_supxlabel()
    hopeless = oxinb.sweep(model, x=[(1, 5), (1, 6)], **QUICK)
    hopeless.save(tmp_path / "run.oxinb")
    again = oxinb.load_run(tmp_path / "run.oxinb")
    assert again.summary.startswith("No point could be measured")
    assert json.loads(again.to_json())["table"] == json.loads(hopeless.to_json())["table"]
    assert len(again.save_charts(tmp_path)) == 2


def test_an_interruption_keeps_the_finished_points():
    watcher = Watcher(lambda doing, _: watcher.cancel.set() if "batch=3" in doing else None)
    with watched_by(watcher):
        run = oxinb.sweep(relu(), batch=[1, 2, 3, 4], **QUICK)
    assert run.interrupted
    assert list(run.table["size"]) == [1, 2]
    assert kinds(run)[0] is Kind.INTERRUPTED and "2 of 4" in said(run, Kind.INTERRUPTED)
    assert len(run.plot_latency().get_xticks()) == 2


def test_a_fallback_is_not_drawn_as_directml(no_directml):
    run = oxinb.sweep(relu(), batch=[1, 2], seconds=0)
    assert run.summary.startswith("DirectML was not tested")
    assert run.plot_latency().get_legend_handles_labels()[1] == ["cpu"]
    assert set(run.reshaping["provider"]) == {"cpu"}


@pytest.mark.directml
def test_on_directml():
    run = oxinb.sweep(relu(), x=[(1, 4), (8, 4)], seconds=0)
    assert list(run.table["ran_on"]) == ["cpu", "directml"] * 2
    assert list(run.reshaping["cause"]) == ["", ""]
    assert (Kind.CAVEAT in kinds(run)) == run.provenance.software_adapter
