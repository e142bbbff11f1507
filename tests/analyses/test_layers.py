import numpy as np
import onnx
import pytest

import oxinb
from oxinb.analyses.layers.significance import Significance
from oxinb.execution.judging.difference import Difference
from oxinb.execution.judging.judge import Untested
from oxinb.results.findings import Kind
from tests.findings import kinds, said
from tests.helpers import AWKWARD_NAMES, awkwardly_named, case, parse

TWICE = ("cpu", "cpu")


def test_pieces_change_nothing():
    whole = oxinb.layer_errors("sample:cnn", TWICE, isolated=True)
    pieces = oxinb.layer_errors("sample:cnn", TWICE, isolated=True, memory=1)
    assert whole.first_bad is None
    assert list(pieces.table["tensor"]) == list(whole.table["tensor"])
    assert np.allclose(pieces.table["magnitude"], whole.table["magnitude"], rtol=1e-4)
    assert (pieces.table["isolated_error"] < 1e-4).all()
    assert set(whole._node_columns()["accumulated error"]) <= set(whole.placement.nodes["id"])


@pytest.mark.parametrize("providers", [TWICE, ("cpu",)])
def test_a_nan_that_the_reference_shares_is_found_but_a_mask_is_not(providers):
    model = parse("""g (float[4] x) => (float[4] y) <bool[4] keep = {1, 1, 0, 1}, float zero = {0}> {
        low = Log(zero)
        masked = Where(keep, x, low)
        soft = Softmax(masked)
        negative = Neg(soft)
        [root] bad = Sqrt(negative)
        y = Abs(bad)
    }""")
    layers = oxinb.layer_errors(model, providers)
    assert layers.first_bad == layers.with_tolerance(10).first_bad == "root"
    assert layers.table["turns_non_finite"].sum() == 1


def test_the_cpu_alone_names_what_exceeds_float16():
    layers = oxinb.layer_errors("sample:float16_overflow", ("cpu",), memory=1)
    large = layers.table[layers.table["exceeds_float16"]]
    assert large["name"].iloc[0] == layers.first_bad == "square"
    assert 65504 < large["magnitude"].iloc[0] < np.inf


def test_every_kind_of_value_and_a_random_node_cross_pieces():
    model = parse("""g (float[4] x, string[2] s) => (float[n] y, string[2] t) <float big = {99}> {
        noise = RandomNormalLike(x)
        over = Greater(noise, big)
        empty = NonZero(over)
        size = Size(empty)
        both = SequenceConstruct(x, noise)
        y = ConcatFromSequence<axis = 0>(both)
        t = Identity(s)
    }""")
    layers = oxinb.layer_errors(model, TWICE, memory=1, isolated=True)
    assert list(layers.table["passed"]) == [None] + [True] * 6
    assert layers.table["finding"][0] == Untested.RANDOM_NODE and "random" in said(layers, Kind.WEAK_TEST)


def test_external_weights_and_subgraphs(tmp_path):
    onnx.save(onnx.load(case("split_gate")), tmp_path / "m.onnx", save_as_external_data=True, size_threshold=0)
    assert oxinb.layer_errors(tmp_path / "m.onnx", TWICE, memory=1).table["passed"].all()
    assert "subgraphs" in oxinb.layer_errors(case("loop_slice_add"), TWICE).summary


def test_rounding_after_cancellation_is_discounted_and_a_fault_is_not():
    follow, node = Significance({"a": 1.0, "b": 1.0}, quantised=False), onnx.helper.make_node
    assert follow.of(node("Sub", "ab", "c"), "c", Difference(error=0.5, max_abs=1e-7, scale=1e-7), 1) == 1e-7
    assert follow.of(node("Abs", "c", "d"), "d", Difference(error=0.5, max_abs=1e-7, scale=1e-7), 1) == 1e-7
    assert follow.of(node("Add", "ab", "e"), "e", Difference(error=0.5, max_abs=1, scale=1), 1) == 0.5


def test_a_fallback_is_not_directml(no_directml):
    layers = oxinb.layer_errors("sample:cnn")
    assert set(layers.table["ran_on"]) == {"cpu"}
    assert layers.table["passed"].isna().all()
    assert kinds(layers)[0] is Kind.NOT_TESTED
    layers.plot_errors().figure.canvas.draw()
    with pytest.raises(oxinb.OxinbError, match="cannot be used"):
        oxinb.layer_errors("sample:cnn", fallback=False)


def test_chart_report_and_saving(tmp_path):
    layers = oxinb.layer_errors(awkwardly_named(), TWICE, isolated=True)
    layers.save(tmp_path / "layers.oxinb")
    assert oxinb.load_run(tmp_path / "layers.oxinb").summary == layers.summary
    page = layers.report(tmp_path / "report.html").read_text("utf-8")
    assert "accumulated error" in page
    assert AWKWARD_NAMES[0] not in page


@pytest.mark.parametrize("option", [{"memory": 0}, {"memory": "1 GB"}, {"tolerance": -1}])
def test_bad_options(option):
    with pytest.raises(oxinb.OxinbError, match=next(iter(option))):
        oxinb.layer_errors("sample:cnn", TWICE, **option)


@pytest.mark.slow
@pytest.mark.directml
def test_real_faults():
    assert oxinb.layer_errors("sample:cnn").table["passed"].eq(True).all()
    assert oxinb.layer_errors(case("fp16_square_overflow")).first_bad == "mul_1"
    fused = oxinb.layer_errors(case("split_gate"))
    assert fused.first_bad is None and "only when fused" in said(fused, Kind.WRONG_VALUES)
    assert "oxinb.advise" in oxinb.layer_errors(case("matmul_rank5")).summary
    resize = oxinb.layer_errors(case("resize_antialias"), isolated=True)
    assert resize.first_bad == "resize_1"
    assert resize.table["isolated_error"].iloc[0] > 1e-3
    assert resize.with_tolerance(1e3).first_bad is None


@pytest.mark.slow
@pytest.mark.directml
def test_the_first_bad_node_is_where_the_error_leaps_and_not_where_it_creeps_past_the_tolerance():
    def model(ending):
        growth = " ".join(f"s{at} = Sin(v{at}) v{at + 1} = Mul(s{at}, gain)" for at in range(12))
        return parse(f"""g (float[64, 3] v0, float[3] b) => (y) <float gain = {{3.5}}, int64[1] last = {{1}}> {{
            {growth} {ending}
        }}""")

    healthy = oxinb.layer_errors(model("y = Mul(v12, b)"), tolerance=1e-4)
    faulty = oxinb.layer_errors(model("[product] y = MatMul(v12, b)"), tolerance=1e-4)
    assert healthy.first_bad == healthy.table["name"][healthy.table["passed"].eq(False)].iloc[0]
    assert (faulty.first_bad, faulty.at_fault) == ("product", "directml") and healthy.first_bad in faulty.summary


@pytest.mark.slow
@pytest.mark.directml
def test_an_inf_that_both_sides_share_does_not_hide_that_the_outputs_differ():
    model = parse("""g (float[2, 4] x) => (float[2, 1] y) <float hundred = {100}> {
        a = Log(x) b = Exp(a) c = Add(b, hundred) y = ReduceLogSumExp <axes = [1]> (c) }""")
    layers = oxinb.layer_errors(model, inputs=np.float32([[0, 1, 2, 3]] * 2))
    assert layers.at_fault == "directml" and "The model's outputs differ" in layers.summary
