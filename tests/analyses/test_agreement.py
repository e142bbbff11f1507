import numpy as np
import pytest

import oxinb
from oxinb.execution.judging.judge import Untested
from oxinb.execution.judging.scores import as_scores, top_agreement
from oxinb.results.findings import Kind
from tests.findings import said
from tests.helpers import parse

SQUARE = "g (float16[4] x) => (float16[4] y) { s = Mul(x, x) y = Div(s, x) }"


def on_cpu(model, **options):
    return oxinb.compare(model, ("cpu", "cpu"), seconds=0, **options)


def test_several_inputs_are_made_up_and_the_noise_floor_is_shown():
    (row,) = on_cpu("sample:cnn", trials=4).errors.to_dict("records")
    assert (row["inputs"], row["top1"], row["top5"], row["constant"]) == (4, 1, 1, False)
    assert row["repeat_error"] == 0 and 0 <= row["noise_floor"] < 1e-4


def test_a_random_output_gets_no_verdict_and_the_others_do():
    run = on_cpu(parse("g (float[9] x) => (float[9] y, float[9] z) { y = RandomNormalLike(x) z = Relu(x) }"))
    assert list(run.errors["passed"]) == [None, True] and run.passed is None
    assert run.errors["finding"][0] == Untested.RANDOM and "'y'" in said(run, Kind.NOT_TESTED)


def test_a_constant_output_is_named():
    run = on_cpu(parse("g (float[9] x) => (float[9] y, float[9] z) { y = Sub(x, x) z = Neg(x) }"))
    assert list(run.errors["constant"]) == [True, False] and "'y'" in said(run, Kind.NOT_TESTED)


def test_an_own_input_that_the_reference_refuses_is_named():
    model = parse("g (int64[1] i) => (float[1] y) <float[2] table = {1, 2}> { y = Gather(table, i) }")
    with pytest.raises(oxinb.OxinbError, match="Input 2 of 2"):
        on_cpu(model, inputs=[{"i": [0]}, {"i": [7]}])


def test_top_agreement_counts_ties_and_not_nan():
    reference = np.array([[1, 1, 0], [3, 2, 1], [0, 1, 2]], np.float32)
    actual = np.array([[0.9, 1, 0], [2, 3, 1], [0, 1, np.nan]], np.float32)
    assert top_agreement(reference, actual, 1) == pytest.approx(1 / 3)
    assert as_scores("last_hidden_state", np.ones((1, 8, 4), np.float32)) is None


@pytest.mark.directml
def test_the_worst_of_the_users_inputs_decides():
    small, large = ({"x": np.full(4, value, np.float16)} for value in (3, 300))
    assert oxinb.compare(parse(SQUARE), inputs=[small], seconds=0).passed
    assert oxinb.compare(parse(SQUARE), inputs=[small, large, small], seconds=0).passed is False
