import shlex
import shutil
import sys

import numpy as np
import pytest

import oxinb
from oxinb.backends.directml.faults import FAULTS
from oxinb.backends.directml.faults.runs import cured_in, fault_runs
from oxinb.backends.registry import engines_for
from oxinb.cli import main
from oxinb.runtime.addons.record import ADDONS
from oxinb.runtime.host import directml_host, windowsml_host
from oxinb.runtime.wine.state import setup_dir
from scripts.try_faults import outcome
from tests.helpers import fault, parse, unavailable

WINDOWSML = oxinb.Provider("directml", runtime="windowsml")
BY_NAME = {each.name: each for each in FAULTS}
TWO_STAGES = {
    "a": parse("g (float[4] x) => (float[4] m) { m = Neg(x) }"),
    "b": parse("g (float[4] m) => (float[4] y) { y = Abs(m) }"),
}


@pytest.mark.parametrize("sample", ["cnn", "cnn_opset22", "transformer"])
def test_all_four_agree_and_each_row_says_what_it_is(sample, windowsml, webgpu, tmp_path):
    run = oxinb.compare(f"sample:{sample}", ["cpu", "directml", WINDOWSML, "webgpu"], seconds=0.05, fallback=False)
    rows = run.latency.set_index("provider")
    assert run.passed and list(run.errors["provider"].unique()) == ["directml", "directml (windowsml)", "webgpu"]
    assert list(rows["ran_on"]) == ["cpu", "directml", "directml", "webgpu"]
    assert [each.startswith("Windows ML's ONNX Runtime 1.3") for each in rows["runtime"]] == [False, False, True, False]
    assert ["DirectML.dll 1." in each for each in rows["runtime"]] == [False, True, True, False]
    assert rows["adapter"]["cpu"] == "" and set(rows["adapter"][1:]) == {each.name for each in run.provenance.adapters}
    assert all(each.software == ("software" in each.name) for each in run.provenance.adapters)
    usual, newer, plugin = run.provenance.runtimes
    assert (usual.providers, newer.wheel, plugin.wine) == (("cpu", "directml"), "onnxruntime-windowsml", None)
    assert ("went through Wine" in run.summary) == bool(usual.wine)
    run.save(tmp_path / "run.oxinb")
    assert oxinb.load_run(tmp_path / "run.oxinb").provenance.runtimes == run.provenance.runtimes


def test_the_reference_is_the_first_in_its_own_runtime(windowsml):
    model, inputs = fault("dequantize_per_axis")
    run = oxinb.compare(model, [WINDOWSML, "cpu@windowsml", "directml"], inputs, seconds=0)
    assert run.provenance.runtime.startswith("1.3")
    assert dict(zip(run.errors["provider"], run.errors["passed"], strict=True)) == {
        "cpu (windowsml)": True,
        "directml": False,
    }


def test_warnings_follow_the_runtime_that_is_meant():
    def warned(name, provider):
        return name in set(oxinb.place(BY_NAME[name].model, observe=False, provider=provider).warnings["hazard"])

    assert warned("scales-per-axis", "directml") and not warned("scales-per-axis", WINDOWSML)
    assert warned("matmul-vector", WINDOWSML)


def test_every_fault_is_recorded_on_both_runtimes():
    assert {each.runtime for each in fault_runs()} == {"default", "windowsml"}
    assert all(each.outcomes.keys() == BY_NAME.keys() for each in fault_runs() if each.software)


def test_what_is_recorded_as_cured_still_is(windowsml):
    (engine,) = engines_for([WINDOWSML])
    assert {outcome(BY_NAME[name], engine) for name in cured_in("windowsml")} == {"right"}


@pytest.mark.parametrize("allow", [(), ("runtime",)])
@pytest.mark.slow
def test_advice_says_that_it_cures_a_fault(allow, windowsml):
    model, inputs = fault("dequantize_per_axis")
    advice = oxinb.advise(model, inputs=inputs, allow=allow)
    row = advice.table.set_index("candidate").loc["windowsml"]
    assert (row["costs"], row["directml"], row["status"]) == (
        "runtime",
        "agrees",
        "verified" if allow else "not allowed",
    )
    assert "A change of runtime cures it: the file as it is works on DirectML in Windows ML" in advice.summary
    assert advice.best.provider.runtime == "default" and advice.candidates["windowsml"].provider == WINDOWSML
    assert "onnxruntime-windowsml" in advice.candidates["windowsml"].code


def test_without_it_advice_names_the_command(no_directml):
    assert "'oxinb setup windowsml'" in oxinb.advise(BY_NAME["scales-per-axis"].model).summary


def test_a_pipelines_cpu_stage_joins_it_and_another_runtime_cannot(windowsml):
    pipeline = oxinb.Pipeline(TWO_STAGES)
    with oxinb.Session(pipeline, {"a": "cpu", "b": WINDOWSML}, fallback=False) as session:
        assert session.run({"x": np.full(4, 2, np.float32)})["y"].tolist() == [2] * 4
    with pytest.raises(oxinb.OxinbError, match="one runtime"):
        oxinb.Session(pipeline, {"a": "directml", "b": WINDOWSML})


@pytest.mark.parametrize("observe", [True, False])
@pytest.mark.parametrize(
    ("first", "second", "taker"),
    [("directml", WINDOWSML, "DirectML"), (WINDOWSML, "directml", "DirectML in Windows ML")],
)
def test_a_pipelines_placement_is_of_one_runtime(first, second, taker, observe, windowsml, tmp_path):
    pipeline = oxinb.Pipeline(TWO_STAGES)
    oxinb.place(pipeline, provider={"a": first, "b": second}, observe=observe).save(tmp_path / "placement.oxinb")
    placement = oxinb.load_run(tmp_path / "placement.oxinb")
    assert list(placement.stages) == ["a"] and f"{taker} takes 1 of 1 node" in placement.summary
    assert f"Stage 'b' is not counted: it is not placed on {taker}." in placement.notes


def test_a_pipelines_comparison_prefers_directmls_placement(windowsml, webgpu):
    providers = ["cpu", {"a": "cpu", "b": WINDOWSML}, {"a": "webgpu", "b": "cpu"}]
    run = oxinb.compare(oxinb.Pipeline(TWO_STAGES), providers, seconds=0)
    assert list(run.placement.stages) == ["b"] and "DirectML in Windows ML takes 1 of 1 node" in run.summary


def test_an_adapter_that_ran_nothing_is_not_named(windowsml):
    model = parse("g (float[4] x) => (float[4] y) { y = Relu(x) }", 26)
    run = oxinb.compare(model, ["cpu@windowsml", "directml"], seconds=0)
    assert run.latency["calls"][1] == 0 and list(run.latency["adapter"]) == ["", ""] and not run.provenance.adapters


def test_advice_does_not_ask_for_what_is_set_up(windowsml):
    summary = oxinb.advise(BY_NAME["scales-per-axis"].model, provider="directml:7").summary
    assert "was not tried on this model" in summary and "oxinb setup windowsml" not in summary


def _python_with(packages, monkeypatch):
    command = ["env", f"OXINB_PACKAGES={packages}", *directml_host().command]
    monkeypatch.setenv("OXINB_DIRECTML_PYTHON", shlex.join(command))
    monkeypatch.setenv("OXINB_ADDONS", str(packages / "none"))


@pytest.fixture
def packages(windowsml):
    if sys.platform != "linux" or not ADDONS["windowsml"].folder:
        unavailable("Needs the Wine set-up.")
    yield ADDONS["windowsml"].folder / "packages"
    directml_host().stop()


@pytest.mark.slow
def test_an_applications_own_python_is_used_as_it_is(packages, monkeypatch):
    _python_with(packages, monkeypatch)
    placement = oxinb.place(BY_NAME["scales-per-axis"].model, observe=True)
    assert "Windows ML's ONNX Runtime" in str(placement.provenance) and placement.warnings.empty
    assert windowsml_host() is directml_host()


@pytest.mark.slow
def test_doctor_notices_wheels_that_overwrote_each_other(packages, tmp_path, monkeypatch, capsys):
    shutil.copytree(
        setup_dir() / "python/Lib/site-packages",
        tmp_path,
        dirs_exist_ok=True,
        ignore=lambda _, names: [each for each in names if each.startswith("numpy")],
    )
    shutil.copytree(packages, tmp_path, dirs_exist_ok=True)
    _python_with(tmp_path, monkeypatch)
    assert main(["doctor", "--check"]) == 1
    assert "pip uninstall -y onnxruntime-directml onnxruntime-windowsml" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("name", "options", "words"),
    [
        ("directml", {"runtime": "winml"}, "runtime is one of"),
        ("directml@", {}, "runtime is one of"),
        ("webgpu", {"runtime": "windowsml"}, "goes with DirectML"),
        ("cpu", {"library": "x.so"}, "plug-in"),
    ],
)
def test_bad_providers(name, options, words):
    with pytest.raises(oxinb.OxinbError, match=words):
        oxinb.Provider(name, **options)


@pytest.mark.parametrize("providers", [["directml", WINDOWSML], [WINDOWSML, "directml"]])
def test_the_blame_names_the_runtime(providers, windowsml):
    model, inputs = fault("dequantize_per_axis")
    assert "DirectML in the default runtime computes" in oxinb.compare(model, providers, inputs, seconds=0).summary


def test_an_opset_that_only_it_reads(windowsml, monkeypatch, tmp_path):
    model = parse("g (float[4] x) => (float[4] y) { y = Relu(x) }", 26)
    for observe in (True, False):
        placement = oxinb.place(model, provider=WINDOWSML, observe=observe)
        assert placement.counts["directml"] == 1 and "is older" not in placement.summary
    monkeypatch.setenv("OXINB_ADDONS", str(tmp_path))
    monkeypatch.delenv("OXINB_WINDOWSML_PYTHON")
    with pytest.raises(oxinb.OxinbError, match="oxinb setup windowsml"):
        oxinb.place(model, provider=WINDOWSML)
