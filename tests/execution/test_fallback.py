import shutil
import warnings
from pathlib import Path

import onnxruntime
import pytest

import oxinb
from oxinb.backends.directml.execution import why_absent
from oxinb.results.findings import Kind
from oxinb.runtime.host import Host
from tests.findings import kinds, said
from tests.helpers import case, parse


def test_without_directml_compare_finishes_and_says_so(no_directml):
    run = oxinb.compare("sample:cnn", seconds=0)
    assert list(run.latency["ran_on"]) == ["cpu", "cpu"]
    assert kinds(run)[0] is Kind.NOT_TESTED
    assert (run.winner, run.passed, list(run.errors["passed"])) == (None, None, [None])
    assert not run.provenance.adapters
    ax = run.plot_latency()
    assert [label.get_text() for label in ax.get_yticklabels()] == ["cpu"]
    assert ax.figure.get_suptitle().startswith("DirectML was not tested")  # nothing else says so there
    assert not run.plot_error().collections


def test_a_session_names_the_cause_once(no_directml):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        session = oxinb.Session("sample:cnn", "directml")
        session.run(), session.run()
    assert [each.category for each in caught] == [oxinb.OxinbWarning]
    assert session.ran_on == "cpu" and session.fallback_cause in str(caught[0].message)


@pytest.mark.parametrize("call", [oxinb.Session, oxinb.compare])
def test_fallback_can_be_forbidden(no_directml, call):
    with pytest.raises(oxinb.OxinbError, match="cannot be used here"):
        call("sample:cnn", fallback=False)


def test_a_command_that_cannot_start_is_the_cause(monkeypatch):
    monkeypatch.setenv("OXINB_DIRECTML_PYTHON", "no-such-python --flag")
    assert "Could not start 'no-such-python --flag'" in oxinb.compare("sample:cnn", seconds=0).summary
    assert "no-such-python" in oxinb.devices()["why_not"].iloc[-1]


def test_an_unknown_provider_lists_the_known():
    with pytest.raises(oxinb.OxinbError, match=r"'gpu'; these are available: 'cpu'(,| and) 'directml'"):
        oxinb.Session("sample:cnn", "gpu")


def test_a_runtime_installed_over_directmls_is_detected(tmp_path, monkeypatch):
    for name in ("onnxruntime", "onnxruntime_directml"):
        (tmp_path / f"{name}-1.24.4.dist-info").mkdir()
        (tmp_path / f"{name}-1.24.4.dist-info" / "METADATA").write_text(f"Name: {name}\nVersion: 1.24.4\n")
    shutil.copytree(Path(onnxruntime.__file__).parent, tmp_path / "onnxruntime")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    host = Host(oxinb.runtime.host.local_host().command)
    try:
        assert "pip uninstall -y onnxruntime onnxruntime-directml" in why_absent(host)
    finally:
        host.stop()


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize("name", ["matmul_rank5", "convtranspose_1d_dynamic"])
def test_a_model_that_directml_refuses_runs_on_the_cpu(name):
    run = oxinb.compare(case(name), seconds=0)
    assert list(run.latency["ran_on"]) == ["cpu", "cpu"]
    assert kinds(run)[0] is Kind.NOT_TESTED and "80070057" in said(run, Kind.NOT_TESTED)
    with pytest.warns(oxinb.OxinbWarning, match="80070057"):
        session = oxinb.Session(case(name))
        assert session.run()
    assert session.ran_on == "cpu"


@pytest.mark.directml
def test_a_run_in_which_directml_takes_no_node_is_the_cpus():
    run = oxinb.compare(parse("g (float[3, 3] x) => (float y) { y = Det(x) }"), seconds=0)
    assert list(run.latency["ran_on"]) == ["cpu", "cpu"] and "none of the model's nodes" in said(run, Kind.NOT_TESTED)


@pytest.mark.slow
@pytest.mark.directml
def test_bad_inputs_do_not_send_a_session_to_the_cpu_for_good():
    session = oxinb.Session(parse("g (float[N] a, float[M] b) => (float[?] y) { y = Add(a, b) }"))
    with pytest.raises(oxinb.OxinbError):
        session.run({"a": [1.0, 2.0], "b": [1.0, 2.0, 3.0]})
    assert session.run({"a": [1.0], "b": [2.0]})["y"] == 3 and session.ran_on == "directml"


@pytest.mark.slow
@pytest.mark.directml
def test_adapters_are_named_and_a_missing_one_lists_them():
    adapter = oxinb.devices().query("default").iloc[0]
    run = oxinb.compare("sample:cnn", ["cpu", adapter["provider"], "directml:99"], seconds=0)
    assert list(run.latency["ran_on"]) == ["cpu", "directml", "cpu"]
    assert adapter["adapter"] in run.latency["cause"][2]
    assert run.provenance.adapters[0].driver == adapter["driver"] != ""
    assert adapter["adapter"][:8] in run.plot_latency().get_yticklabels()[1].get_text()
