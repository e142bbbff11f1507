import numpy as np
import onnx
import pytest

import oxinb
from oxinb.advice.moves.pin import MOVE
from oxinb.model.model import graph_of
from scripts.public_models import PUBLIC_MODELS
from tests.fixing import assert_exact, assert_same_outputs, case_of, fixed, outputs_of
from tests.helpers import awkwardly_named, case, parse

TWO_AXES = """g (float[N, ?, 4] x) => (float[N, ?] y) <int64[1] m = {-1}, float[N, 9, 9] r> {
    [relu] r = Relu(x)
    n = Shape<end = 1>(r)
    s = Concat<axis = 0>(n, m)
    [flat] y = Reshape(r, s)
}"""


def test_the_file_becomes_static_and_keeps_its_names():
    model = parse(TWO_AXES)
    model.metadata_props.add(key="author", value="me")
    after = assert_exact(MOVE, model, {"x": (2, 3, 4)})
    assert list(after.nodes["name"]) == ["relu", "flat"] and after.to_proto().metadata_props == model.metadata_props
    assert [*after.inputs["shape"], *after.outputs["shape"]] == ["[2, 3, 4]", "[2, 12]"]
    onnx.checker.check_model(after.to_proto(), full_check=True)


@pytest.mark.parametrize(("keep", "shape", "other"), [("N", "[N, 3, 4]", (5, 3, 4)), ("x[1]", "[2, ?, 4]", (2, 7, 4))])
def test_kept_dimensions_still_take_other_sizes(keep, shape, other):
    model = parse(TWO_AXES)
    after = fixed(MOVE, case_of(model, {"x": (2, 3, 4)}, keep_dynamic=frozenset([keep])))
    feeds = case_of(model, {"x": other}).fed.feeds
    assert list(after.inputs["shape"]) == [shape]
    assert_same_outputs(outputs_of(model, feeds), outputs_of(after, feeds))


def test_nothing_to_pin():
    assert MOVE.propose(case_of(awkwardly_named())) is None
    assert MOVE.propose(case_of(parse(TWO_AXES), keep_dynamic=frozenset(["N", "x[1]"]))) is None


def test_a_branch_on_a_shape_goes_and_one_on_a_value_stays():
    model = parse("""g (float[N] x, bool go) => (float[N] y) <int64 two = {2}> {
        n = Size(x)
        long = Greater(n, two)
        a = If(long) <then_branch = t () => (float[N] b) { [chosen] b = Neg(x) },
                      else_branch = e () => (float[N] c) { c = Abs(x) }>
        y = If(go) <then_branch = t () => (float[N] d) { d = Sin(a) },
                    else_branch = e () => (float[N] f) { f = Cos(a) }>
    }""")
    after = assert_exact(MOVE, model, {"N": 3})
    assert sorted(after.nodes["op"]) == ["Cos", "If", "Neg", "Sin"] and "chosen" in set(after.nodes["name"])


def test_a_shape_that_grows_in_a_loop_is_not_folded():
    model = parse("""g (float[N] x) => (float[?] y, int64[?] sizes, int64 last) <int64 n = {3}, bool go = {1}> {
        y, sizes = Loop(n, go, x) <body = b (int64 i, bool c, float[?] a) => (bool d, float[?] z, int64 size) {
            d = Identity(c)
            size = Size(a)
            z = Concat<axis = 0>(a, x)
        }>
        last = Size(y)
    }""")
    assert_exact(MOVE, model, {"N": 2})


def test_a_size_that_depends_on_the_data_stays_open():
    model = parse("g (float[N] x) => (int64[1, K] y, int64 n) { r = Relu(x) y = NonZero(r) n = Size(y) }")
    assert assert_exact(MOVE, model, {"N": 9}).outputs["shape"][0] == "[1, K]"


def test_an_output_that_becomes_constant_and_one_that_is_an_input():
    model = parse("g (float[N] x) => (int64[1] s, float[N] y, float[N] x) { s = Shape(x) y = Identity(x) }")
    assert_exact(MOVE, model, {"N": 3})


def test_large_constants_are_not_written_out():
    model = parse("g (float[H, W] x) => (float[H, W] y) { s = Shape(x) z = ConstantOfShape(s) y = Max(x, z) }")
    assert assert_exact(MOVE, model, {"x": (300, 300)}).to_proto().ByteSize() < 1000


def test_weights_of_an_old_file_that_lists_them_as_inputs():
    model = parse(
        "g (float[N, 2] x, float[2] w = {1, 2}) => (float[N, 2] y) { s = Shape(x) a = Add(x, w) y = Reshape(a, s) }", 8
    )
    model.ir_version = 3
    onnx.checker.check_model(assert_exact(MOVE, model).to_proto())


def test_external_weights_stay_references(tmp_path):
    proto = oxinb.load("sample:transformer").to_proto()
    onnx.save(proto, tmp_path / "m.onnx", save_as_external_data=True, size_threshold=200)
    after = assert_exact(MOVE, tmp_path / "m.onnx")
    assert graph_of(after).weight_files and after.to_proto().ByteSize() < 10_000
    after.save(tmp_path / "pinned.onnx")
    assert np.isfinite(oxinb.Session(tmp_path / "pinned.onnx", "cpu").run()["y"]).all()


@pytest.mark.parametrize("model", ["sample:transformer", case("shape_chain_divide")])
def test_no_shape_arithmetic_is_left(model):
    assert_static(assert_exact(MOVE, model))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ocr_classifier", "magika", "silero"])
def test_public_models(name, public):
    about = PUBLIC_MODELS[name]
    after = assert_exact(MOVE, public(name), about.shapes, about.inputs)
    assert_static(after)
    assert list(after.nodes["op"]).count("If") == (name == "silero")


def assert_static(model):
    placement = oxinb.place(model, observe=False)
    assert "shape-arithmetic" not in set(placement.nodes["reason"])
    assert "dynamic-shapes" not in set(placement.warnings["hazard"])
