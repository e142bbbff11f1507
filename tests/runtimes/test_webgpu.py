import os
import subprocess
import sys

import numpy as np
import pytest

import oxinb
from benchmarks.plugin_placement import against_profiler
from oxinb.backends.plugins.known import installed
from oxinb.backends.registry import engines_for
from oxinb.runtime.addons.record import ADDONS
from scripts.public_models import MORE_MODELS
from tests.helpers import case, fault, parse, unavailable
from tests.widgets.test_explorer import press, quick

pytestmark = pytest.mark.usefixtures("webgpu")

MIXED = """g (float[4, 4] x, int64[4] i) => (float y, int64[4] j) {
    r = Relu(x)  d = Det(r)  y = Neg(d)  j = Abs(i) }"""
OVERFLOW = "sample:float16_overflow"


def as_a_user(*arguments, cwd):
    """A Python that has the plug-in's package, and on a machine with no GPU its software driver."""
    variables = dict(installed()["webgpu"].variables)
    variables |= {"VK_DRIVER_FILES": variables["OXINB_SOFTWARE_DRIVER"]} if variables else {}
    variables |= {"PYTHONPATH": str(ADDONS["webgpu"].folder / "packages"), "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER": "1"}
    return subprocess.run(
        [sys.executable, *arguments], cwd=cwd, env=os.environ | variables, capture_output=True, text=True, timeout=120
    )


def test_placement_has_reasons_from_the_kernel_list(tmp_path):
    placement = oxinb.place(parse(MIXED), provider="webgpu")
    found = {row.op: (row.device, row.reason) for row in placement.nodes.itertuples()}
    assert found == {"Relu": ("webgpu", ""), "Det": ("cpu", "no-kernel"), "Neg": ("webgpu", ""), "Abs": ("cpu", "type")}
    assert placement.counts == {"webgpu": 2, "cpu": 2} and placement.source == "observed"
    assert set(placement.transfers["direction"]) == {"cpu->webgpu", "webgpu->cpu"}
    placement.save(tmp_path / "placed.oxinb")
    again = oxinb.load_run(tmp_path / "placed.oxinb")
    drawn = again.save_graph(tmp_path / "graph.svg").read_text("utf-8")
    legends = [
        text.get_text() for plot in (again.plot_operators, again.plot_transfers) for text in plot().get_legend().texts
    ]
    assert "WebGPU" in drawn and "directml" not in f"{drawn} {again.summary} {legends}".lower()


def test_what_the_list_does_not_explain_is_unknown():
    provider = oxinb.Provider("webgpu", options={"forceCpuNodeNames": "first"})
    nodes = oxinb.place(parse(MIXED.replace("r = Relu", "[first] r = Relu")), provider=provider).nodes
    assert tuple(nodes.loc[nodes["op"] == "Relu", ["device", "reason"]].iloc[0]) == ("cpu", "unknown")


def test_it_is_never_predicted():
    with pytest.raises(oxinb.OxinbError, match="only be observed"):
        oxinb.place("sample:cnn", provider="webgpu", observe=False)


@pytest.mark.parametrize("name", ["sample:cnn", "sample:transformer", "magika"])
def test_placement_is_what_the_profiler_sees(name, public):
    ran, elsewhere, placed, seen = against_profiler(name if ":" in name else public(name))
    assert ran > 5 and not elsewhere and placed == seen


def test_a_model_that_the_record_omits_is_not_taken_for_a_fallback():
    with oxinb.Session(parse("g (float[2, 2] x) => (float[2, 2] y) { y = MatMul(x, x) }"), "webgpu") as session:
        assert session.run({"x": np.ones((2, 2), np.float32)})["y"].tolist() == [[2, 2]] * 2
        assert session.ran_on == "webgpu"


def test_a_model_of_which_it_takes_nothing_is_a_fallback():
    run = oxinb.compare(parse("g (float[2, 2] x) => (float y) { y = Det(x) }"), ["cpu", "webgpu"], seconds=0)
    assert list(run.latency["ran_on"]) == ["cpu", "cpu"] and "WebGPU was not tested" in run.summary


@pytest.mark.slow
def test_layers_and_sweeps():
    layers = oxinb.layer_errors("sample:cnn", ["cpu", "webgpu"])
    assert layers.first_bad is None and set(layers.table["ran_on"]) == {"webgpu"}
    sweep = oxinb.sweep("sample:transformer", {"batch": [1, 2]}, providers=["cpu", "webgpu"], seconds=0.05)
    assert "WebGPU" in sweep.summary and "DirectML" not in sweep.summary


@pytest.mark.slow
def test_its_reproducer_shows_the_fault_without_oxinb(tmp_path):
    found = oxinb.isolate(OVERFLOW, "webgpu")
    found.export(tmp_path)
    assert found.fault == "values" and str(ADDONS["webgpu"].home) not in (tmp_path / "reproduce.json").read_text(
        "utf-8"
    )
    done = as_a_user("reproduce.py", cwd=tmp_path)
    assert done.returncode == 1 and "The fault shows." in done.stdout, done.stdout + done.stderr


def test_a_plugin_needs_only_its_library_and_name(monkeypatch, tmp_path):
    library = installed()["webgpu"]
    for name, value in library.variables:
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("OXINB_ADDONS", str(tmp_path))
    run = oxinb.compare("sample:cnn", ["cpu", given := oxinb.Provider("webgpu", library=library.path)], seconds=0)
    assert run.passed and run.placement.counts == {"webgpu": 11, "cpu": 0}
    engines_for([given])[0].host.stop()
    with pytest.raises(oxinb.OxinbError, match="is named 'webgpu', not 'mine'"):
        oxinb.Session("sample:cnn", oxinb.Provider("mine", library=library.path))


@pytest.mark.parametrize(("content", "words"), [(None, "there is no file"), (b"text", "cannot be loaded")])
def test_a_library_that_is_none(content, words, tmp_path):
    if content:
        (tmp_path / "mine.so").write_bytes(content)
    with pytest.raises(oxinb.OxinbError, match=words):
        oxinb.Session("sample:cnn", oxinb.Provider("mine", library=tmp_path / "mine.so"), fallback=False)


@pytest.mark.parametrize("allow", [(), ("runtime",)])
@pytest.mark.slow
def test_advice_takes_it_only_when_allowed(allow, no_directml, tmp_path):
    model = parse("g (float[1, 2, 4, 4] x) => (float[1, 2, 4, 4] y) { a = Relu(x) y = Gelu(a) }", 20)
    advice = oxinb.advise(model, allow=allow)
    row = advice.table.set_index("candidate").loc["webgpu"]
    assert tuple(row[["costs", "runs_on", "plugin", "directml"]]) == ("runtime", "webgpu", "agrees", "not tested")
    assert (row["status"] == "not allowed") == (not allow) and (allow or advice.best.provider.name == "directml")
    (candidate := advice.candidates["webgpu"]).save(tmp_path / "model.onnx")
    call = "\nimport numpy; print(session.get_providers()[0], run({'x': numpy.full((1, 2, 4, 4), 9, 'f')})['y'].max())"
    assert as_a_user("-c", candidate.code + call, cwd=tmp_path).stdout.split() == ["WebGpuExecutionProvider", "9.0"]


@pytest.mark.slow
def test_the_explorers_switch():
    explorer = quick("sample:cnn", "webgpu")
    assert ">WebGPU" in explorer._head.html and explorer.placement.counts == {"webgpu": 11, "cpu": 0}
    assert list(explorer.measure().latency["ran_on"]) == ["cpu", "webgpu"]
    assert press(explorer, "start", "advice") == "" and "webgpu" in set(explorer.results["advice"].table["candidate"])
    assert press(explorer, "apply", "webgpu") == "" and explorer.run.latency["ran_on"].iloc[-1] == "webgpu"


def test_advice_never_moves_to_a_provider_that_takes_no_node(no_directml):
    advice = oxinb.advise(case("matmul_double"), allow=("runtime",))
    assert advice.best.provider.name == "directml" and "webgpu" not in advice.candidates


@pytest.mark.slow
def test_its_failure_costs_only_its_own_row():
    """The plug-in corrupts its memory on this model."""
    try:
        model = MORE_MODELS["silero_v4"].fetch()
    except oxinb.OxinbError as error:
        unavailable(str(error))
    for _ in range(2):
        run = oxinb.compare(model, ["cpu", "webgpu"], seconds=0)
        assert run.latency["ran_on"][0] == "cpu" and "WebGPU was not tested" in run.summary
    assert oxinb.compare("sample:cnn", ["cpu", "webgpu"], seconds=0).passed


def test_each_output_of_a_node_has_its_own_blame(directml):
    model, inputs = fault("gqa_window")
    against_cpu = oxinb.compare(model, ["cpu", "directml", "webgpu"], inputs, seconds=0)
    assert set(against_cpu.errors["at_fault"]) >= {"directml", "webgpu"}
    errors = oxinb.compare(model, ["directml", "webgpu"], inputs, seconds=0).errors.set_index("output")
    assert list(errors["at_fault"][["nk", "nv"]]) == ["webgpu", "webgpu"]


def test_a_pipeline_is_placed_on_it():
    stages = {
        "a": parse("g (float[4] x) => (float[4] m) { m = Neg(x) }"),
        "b": parse("g (float[4] m) => (float[4] y) { y = Abs(m) }"),
    }
    run = oxinb.compare(oxinb.Pipeline(stages), ["cpu", {"a": "cpu", "b": "webgpu"}], seconds=0)
    assert run.passed and run.placement.counts == {"webgpu": 1, "cpu": 0}
