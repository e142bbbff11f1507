import numpy as np
import pytest

import oxinb
from oxinb.model.inputs.request import make_inputs
from oxinb.model.model import graph_of
from tests.helpers import parse

TWO = "g (float[N, 3, H, W] x, int64[N, L] mask) => (float[?] y, int64[?] z) { y = Relu(x) z = Abs(mask) }"


def inputs(graph=TWO, given=None, shapes=None, seed=0):
    return make_inputs(graph_of(oxinb.load(parse(graph))), given, shapes, seed)


def test_unset_dimensions_get_a_batch_of_one_and_a_real_image():
    made = inputs()
    batch, _, height, width = made.shapes["x"]
    assert batch == 1 and min(height, width) >= 32
    assert list(made.table["shape_from"]) == ["oxinb", "oxinb"]


def test_a_whole_shape_sets_the_dimension_in_other_inputs():
    made = inputs(shapes={"x": (4, 3, 8, 9), "L": 5})
    assert made.shapes == {"x": (4, 3, 8, 9), "mask": (4, 5)}
    assert list(made.table["shape_from"]) == ["you", "you"]


def test_values_follow_the_seed():
    assert np.array_equal(inputs(seed=1).feeds["x"], inputs(seed=1).feeds["x"])
    assert not np.array_equal(inputs(seed=1).feeds["x"], inputs(seed=2).feeds["x"])


def test_own_values_are_kept_and_the_rest_is_made_to_fit():
    made = inputs(given={"x": np.ones((2, 3, 4, 4))})
    assert made.feeds["x"].dtype == np.float32 and made.shapes["mask"][0] == 2
    assert made.table["values"][0] == "yours"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"shapes": {"n": 2}}, "'H', 'L', 'N' and 'W'"),
        ({"shapes": {"x": (1, 4, 8, 8)}}, r"\[N, 3, H, W\]"),
        ({"shapes": {"N": -1}}, "whole numbers"),
        ({"shapes": {"N": 1.5}}, "whole numbers"),
        ({"given": {"X": np.ones(1)}}, "no input 'X'"),
        ({"given": {"x": np.ones((3, 8, 8), np.float32)}}, "does not fit"),
        ({"given": {"x": np.ones((1, 3, 8, 8), np.uint8)}}, "float32.*uint8"),
        ({"given": {"x": np.ones((1, 3, 8, 8))}, "shapes": {"x": (1, 3, 4, 4)}}, "but its value"),
    ],
)
def test_mistakes_are_named(arguments, words):
    with pytest.raises(oxinb.OxinbError, match=words):
        inputs(**arguments)


def test_an_array_that_contradicts_shapes_is_used_with_a_warning():
    model = parse("g (float[batch, 2] x) => (float[batch, 2] y) { y = Relu(x) }")
    with pytest.warns(oxinb.OxinbWarning, match="batch=8.*'x' has 3"):
        run = oxinb.compare(model, ["cpu"], np.ones((3, 2)), {"batch": 8}, seconds=0)
    assert list(run.inputs["shape"]) == ["[3, 2]"]


@pytest.mark.parametrize("size", [2**31, 2**40, 2**63, 10**400])
def test_a_huge_size_is_placed_or_refused(size):
    model = parse("g (float[n, n, n] x) => (float[n, n, n] y) { a = MatMul(x, x) y = Relu(a) }")
    with pytest.raises(oxinb.OxinbError, match="limit"):
        for pin in (False, True):
            assert oxinb.place(model, shapes={"n": size}, pin=pin, observe=False).to_json()
        oxinb.compare(model, ["cpu"], shapes={"n": size})
