"""Whose fault a disagreement is."""

import contextlib
import itertools
import threading

import numpy as np
import onnx
import psutil
import pytest

import oxinb
from oxinb.backends.registry import engines_for
from oxinb.cli import main
from oxinb.execution.judging.evaluator import evaluate
from oxinb.execution.judging.judge import Judge
from oxinb.execution.judging.noise import Noise
from oxinb.execution.judging.opinion import Arbiter, Evidence, Side
from oxinb.model.model import graph_of
from oxinb.results.findings import Kind
from oxinb.runtime.engine import Engine
from oxinb.runtime.host import local_host
from oxinb.runtime.session import WorkerSession, run_once
from tests.findings import kinds, said
from tests.helpers import FAULTS, FAULTS_FOLDER, case, fault, parse

EVIDENCE = {
    "resize_nearest_tie": Evidence.TIE,
    "fp16_variance": Evidence.OVERFLOW,
    "transpose_matvec": Evidence.OPTIMISATION,
    "nbits_block512": Evidence.CALCULATION,
}
REMEDIES = {"transpose_matvec": "ORT_DISABLE_ALL", "nbits_block512": "off the CPU"}


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize("name", FAULTS)
def test_the_side_at_fault_is_named(name, opinions):
    (model, inputs), expected = fault(name), FAULTS[name]
    run = oxinb.compare(model, inputs=inputs, seconds=0)
    assert set(run.errors["at_fault"]) - {None} == {expected["at_fault"]} - {None}
    if "wrong" in expected.values():
        shown = next(found for found in opinions if found.text in run.summary.partition("\n")[0])
        assert run.passed is False and shown.at_fault == expected["at_fault"]
        assert shown.evidence is EVIDENCE.get(name, shown.evidence) and REMEDIES.get(name, "") in shown.text
    else:
        assert run.passed is None and oxinb.compare("sample:cnn", seconds=0).passed


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize("name", ["transpose_matvec", "nbits_block512"])
def test_every_analysis_knows_when_the_cpu_is_wrong(name, capsys, opinions):
    model, inputs = fault(name)
    assert oxinb.layer_errors(model, inputs=inputs).at_fault == "cpu"
    isolation = oxinb.isolate(model, inputs=inputs)
    assert isolation.at_fault == "cpu" and isolation.text.startswith("# CPUExecutionProvider")
    advice = oxinb.advise(model, inputs=inputs)
    assert advice.best.provider.name == "directml" and "stay on the CPU" not in advice.candidates
    assert main(["compare", str(model), "--inputs", str(inputs), "--seconds", "0", "--check"]) == 1
    assert opinions[-1].at_fault == "cpu" and opinions[-1].text in capsys.readouterr().out.partition("\n")[0]


def script_reruns(monkeypatch, values):
    """What unwritten memory holds cannot be chosen, so the arbiter's further runs give these values in turn."""
    values = iter(values)
    monkeypatch.setattr("oxinb.execution.judging.opinion.run_once", lambda *_: {"y": next(values)})


@pytest.mark.parametrize(
    ("reruns", "evidence"),
    [
        (["right", "wrong", "right"], Evidence.OPTIMISATION),  # unoptimised, as it is, unoptimised again
        (["right", "right", "right"], Evidence.UNREPEATABLE),
        (["right", "garbage", "right"], Evidence.UNREPEATABLE),
        (["right", "wrong", "garbage"], Evidence.UNREPEATABLE),
    ],
)
def test_one_lucky_run_is_no_remedy(reruns, evidence, monkeypatch):
    model, x = oxinb.load(parse("g (float[4] x) => (y) { y = Neg(x) }")), np.arange(1, 5, dtype=np.float32)
    values = {"right": -x, "wrong": 0 * x, "garbage": 1e20 * x}
    script_reruns(monkeypatch, map(values.get, reruns))
    wrong = Side(Engine.cpu(local_host()), {"y": values["wrong"]})
    right = Side(Engine.cpu(local_host(), "none").with_options(fusion=False), {"y": values["right"]})
    opinion = Arbiter(Judge.of(model), Noise(graph_of(model), {"x": x}), wrong, right).on("y")
    assert (opinion.at_fault, opinion.evidence) == ("cpu", evidence)
    assert ("ORT_DISABLE_ALL" in opinion.text) == (evidence is Evidence.OPTIMISATION)


@pytest.mark.directml
def test_the_noise_of_unwritten_memory_neither_clears_nor_cures_the_cpu(monkeypatch):
    path, inputs = fault("nbits_block512")
    model, right = oxinb.load(path), np.load(FAULTS_FOLDER / "nbits_block512.right.npz")["y"].astype(np.float32)
    zeros, nan, (cpu, directml) = 0 * right, np.nan * right, engines_for(["cpu", "directml"])
    monkeypatch.setattr(Noise, "of", lambda *_: [(zeros, zeros + 1e30)])
    script_reruns(monkeypatch, [right, zeros, nan, zeros])  # DirectML's first, and then the CPU's
    judge, noise = Judge.of(model), Noise(graph_of(model), dict(np.load(inputs)))
    arbiter = Arbiter(judge, noise, Side(cpu, {"y": nan}), Side(directml, {"y": right}))
    assert (arbiter.on("y").at_fault, arbiter.on("y").evidence) == ("cpu", Evidence.CALCULATION)
    excused = judge.output("y", zeros, right, noise)
    assert excused.passed and not arbiter.confirm("y", excused).passed


def test_an_output_that_differs_from_itself_has_no_noise(monkeypatch):
    graph, calls = graph_of(oxinb.load(parse("g (float[2] x) => (y, z) { y = Sin(x) z = Cos(x) }"))), itertools.count()

    def run(feeds, strength):
        return [np.full(2, 10.0 ** next(calls)), np.full(2, 1 + strength * 1e-7)]

    monkeypatch.setattr("oxinb.execution.judging.noise.jittered_session", lambda _: contextlib.nullcontext(run))
    noise = Noise(graph, {})
    assert not noise.of("y") and noise.of("z")


@pytest.mark.directml
def test_a_fault_of_fusion_is_directmls():
    assert list(oxinb.compare(case("split_gate"), seconds=0).errors["at_fault"]) == ["directml"]


@pytest.mark.directml
def test_a_fault_is_found_inside_a_branch_and_a_function():
    model = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 17, "own" : 1, "com.microsoft" : 1]>
        g (float[1, 6, 16] x, bool c) => (float[1, 6, 16] y) {
            y = If(c) <
                then_branch = a () => (float[] p) { p = own.Attend(x) },
                else_branch = b () => (float[] q) { q = Neg(x) }
            >
        }
        <domain: "own", opset_import: ["com.microsoft" : 1]> Attend (a) => (b) {
            b = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>(a, a, a)
        }""")
    assert list(oxinb.compare(model, inputs={"c": np.array(True)}, seconds=0).errors["at_fault"]) == ["directml"]


@pytest.mark.slow
@pytest.mark.directml
def test_a_refusal_is_followed_by_a_new_worker():
    session = oxinb.Session("sample:cnn")
    host, before = session._runners.engine.host, session.run()
    for refuse in (oxinb.place, oxinb.Session):
        generation = host.generation
        with pytest.warns(oxinb.OxinbWarning) if refuse is oxinb.Session else contextlib.nullcontext():
            refuse(case("matmul_rank5"))
        assert all(np.array_equal(value, before[name]) for name, value in session.run().items())
        assert host.generation > generation


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize("order", [["cpu", "directml"], ["directml", "cpu"]])
@pytest.mark.parametrize("call", [1, 3])
def test_a_crash_on_the_cpu_leaves_directmls_results(order, call, monkeypatch):
    real, calls = WorkerSession.run, itertools.count(1)

    def crashing(session, feeds):
        if (session.engine.provider.label, session.engine.provider.optimization) == ("cpu", "all") and next(
            calls
        ) == call:
            session.engine.host.call("describe")  # starts a worker if there is none
            pid = session.engine.host.pid
            assert pid  # psutil takes None for this very process
            worker = psutil.Process(pid)
            family = [worker, *worker.children(recursive=True)]
            for each in family:
                each.suspend()
            threading.Timer(0.2, lambda: [each.kill() for each in reversed(family)]).start()
            session.engine.host.call("describe")
        return real(session, feeds)

    monkeypatch.setattr(WorkerSession, "run", crashing)
    run = oxinb.compare(case("conv_small"), order, seconds=0)
    assert run.passed is None and kinds(run)[0] is Kind.NOT_TESTED and "CPU crashed" in said(run, Kind.NOT_TESTED)
    assert run.latency.set_index("provider")["median_ms"]["directml"] > 0


def blamed(nodes, given, constants, inputs=None):
    model = parse(f"g ({given}) => (float[] y) <{constants}> {{ {nodes} }}", 13)
    run = oxinb.compare(model, inputs=inputs, seconds=0)
    return run.passed, set(run.errors["at_fault"]) - {None}


@pytest.mark.directml
@pytest.mark.parametrize(
    "rest",
    [
        "y = Concat<axis = 3>(cropped, large)",  # against its own zeros, DirectML's error looks small
        "a = Mul(cropped, large) b = Mul(a, huge) y = Sin(b)",  # noise as large as the values
        "a = Mul(large, huge) b = Sin(a) c = Mul(b, cropped) d = Greater(c, zero) e = NonZero(d) y = Cast<to = 1>(e)",
    ],
)
def test_a_crop_that_directml_zeroes_stays_its_fault(rest):
    nodes = f"cropped = Pad(x, crop) large = Mul(boxes, k) {rest}"
    constants = "int64[8] crop = {0, 0, -1, -1, 0, 0, 0, 0}, float k = {600}, float huge = {1e7}, float zero = {0}"
    assert blamed(nodes, "float[1, 1, 21, 5] x, float[1, 1, 20, 4] boxes", constants) == (False, {"directml"})


@pytest.mark.directml
def test_a_fault_of_the_cpus_optimiser_is_not_the_noise_of_a_quantised_model():
    nodes = """t = Transpose(a) m = MatMul(t, v) n = QuantizeLinear(x, s, z) d = DequantizeLinear(n, s, z)
        y = Concat<axis = 0>(m, d)"""
    constants = "float s = {0.02}, int8 z = {0}"
    assert blamed(nodes, "float[6, 4] a, float[6] v, float[4000] x", constants) == (False, {"cpu"})


@pytest.mark.parametrize(("clip", "length", "answers"), [("", 2, True), (", clip = 0.1", 2, False), ("", 1, False)])
def test_the_evaluator_gives_no_opinion_on_settings_that_it_ignores(clip, length, answers):
    text = f"""g (float[2, 1, 1] x) => (y) <float[1, 1, 1] w = {{1}}, int32[1] n = {{{length}}}>
        {{ y = RNN <hidden_size = 1{clip}> (x, w, w, "", n) }}"""
    graph = graph_of(oxinb.load(parse(text)))
    assert bool(evaluate(graph.site(graph.nodes[0]), {"x": np.ones((2, 1, 1), np.float32)})) == answers


@pytest.mark.parametrize(
    ("opset", "constants", "node", "right"),
    [
        (10, "", 'Pad <mode = "reflect", pads = [0, 4, 0, 0]> (x)', [0, 1, 2, 1, 0, 1, 2]),
        (18, "<int64[2] p = {0, 3}, int64[1] a = {-1}>", 'Pad <mode = "reflect"> (x, p, "", a)', [0, 1, 2, 1, 0, 1]),
        (13, "<int64[4] p = {0, -1, 0, 1}>", 'Pad <mode = "reflect"> (x, p)', [1, 2, 1]),
    ],
)
def test_the_evaluator_reflects_as_often_as_it_takes(opset, constants, node, right):
    graph = graph_of(oxinb.load(parse(f"g (float[1, 3] x) => (y) {constants} {{ y = {node} }}", opset)))
    assert evaluate(graph.site(graph.nodes[0]), {"x": np.array([[0, 1, 2]], np.float32)})["y"].tolist() == [right]


def test_the_evaluator_runs_a_loop_that_has_no_condition():
    model = parse("""g (float[2] x) => (float[2] y) <int64 n = {3}> {
        y = Loop(n, "", x) <body = b (int64 i, bool c, float[2] a) => (bool d, float[2] z) {
            d = Identity(c)
            z = Add(a, a)
        }>
    }""")
    assert agrees_with_evaluator(model, {"x": np.ones(2, np.float32)}, {"y": np.full(2, 8)})


def agrees_with_evaluator(model, feeds, right):
    graph = graph_of(oxinb.load(model))
    found = evaluate(graph.site(graph.nodes[0]), dict(feeds))
    return found.keys() == right.keys() and all(np.allclose(found[k], right[k], 1e-3, 1e-4) for k in right)


@pytest.mark.parametrize("name", [each for each in FAULTS if each.startswith(("gqa", "mha", "nbits"))])
def test_the_plain_versions_give_the_known_answers(name):
    model, inputs = fault(name)
    assert agrees_with_evaluator(model, np.load(inputs), np.load(FAULTS_FOLDER / f"{name}.right.npz"))


@pytest.mark.directml
@pytest.mark.parametrize(
    ("text", "opset"),
    [
        ("g (float[2] x) => (y) { y = Relu(x) }", 99),
        ("g (float x) => (y) { y = MatMul(x, x) }", 17),
        ("g (int64[1, 1, 2, 2] x) => (y) <float[4] s = {1, 1, 1, 1}> { r = Resize(x, s) y = Neg(r) }", 10),
    ],
)
def test_a_model_that_the_runtime_itself_rejects_costs_no_new_worker(text, opset):
    with oxinb.Session("sample:cnn") as session:
        host, before = session._runners.engine.host, session.run()
        generation = host.generation
        with pytest.raises(oxinb.OxinbError):
            run_once(session._runners.engine, graph_of(oxinb.load(parse(text, opset))), {})
        assert host.generation == generation
        assert all(np.array_equal(value, before[name]) for name, value in session.run().items())
