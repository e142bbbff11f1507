import numpy as np
import pytest

import oxinb
from benchmarks.large import heavy_model
from oxinb.model.model import graph_of
from oxinb.placement.sizes import measured_sizes
from oxinb.runtime.host import local_host, stop_workers
from tests.helpers import parse

# It fills as many floats as it is asked to, and gives back their sum.
HUNGRY = parse("""g (int64[1] n) => (float y) {
    ones = ConstantOfShape<value = float[1] {1}>(n)
    roots = Sqrt(ones)
    y = ReduceSum<keepdims = 0>(roots)
}""")
TOO_MANY = {"n": [400_000_000]}


def test_the_ceiling_on_the_cpu(monkeypatch):
    session = oxinb.Session(HUNGRY, "cpu")
    monkeypatch.setenv("OXINB_MEMORY_GB", "0.5")
    with pytest.raises(oxinb.OxinbError, match=r"memory ceiling of 500.* OXINB_MEMORY_GB"):
        session.run(TOO_MANY)
    assert session.run({"n": [5]})["y"] == 5


def test_the_ceiling_names_the_session_that_passed_it(monkeypatch):
    providers = [oxinb.Provider("cpu", label="greedy"), oxinb.Provider("cpu", label="idle")]
    monkeypatch.setenv("OXINB_MEMORY_GB", "0.5")
    with pytest.raises(oxinb.OxinbError, match=r"memory ceiling.*'greedy'") as raised:
        oxinb.compare(HUNGRY, providers, TOO_MANY, seconds=0)
    assert "idle" not in str(raised.value)


@pytest.mark.slow
def test_measuring_sizes_for_a_placement_gives_up_far_below_the_ceiling():
    graph = graph_of(oxinb.load(HUNGRY))
    assert measured_sizes(graph, graph, {"n": np.array([600_000_000])}) == {}
    assert measured_sizes(graph, graph, {"n": np.array([5])})["roots"] == (5,)


@pytest.mark.slow
@pytest.mark.directml
def test_the_ceiling_where_directml_is(monkeypatch):
    monkeypatch.setenv("OXINB_MEMORY_GB", "1.2")
    with pytest.raises(oxinb.OxinbError, match=r"memory ceiling of 1\.2 GB"):
        oxinb.compare(HUNGRY, inputs=TOO_MANY, seconds=0)
    assert oxinb.compare("sample:cnn", seconds=0).passed


@pytest.mark.parametrize("setting", ["lots", "0", "-1", "nan", "4 GB"])
def test_a_bad_ceiling_is_named(setting, monkeypatch):
    stop_workers()
    monkeypatch.setenv("OXINB_MEMORY_GB", setting)
    with pytest.raises(oxinb.OxinbError, match="OXINB_MEMORY_GB is a number of gigabytes"):
        oxinb.Session("sample:cnn", "cpu")


@pytest.mark.slow
def test_the_ceiling_leaves_no_lasting_verdict(monkeypatch, tmp_path, no_directml):
    def verdict():
        return oxinb.survey("Add", types="float32", sizes=2**24, seconds=0, resume=tmp_path / "rows").table["verdict"][
            0
        ]

    monkeypatch.setenv("OXINB_MEMORY_GB", "0.25")
    assert verdict() == "skipped"
    with pytest.raises(oxinb.OxinbError, match="memory ceiling"):
        oxinb.isolate(HUNGRY, "cpu", TOO_MANY)
    monkeypatch.delenv("OXINB_MEMORY_GB")
    assert verdict() == "not run"


@pytest.mark.slow
def test_sessions_that_do_not_fit_together_take_turns(tmp_path, monkeypatch):
    model = heavy_model(tmp_path, layers=24, width=2048)  # 400 MB
    local_host().stop()
    monkeypatch.setenv("OXINB_MEMORY_GB", "0.8")
    with pytest.warns(oxinb.OxinbWarning, match="one after the other"):
        run = oxinb.compare(model, ["cpu", "cpu"], seconds=0.2)
    assert run.passed and run.errors["inputs"][0] == 3 and run.errors["noise_floor"][0] >= 0
    assert run.latency[["median_ms", "speedup"]].notna().all(axis=None) and "each was timed alone" in run.summary
