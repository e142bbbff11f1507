import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from oxinb.execution.judging.difference import difference

floats = arrays.arrays(np.float32, arrays.array_shapes(min_dims=0, min_side=0))


def test_the_measures():
    found = difference(np.array([1.0, -3.0]), np.array([1.5, -3.0]))
    assert (found.max_abs, found.max_rel, found.scale) == (0.5, 0.5, 2.0)
    assert found.error == pytest.approx(0.5 / (1 + 2))
    assert found.cosine == pytest.approx(10.5 / math.sqrt(10 * 11.25))


@given(floats)
def test_a_value_equals_itself_nan_and_inf_included(array):
    found = difference(array, array.copy())
    assert (found.error, found.mismatches, found.histogram[0]) == (0, 0, array.size)


@given(st.integers(-12, 12))
def test_the_error_does_not_depend_on_the_outputs_scale(power):
    reference = np.array([1.0, 2.0, 0.0]) * 10.0**power
    assert difference(reference, reference * 1.5).error == pytest.approx(1 / 3)


@pytest.mark.parametrize(
    ("reference", "actual", "words"),
    [
        (np.zeros((2, 3)), np.zeros((3, 2)), "shape (3, 2)"),
        (np.array([1.0, 2.0]), np.array([np.nan, np.inf]), "2 of 2 values are NaN or Inf"),
        (np.array(2**60), np.array(2**60 + 1), "1 of 1 values differ"),
        (np.array([True, False]), np.array([True, True]), "1 of 2"),
        (np.array(["a", "b"], object), np.array(["a", "c"], object), "1 of 2"),
        ([np.zeros(2)], [np.zeros(1), np.zeros(1)], "shape"),
        ([{0: 0.5}], [{1: 0.5}], "shape"),
    ],
)
def test_what_no_tolerance_should_pass_is_a_finding(reference, actual, words):
    found = difference(reference, actual)
    assert found.error == math.inf and words in found.finding
