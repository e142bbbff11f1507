"""`compare_models`, and `metric=`, which two files make easy to test."""

import re

import numpy as np
import onnx
import pytest
from onnxruntime.quantization import quantize_dynamic

import oxinb
from oxinb import OxinbError
from oxinb.execution.judging.metric import Metric
from oxinb.results.findings import Kind
from tests.advice.helpers import advise_allowed
from tests.findings import kinds, said
from tests.helpers import case, parse
from tests.stateful import decoder, with_weights

CPU = ["cpu"]


def scores(factor=1.0, taken="x", given="logits"):
    model = parse(f"""g (float[8, 32] {taken}) => (float[8, 10] {given}) <float factor = {{{factor}}}> {{
        product = MatMul({taken}, w)
        {given} = Mul(product, factor)
    }}""")
    return with_weights(model, w=(32, 10))


def compared(changed, **arguments):
    return oxinb.compare_models(scores(), changed, CPU, seconds=0, **arguments)


def test_an_equal_file_passes_under_other_names_and_a_changed_one_fails():
    assert compared(scores(taken="input", given="output")).passed
    assert compared(scores(1.05)).passed is False


def test_files_that_take_other_inputs_are_refused():
    with pytest.raises(OxinbError, match="inputs differ"):
        compared(decoder())


def test_a_float16_export_is_fed_in_its_own_type():
    half = parse("g (float16[8, 32] x) => (float16[8, 10] logits) { logits = MatMul(x, w) }")
    weights = onnx.numpy_helper.to_array(scores().graph.initializer[-1])
    half.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype(np.float16), "w"))
    run = compared(half)
    assert run.passed and 0 < run.errors["error"][0] < 1e-2


def test_a_quantised_export_is_judged_by_its_similarity_and_says_so(tmp_path):
    quantize_dynamic(scores(), tmp_path / "int8.onnx")
    run = compared(tmp_path / "int8.onnx")
    assert run.passed and 0.99 < run.errors["score"][0] < 1 and "similarity" in said(run, Kind.CAVEAT)
    assert compared(tmp_path / "int8.onnx", tolerance=1e-3).passed is False


def test_two_stateful_files_are_compared_over_steps():
    assert oxinb.compare_models(decoder(), decoder(), CPU, seconds=0).steps["passed"].eq(True).sum() == 4


@pytest.mark.parametrize(
    ("metric", "threshold", "factor", "passed"),
    [
        ("top1", None, 2, True),
        ("top1", None, -1, False),
        ("cosine", 0.999, 2, True),
        ("cosine", None, -1, False),
        ("psnr", 30, 1.01, True),
        ("psnr", 80, 1.01, False),
    ],
)
def test_a_metric_decides_the_verdict(metric, threshold, factor, passed):
    run = compared(scores(factor), metric=metric, threshold=threshold)
    assert run.passed is passed and metric in run.summary


@pytest.mark.slow
@pytest.mark.directml
def test_the_answer_on_the_changed_file_comes_before_the_originals_failure():
    graph = "g (float[2, 2, 2, 4, 4] x) => (float[2, 2, 2, 4, 4] y) <int64[3] flat = {{8, 4, 4}}> {{ {} }}"
    merged = "f = Reshape(x, flat) m = MatMul(f, f) s = Shape(x) y = Reshape(m, s)"
    run = oxinb.compare_models(*(parse(graph.format(each)) for each in ("y = MatMul(x, x)", merged)), seconds=0)
    assert run.passed and kinds(run)[:2] == [Kind.AGREEMENT, Kind.CAVEAT]


def test_a_function_is_given_both_sides_and_its_verdict_is_saved(tmp_path):
    def gain(reference, other):
        return (other["logits"] / reference["logits"]).mean()

    run = compared(scores(2), metric=gain, threshold=3)
    run.save(tmp_path / "run.oxinb")
    again = oxinb.load_run(tmp_path / "run.oxinb")
    assert again.passed is False and re.search(r"gain\D+2\D+3", said(again, Kind.WRONG_VALUES))


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"metric": "top2"}, "'top2'"),
        ({"metric": lambda a, b: 1}, "threshold"),
        ({"threshold": 0.9}, "metric"),
        ({"metric": lambda a, b: "fine", "threshold": 1}, "one number"),
    ],
)
def test_a_bad_metric_is_named(arguments, words):
    with pytest.raises(OxinbError, match=words):
        compared(scores(), **arguments)


@pytest.mark.directml
def test_both_files_are_timed_on_each_provider(tmp_path):
    run = oxinb.compare_models(scores(), scores(), ["directml"], seconds=0)
    assert run.latency["provider"].tolist() == ["original on cpu", "original on directml", "changed on directml"]
    assert run.passed and run.errors["provider"].tolist() == ["changed on directml"]
    run.report(tmp_path / "run.html")


@pytest.mark.slow
@pytest.mark.directml
def test_a_cure_passes_though_its_original_fails_on_directml():
    broken = case("reshape_allowzero")
    cured = advise_allowed(broken).best
    run = oxinb.compare_models(broken, cured, [cured.provider], seconds=0)
    assert run.passed is True and "original on directml" in said(run, Kind.CAVEAT)
    assert oxinb.compare_models(cured, broken, ["directml"], seconds=0).passed is None


@pytest.mark.slow
@pytest.mark.directml
def test_a_metric_decides_in_advise_too():
    def status(**arguments):
        return oxinb.advise(case("split_gate"), **arguments).table.set_index("candidate")["status"]["original"]

    assert (status(), status(metric="cosine", threshold=-1) != "rejected") == ("rejected", True)


@pytest.mark.parametrize(
    ("name", "reference", "other"),
    [("similarity", [1.0, 2.0], [100.0, 200.0]), ("cosine", [[0.97]], [[0.03]]), ("cosine", [2], [9])],
)
def test_what_points_the_same_way_is_not_therefore_right(name, reference, other):
    assert Metric(name, 0.99).score({"y": np.array(reference)}, {"y": np.array(other)}) < 0.5


def test_nan_in_another_output_fails_top1():
    reference = {"logits": np.array([[1.0, 2.0, 0.0]]), "boxes": np.ones((1, 1))}
    assert Metric("top1", 0.99).score(reference, reference | {"boxes": np.full((1, 1), np.nan)}) < 0


def test_without_directml_the_score_of_what_was_tested_is_still_given(no_directml):
    run = oxinb.compare_models(scores(), scores(1.5), seconds=0, metric="cosine")
    assert run.passed is None and run._metric.words(run.errors["score"][0]) in said(run, Kind.DETAIL)
