"""A model that the CPU cannot run gets its reference from a plain form, which is never passed off as the file."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import oxinb
from oxinb.advice.candidate import STAY_ON_CPU
from oxinb.backends.protocol import Effect
from oxinb.execution.judging.noise import Noise
from oxinb.execution.stages import staged_engines
from oxinb.model.model import graph_of
from oxinb.rewrites import group_norm
from oxinb.runtime import session
from oxinb.runtime.engine import Engine
from oxinb.runtime.host import local_host
from oxinb.runtime.session import plain_form_note, run_once
from oxinb.runtime.staged_session import open_session
from tests.helpers import parse

REPORTS = Path(__file__).parents[1] / "reports"
HAZARDS = {"same_names": "same-names", "same_names_float32": "same-names", "irfft_head": "inverse-rfft"}
COSINE = "g (float[N] x) => (float[N] y) {{ d = Cast <to = 11> (x) c = {}(d) y = Cast <to = 1> (c) }}"
INT16 = "g (int16[N] x) => (int16[N] y) { y = Relu(x) }"


def report(name):
    """The model, its inputs and its right outputs."""
    arrays = (dict(np.load(REPORTS / f"{name}.{kind}.npz")) for kind in ("inputs", "right"))
    return oxinb.load(REPORTS / f"{name}.onnx"), *arrays


def twin(name):
    """The same model without its fault."""
    proto = onnx.load(REPORTS / f"{name}.onnx")
    if name == "irfft_head":  # a complex inverse DFT, of which the Squeeze gets the real part
        at, node = next((at, node) for at, node in enumerate(proto.graph.node) if node.op_type == "DFT")
        next(each for each in node.attribute if each.name == "onesided").i = 0
        proto.graph.node.insert(at + 1, onnx.helper.make_node("Split", ["z"], [node.output[0], "unused"], axis=-1))
        node.output[0] = "z"
    else:
        for dim in proto.graph.value_info[1].type.tensor_type.shape.dim[2:]:
            dim.dim_param += "_out"
    return proto


def refusals(model):
    warnings = oxinb.place(model, observe=False).warnings
    return set(warnings["hazard"][warnings["kind"] == Effect.REFUSED])


def assert_right(outputs, right):
    for name, value in right.items():
        np.testing.assert_allclose(outputs[name], value, rtol=1e-2, atol=1e-2)


@pytest.mark.parametrize("name", ["groupnorm_unet", "groupnorm_loud", "same_names_float32", "irfft_head"])
def test_the_reference_is_right_and_a_users_session_never_runs_it(name):
    model, inputs, right = report(name)
    assert_right(run_once(Engine.cpu(local_host()), graph_of(model), inputs), right)
    assert plain_form_note(graph_of(model))
    with pytest.raises(oxinb.OxinbError):
        oxinb.Session(model, "cpu").run(inputs)


@pytest.mark.filterwarnings("ignore::oxinb.OxinbWarning")
def test_no_fallback_runs_it_and_nothing_times_it(no_directml):
    model = parse(INT16)
    for attempt in (oxinb.Session, oxinb.compare, oxinb.profile):
        with pytest.raises(oxinb.OxinbError):
            attempt(model)
    assert oxinb.sweep(model, N=[2, 4], seconds=0).table["ran_on"].isna().all()
    assert oxinb.isolate(model, "cpu").fault == "creation"


def test_a_model_that_the_cpu_runs_is_never_looked_at(monkeypatch):
    monkeypatch.setattr(session, "REWRITERS", [lambda *_: pytest.fail("A plain form was asked for.")])
    run = oxinb.compare(parse(COSINE.format("Sin")), ["cpu", "cpu"], seconds=0)
    assert run.passed and not run.latency["rewritten"].any()


def test_the_noise_is_measured_on_it():
    model, inputs, _ = report("groupnorm_unet")
    assert any(not np.array_equal(*pair) for pair in Noise(graph_of(model), inputs).of("y"))


def test_inputs_are_searched_for_on_it():
    text = "g (float[64] x) => (y) {{ d = Cast <to = 11> (x) l = Log(d) y = {}(l) }}"
    cos, sin = (parse(text.format(op)) for op in ("Cos", "Sin"))
    found, wanted = (oxinb.compare_models(each, sin, ["cpu"], seconds=0).inputs for each in (cos, sin))
    assert found.equals(wanted) and "normal" not in found["values"][0]


@pytest.mark.parametrize(("op", "passed"), [("Sin", False), ("Cos", True)])
def test_a_changed_file_is_judged_against_an_original_that_the_cpu_cannot_run(op, passed):
    changed = parse(f"g (float[N] x) => (float[N] y) {{ y = {op}(x) }}")
    run = oxinb.compare_models(parse(COSINE.format("Cos")), changed, ["cpu"], seconds=0)
    assert run.passed is passed and run.winner is None and run.latency["rewritten"].tolist() == [True, False]


def test_advice_gives_a_float64_cos_a_form_that_runs_and_loses_no_digit(no_directml):
    advice, x = oxinb.advise(parse("g (double[N] x) => (double[N] y) { y = Cos(x) }")), np.array([0.5, 1e6 + 0.01])
    assert advice.best.fixes == ["plain-operators"] and STAY_ON_CPU not in set(advice.table["candidate"])
    np.testing.assert_allclose(oxinb.Session(advice.best, "cpu").run({"x": x})["y"], np.cos(x), atol=1e-9)


def test_a_stage_of_a_pipeline_gets_it_only_in_the_reference():
    stages = {"a": parse(INT16), "b": parse("g (int16[N] y) => (int16[N] z) { z = Abs(y) }")}
    pipeline, x = oxinb.Pipeline(stages), np.int16([-2, 3])
    with open_session(*staged_engines(pipeline, "cpu"), graph_of(pipeline._whole)) as whole:
        assert [*whole.run(dict.fromkeys(graph_of(pipeline._whole).inputs, x))[0].values()][-1].tolist() == [0, 3]
        assert whole.plain
    with pytest.raises(oxinb.OxinbError):
        oxinb.Session(pipeline, "cpu")


@pytest.mark.parametrize("name", HAZARDS)
def test_place_warns_of_the_fault_and_not_of_its_twin(name):
    assert refusals(report(name)[0]) == {HAZARDS[name]} and not refusals(twin(name))


@pytest.mark.directml
@pytest.mark.parametrize("name", HAZARDS)
def test_the_twin_passes_as_it_is(name):
    run = oxinb.compare(twin(name), inputs=report(name)[1], seconds=0, fallback=False)
    assert run.passed and not run.latency["rewritten"].any()


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize(("name", "passed"), [("groupnorm_unet", True), ("groupnorm_loud", False)])
def test_an_operator_that_only_directml_has_gets_a_true_verdict(name, passed):
    model, inputs, _ = report(name)
    run = oxinb.compare(model, inputs=inputs, seconds=0)
    cpu, directml = run.latency.itertuples()
    assert run.passed is passed and run.winner is None and plain_form_note(graph_of(model)) in run.summary
    assert cpu.rewritten and np.isnan([cpu.median_ms, cpu.create_ms, directml.speedup]).all() and directml.median_ms > 0
    assert set(run.samples["provider"]) == {"directml"} and "nan" not in run.summary.split()
    assert run.errors["at_fault"].tolist() == [None if passed else "directml"] and not cpu.fell_back


@pytest.fixture(scope="module")
def isolated(directml):
    model, inputs, _ = report("groupnorm_loud")
    return oxinb.isolate(model, inputs=inputs)


@pytest.mark.slow
@pytest.mark.directml
def test_the_node_is_named_and_isolated(isolated):
    model, inputs, _ = report("groupnorm_loud")
    layers, found = oxinb.layer_errors(model, inputs=inputs), isolated
    assert found.fault == "values" and len(found.nodes) == 1
    assert all(name.startswith("groupnorm_") for name in (layers.first_bad, *found.nodes))
    assert all(plain_form_note(graph_of(model)) in each.summary for each in (layers, found))
    healthy, inputs, _ = report("groupnorm_unet")
    assert not (oxinb.layer_errors(healthy, inputs=inputs).first_bad or oxinb.isolate(healthy, inputs=inputs).fault)


@pytest.mark.directml
@pytest.mark.slow
def test_a_reproducer_holds_the_reference_that_its_script_cannot_compute(isolated, tmp_path):
    isolated.export(tmp_path)
    # The CPU stands in for DirectML: on the right form of the node, and on one that leaves its activation out.
    settings, faulty = json.loads((tmp_path / "reproduce.json").read_text()), onnx.load(tmp_path / "reproducer.onnx")
    settings["session"] |= {"provider": "CPUExecutionProvider", "provider_options": {}}
    (tmp_path / "reproduce.json").write_text(json.dumps(settings))
    for activation, shows in ((1, 0), (0, 1)):
        next(each for each in faulty.graph.node[0].attribute if each.name == "activation").i = activation
        onnx.save(group_norm.RULE.apply(graph_of(oxinb.load(faulty))).proto, tmp_path / "reproducer.onnx")
        assert subprocess.run([sys.executable, tmp_path / "reproduce.py"], capture_output=True).returncode == shows


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize("name", ["groupnorm_unet", *HAZARDS])
def test_advice_gives_the_right_outputs_with_all_real_work_on_directml(name):
    model, inputs, right = report(name)
    advice = oxinb.advise(model, inputs=inputs)
    with oxinb.Session(advice.best, advice.best.provider, fallback=False) as best:
        assert_right(best.run(inputs), right)
        assert best.ran_on == "directml" and advice.after.causes.empty
    assert (STAY_ON_CPU in set(advice.table["candidate"])) == (name == "same_names")
