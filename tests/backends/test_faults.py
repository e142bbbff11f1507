"""Each known fault, on its own smallest model; and the models of tests/faults."""

import numpy as np
import pytest

import oxinb
from oxinb.analyses.isolate.faults import Case, Examiner, Symptom
from oxinb.backends.directml.faults import FAULTS as KNOWN
from oxinb.backends.protocol import Effect
from oxinb.backends.registry import engines_for
from oxinb.execution.judging.judge import Judge
from oxinb.model.model import graph_of
from oxinb.rewrites import causal_bias
from tests.fixing import assert_same_outputs, case_of, outputs_of
from tests.helpers import FAULTS, FAULTS_FOLDER, fault, parse
from tests.stateful import GQA, empty_output_of_if, greedy, tokens_of

each_entry = pytest.mark.parametrize("entry", KNOWN, ids=lambda entry: entry.name)
TROUBLED = [name for name, each in FAULTS.items() if each["directml"] != "right"]


def symptom(model, feeds):
    found = Examiner(*engines_for(["directml"]), Judge.of(model)).examine(Case(graph_of(model), feeds))
    return found and found.kind


@each_entry
def test_it_is_foreseen_and_its_cure_changes_no_value(entry):
    case = case_of(entry.model)
    assert entry.name in set(case.placement.warnings["hazard"])
    if entry.cure:
        cured = case.model._derive(entry.cure.apply(case.graph).proto, "cured")
        assert_same_outputs(outputs_of(case.model, case.fed.feeds), outputs_of(cured, case.fed.feeds), 1e-4)


@pytest.mark.slow
@pytest.mark.directml
@each_entry
def test_directml_has_it_and_its_cure_works(entry):
    case = case_of(entry.model)
    if entry.cure:
        assert not symptom(case.model._derive(entry.cure.apply(case.graph).proto, "cured"), case.fed.feeds)
    if not entry.by_chance:
        found = symptom(case.model, case.fed.feeds)
        assert found and (found is Symptom.VALUES) == (entry.effect is Effect.DIFFERS)


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize("entry", [each for each in KNOWN if each.effect is Effect.DIFFERS], ids=lambda each: each.name)
def test_a_warning_blames_the_cpu_where_a_comparison_does(entry):
    blamed = set(oxinb.compare(entry.model, seconds=0).errors["at_fault"])
    assert ("cpu" in blamed) == ("the CPU is wrong" in entry.detail)


@pytest.mark.parametrize("name", [each for each in TROUBLED if FAULTS[each]["directml"] != "falls back"])
def test_a_reported_fault_is_warned_of_without_directml(name):
    assert set(oxinb.place(fault(name)[0], observe=False).warnings["kind"]) & {Effect.REFUSED, Effect.DIFFERS}


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize("name", TROUBLED)
def test_the_best_advice_is_right_on_directml_in_one_file(name):
    model, inputs = fault(name)
    advice = oxinb.advise(model, inputs=inputs)
    actual = outputs_of(advice.best, inputs, "directml")
    for output, right in np.load(FAULTS_FOLDER / f"{name}.right.npz").items():
        np.testing.assert_allclose(actual[output], right, 1e-2, 1e-2)
    assert advice.best.fixes and not len(advice.after.causes)


@pytest.mark.directml
def test_after_advice_a_language_model_gives_the_cpus_tokens():
    run = oxinb.compare(oxinb.advise(GQA).best, inputs={"input_ids": [[3, 14, 15]]}, seconds=0, steps=16)
    assert run.passed and tokens_of(run, "directml") == greedy(GQA, [3, 14, 15], 16)
    assert set(run.placement.nodes.query("op == 'MatMul'")["device"]) == {"directml"}


@pytest.mark.directml
def test_after_advice_a_merged_decoder_passes_its_steps():
    assert oxinb.compare(oxinb.advise(empty_output_of_if()).best, seconds=0).passed


@pytest.mark.parametrize(
    ("x", "y", "node"),
    [
        ("float[N, 1]", "float[1, 1]", "Sub(w, x)"),
        ("int64[N]", "float[1, 1, 1, 1]", "Gather(k, x)"),
        ("float[N, 4]", "float[1, 1, 4]", "Unsqueeze(x, one)"),
        ("float[1, 1, H, W]", "float[1, 1, 8, 8]", "Conv <strides = [2, 2]> (x, k)"),
    ],
)
def test_a_stale_shape_is_found_after_any_operator(x, y, node):
    text = f"g ({x} x) => ({y} y) <float w = {{1}}, float[1, 1, 1, 1] k = {{1}}, int64[1] one = {{1}}> {{ y = {node} }}"
    assert "stale-shape" in set(oxinb.place(parse(text), observe=False).warnings["hazard"])


@pytest.mark.parametrize(("queries", "keys"), [(3, 3), (3, 5), (1, 4), (5, 3)])
def test_the_causal_bias_is_the_cpus_mask_at_any_lengths(queries, keys):
    text = """g (float[1, S, 16] q, float[1, L, 16] k) => (float[1, S, 16] y) {
        y = com.microsoft.MultiHeadAttention <num_heads = 2, unidirectional = 1> (q, k, k) }"""
    case, random = case_of(parse(text, 17, ', "com.microsoft" : 1')), np.random.default_rng(0)
    feeds = {name: random.standard_normal((1, length, 16), "f") for name, length in (("q", queries), ("k", keys))}
    cured = case.model._derive(causal_bias.RULE.apply(case.graph).proto, "cured")
    assert_same_outputs(outputs_of(case.model, feeds), outputs_of(cured, feeds), 1e-4)


def test_a_known_fix_reaches_into_a_local_function(no_directml):
    text = """g (float[2, 3] a, float[3] b) => (float[2] y) { y = own.product(a, b) }
        <domain: "own", opset_import: ["" : 17]> product (p, q) => (r) { r = MatMul(p, q) }"""
    assert oxinb.advise(parse(text, 17, ', "own" : 1')).best.fixes == ["matmul-vector"]


def test_a_size_that_inference_only_lost_is_not_stale():
    text = """g (float[N, 4] x) => (float[N, 4] y) <float[4] m, int64[2] s, float[N, 4] r> {
        m = ReduceMean <axes = [0], keepdims = 0> (x) s = Shape(x) r = Reshape(x, s) y = Add(r, m) }"""
    assert "stale-shape" not in set(oxinb.place(parse(text, 17), observe=False).warnings["hazard"])


@pytest.mark.directml
def test_a_crash_while_placing_leaves_a_prediction_that_says_so():
    placement = oxinb.place(parse('g (float[3] a, float[3] b) => (y) { y = Einsum <equation = "i,i->"> (a, b) }'))
    assert placement.source == "predicted" and "Asking DirectML failed" in placement.summary


@pytest.mark.parametrize(
    ("x", "body", "opset", "warned"),
    [
        ("4, 4", "g = com.microsoft.FastGelu(x) t = Transpose(g) y = Relu(t)", 17, []),
        ("4, 4", "g = com.microsoft.FastGelu(x) t = Transpose(g) y = MatMul(t, x)", 17, ["fast-gelu"]),
        ("1, 1, 1, 7", 'y = Resize <mode = "linear"> (x, s)', 10, []),
        ("1, 1, H, 7", 'y = Resize <mode = "linear"> (x, s)', 10, ["old-resize"]),
    ],
)
def test_a_warning_is_no_wider_than_its_fault(x, body, opset, warned):
    model = parse(f"g (float[{x}] x) => (y) <float[4] s = {{1, 1, 3, 1}}> {{ {body} }}", opset)
    found = oxinb.place(model, observe=False).warnings
    assert found.loc[found["kind"] != Effect.UNFUSED, "hazard"].tolist() == warned
