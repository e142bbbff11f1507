"""Each known fault, on its own smallest model; and the models of tests/faults."""

import numpy as np
import pytest

import oxinb
from oxinb.analyses.isolate.faults import Examiner, FedModel, Symptom
from oxinb.backends.directml.faults import FAULTS as KNOWN
from oxinb.backends.protocol import Effect
from oxinb.backends.registry import engines_for
from oxinb.execution.judging.judge import Judge
from oxinb.model.model import graph_of
from oxinb.results.findings import Kind
from oxinb.rewrites import causal_bias
from tests.findings import said
from tests.fixing import assert_same_outputs, case_of, outputs_of
from tests.helpers import FAULTS, FAULTS_FOLDER, fault, parse
from tests.stateful import GQA, empty_output_of_if, greedy, tokens_of

TROUBLED = [name for name, report in FAULTS.items() if report["directml"] != "right"]


def for_entries(entries):
    return pytest.mark.parametrize("entry", list(entries), ids=lambda entry: entry.name)


def symptom(model, feeds):
    found = Examiner(*engines_for(["directml"]), Judge.of(model)).examine(FedModel(graph_of(model), feeds))
    return found and found.kind


@for_entries(KNOWN)
def test_it_is_foreseen_and_its_cure_changes_no_value(entry):
    case = case_of(entry.model)
    assert entry.name in set(case.placement.warnings["hazard"])
    if entry.cure:
        cured = case.model._derive(entry.cure.apply(case.graph).proto, "cured")
        tolerance = 2e-3 if "float16" in entry.example else 1e-4
        assert_same_outputs(outputs_of(case.model, case.fed.feeds), outputs_of(cured, case.fed.feeds), tolerance)


@pytest.mark.slow
@pytest.mark.directml
@for_entries(entry for entry in KNOWN if entry.cure)
def test_its_cure_works_on_directml(entry):
    case = case_of(entry.model)
    assert not symptom(case.model._derive(entry.cure.apply(case.graph).proto, "cured"), case.fed.feeds)


@pytest.mark.slow
@pytest.mark.directml
@for_entries(entry for entry in KNOWN if entry.effect is Effect.DIFFERS)
def test_directml_gives_other_values_and_the_warning_blames_the_cpu_where_a_comparison_does(entry):
    errors = oxinb.compare(entry.model, seconds=0).errors
    assert entry.by_chance or False in set(errors["passed"])
    assert ("cpu" in set(errors["at_fault"])) == ("the CPU is wrong" in entry.detail)


# A refusal ends the worker, so these come after the tests that can share one.
@pytest.mark.slow
@pytest.mark.directml
@for_entries(entry for entry in KNOWN if entry.effect is Effect.REFUSED)
def test_directml_refuses_it(entry):
    case = case_of(entry.model)
    assert symptom(case.model, case.fed.feeds) not in (None, Symptom.VALUES)


@pytest.mark.parametrize("name", [name for name in TROUBLED if FAULTS[name]["directml"] != "falls back"])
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


@pytest.mark.slow
@pytest.mark.directml
def test_after_advice_a_language_model_gives_the_cpus_tokens():
    run = oxinb.compare(oxinb.advise(GQA, budget=0).best, inputs={"input_ids": [[3, 14, 15]]}, seconds=0, steps=16)
    assert run.passed and tokens_of(run, "directml") == greedy(GQA, [3, 14, 15], 16)
    assert set(run.placement.nodes.query("op == 'MatMul'")["device"]) == {"directml"}


@pytest.mark.slow
@pytest.mark.directml
def test_after_advice_a_merged_decoder_passes_its_steps():
    assert oxinb.compare(oxinb.advise(empty_output_of_if(), budget=0).best, seconds=0).passed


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
    assert oxinb.advise(parse(text, 17, ', "own" : 1'), budget=0).best.fixes == ["matmul-vector"]


def test_a_size_that_inference_only_lost_is_not_stale():
    text = """g (float[N, 4] x) => (float[N, 4] y) <float[4] m, int64[2] s, float[N, 4] r> {
        m = ReduceMean <axes = [0], keepdims = 0> (x) s = Shape(x) r = Reshape(x, s) y = Add(r, m) }"""
    assert "stale-shape" not in set(oxinb.place(parse(text, 17), observe=False).warnings["hazard"])


@pytest.mark.slow
@pytest.mark.directml
def test_a_crash_while_placing_leaves_a_prediction_that_says_so():
    placement = oxinb.place(parse('g (float[3] a, float[3] b) => (y) { y = Einsum <equation = "i,i->"> (a, b) }'))
    assert placement.source == "predicted" and "Asking DirectML failed" in said(placement, Kind.FAILURE)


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
    assert faults_of(model) == warned


_SAME = 'auto_pad = "SAME_UPPER"'
_WEIGHTS = """float[1, 1, 2] w = {1, 2}, float[1] scale = {0.5}, float[4] grow = {1, 1, 2, 2},
    float[3] half = {1, 1, 0.5}, float[4] shrink = {1, 1, 0.5, 0.5}, int64[2] crop = {-1, 2},
    float[3] quarter = {1, 1, 0.25}, uint8[1] one = {3}, float[1, 1, 1, 1, 2] s5 = {1, 2}"""
_ANTIALIAS = 'y = Resize <mode = "linear", antialias = 1> (x, "", {})'
_AVERAGE = "y = AveragePool <kernel_shape = [3, 3], strides = [2, 2], pads = [{}], count_include_pad = 1> (x)"
EDGES = [
    ("float[1, 1, 6]", "y = MaxPool <kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1> (x)", 17, ""),
    ("float[1, 1, 6]", "y = LpPool <kernel_shape = [2], strides = [3], ceil_mode = 1> (x)", 18, "maxpool-ceil"),
    ("float[1, 1, 7]", f"y = MaxPool <kernel_shape = [1], strides = [3], {_SAME}> (x)", 17, ""),
    ("float[1, 1, 6]", f"y = MaxPool <kernel_shape = [1], strides = [3], {_SAME}> (x)", 17, "pool-same"),
    ("float[1, 1, 6]", f"y = ConvTranspose <strides = [2], {_SAME}> (x, w)", 17, ""),
    ("float[1, 1, 5]", f"y = ConvTranspose <strides = [2], {_SAME}> (x, w)", 17, "convtranspose-same"),
    ("float[1, 1, 5]", "y = ConvTranspose <output_padding = [0]> (x, w)", 17, "convtranspose-1d"),
    ("float[1, 1, 4, 4]", _ANTIALIAS.format("grow"), 18, ""),
    ("float[1, 1, 4, 4]", _ANTIALIAS.format("shrink"), 18, "resize-antialias"),
    ("float[1, 1, 7]", "y = Resize(x, half)", 10, ""),
    ("float[1, 1, 8]", "y = Resize(x, quarter)", 10, "old-resize"),
    ("float[1, 1, 5]", f"y = ConvTranspose <strides = [2], output_shape = [10], {_SAME}> (x, w)", 17, ""),
    ("float[1, 1, 8, 8]", _AVERAGE.format("1, 1, 0, 0"), 19, ""),
    ("float[1, 1, 8, 8]", _AVERAGE.format("0, 0, 1, 1"), 19, "averagepool-ceil"),
    ("float[5]", 'y = Pad <mode = "reflect"> (x, crop)', 17, ""),
    ("float16[5]", "y = Pad <pads = [1, 1]> (x)", 10, ""),
    ("int8[2]", "y = DequantizeLinear <axis = 0, block_size = 3> (x, scale)", 21, ""),
    ("int8[1, 1, 1, 1, 3]", "y = DequantizeLinear <axis = 4, block_size = 2> (x, s5)", 21, "partial-block"),
    ("uint8[4, 1]", "y = MatMulInteger(x, one)", 17, ""),
    ("float16[4]", "y = Mul(x, x)", 17, ""),
    ("float[2, 3]", "m = ReduceMax <axes = [1]> (x) s = Sub(x, m) y = ReduceLogSumExp <axes = [1]> (s)", 17, ""),
]


def edge(x, body, opset):
    return oxinb.load(parse(f"g ({x} x) => (y) <{_WEIGHTS}> {{ {body} }}", opset))


def faults_of(model, **options):
    found = oxinb.place(model, observe=False, **options).warnings
    return found.loc[found["kind"] != Effect.UNFUSED, "hazard"].tolist()


@pytest.mark.parametrize(("x", "body", "opset", "name"), EDGES)
def test_a_warning_ends_at_the_edge_of_its_fault(x, body, opset, name):
    assert faults_of(edge(x, body, opset)) == ([name] if name else [])


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize(("x", "body", "opset", "name"), EDGES)
def test_directml_has_the_same_edge(x, body, opset, name):
    case = case_of(edge(x, body, opset))
    assert bool(symptom(case.model, case.fed.feeds)) == bool(name)


def test_a_dynamic_side_is_warned_of_if_any_size_shows_the_fault():
    pool = "y = MaxPool <kernel_shape = [{}], strides = [2], pads = [{}], ceil_mode = 1> (x)"
    assert faults_of(edge("float[1, 1, W]", pool.format(2, "1, 1"), 17), shapes={"x": [1, 1, 6]}) == ["maxpool-ceil"]
    assert faults_of(edge("float[1, 1, W]", pool.format(3, "0, 0"), 17)) == []
    assert faults_of(edge("float[N]", "y = Pad(x, crop)", 17)) == ["pad-negative"]


@pytest.mark.parametrize("settings", ["axes = [0]", "axes = [0, 1]", "axes = [1], keepdims = 0"])
def test_the_maximum_of_other_values_does_not_spare_a_logsumexp(settings):
    body = f"m = ReduceMax <{settings}> (x) s = Sub(x, m) y = ReduceLogSumExp <axes = [1]> (s)"
    assert faults_of(edge("float[2, 2]", body, 17)) == ["logsumexp"]
