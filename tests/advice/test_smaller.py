"""Int8 and int4 weights, and the goal of least memory."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import oxinb
from oxinb.advice import ranking
from oxinb.advice.candidate import Candidate
from oxinb.advice.goal import Goal
from oxinb.advice.trial import OnDevice, StartUp, Trial
from oxinb.execution.benchmark import LatencyRow
from oxinb.runtime.providers import Provider
from oxinb.runtime.usage import Usage
from tests.advice.helpers import advise_allowed
from tests.helpers import parse

BOTH = ("int8", "int4")


@pytest.fixture(autouse=True)
def _on_the_cpu_unless_marked(request):
    """Each search opens dozens of sessions, which is slow through Wine."""
    if not request.node.get_closest_marker("directml"):
        request.getfixturevalue("no_directml")


def with_weights(proto, **weights):
    proto.graph.initializer.extend(numpy_helper.from_array(np.float32(value), name) for name, value in weights.items())
    return proto


def branches(scales=(1, 1, 1, 1), spoil=lambda weights: None):
    """The sum of four products and the input itself. A layer with a large scale is one that matters."""
    products = " ".join(f"p{at} = MatMul(x, w{at})" for at in range(4))
    proto = parse(f"g (float[N, 128] x) => (float[N, 128] y) {{{products} y = Sum(x, p0, p1, p2, p3)}}")
    random = np.random.default_rng(0)
    weights = {f"w{at}": random.normal(size=(128, 128)) * scale / 100 for at, scale in enumerate(scales)}
    spoil(weights)
    return with_weights(proto, **weights)


def outlier(weights):
    """One huge row, which meets only zeros in `sparse`, leaves the rest of its blocks no steps."""
    weights["w2"] *= 30
    weights["w2"][0] = 500


def sparse():
    sets = np.float32(np.random.default_rng(1).normal(size=(3, 8, 128)))
    sets[..., 0] = 0
    return [{"x": x} for x in sets]


def advise(model, **options):
    return advise_allowed(model, **{"goal": "memory", "seconds": 0} | options)


def bits_of(model):
    """Each product's bits, in the order of the layers."""
    products = [node for node in model.to_proto().graph.node if "MatMul" in node.op_type]
    return [next((attribute.i for attribute in node.attribute if attribute.name == "bits"), 32) for node in products]


def row(advice, name):
    return advice.table.set_index("candidate").loc[name]


@pytest.mark.parametrize(("allow", "bits", "share"), [((), 32, 1.01), (("int8",), 8, 0.28), (BOTH, 4, 0.18)])
def test_the_smallest_file_that_is_allowed_wins(allow, bits, share, tmp_path):
    advice = advise(model := branches(), allow=allow)
    advice.best.save(file := tmp_path / "best.onnx")
    assert bits_of(advice.best) == [bits] * 4 and file.stat().st_size < share * model.ByteSize()
    assert advice.table.query("status == 'best'")["file_mb"].item() == pytest.approx(file.stat().st_size / 1e6, 0.02)
    assert oxinb.compare_models(model, file, ["cpu"], seconds=0).passed


def test_weights_are_quantised_unasked_only_to_show_what_memory_they_would_save():
    assert row(advise(branches(), also=["int8"]), "int8")["status"] == "not allowed"
    assert not advise(branches(), also=BOTH, goal="speed").table["candidate"].str.contains("int").any()
    assert "int8" in advise(branches(), goal="speed", allow=("int8",)).best.fixes


def test_the_shape_arithmetic_of_a_batched_product_does_not_count_against_it():
    model = parse("g (float[N, S, 64] x) => (float[N, S, 64] y) {a = Tanh(x) b = MatMul(a, w) y = Add(a, b)}")
    assert "int8" in advise(with_weights(model, w=np.eye(64)), goal="speed", allow=("int8",)).best.fixes


def test_a_sensitive_layer_stays_in_floats():
    advice = advise(branches(spoil=outlier), allow=("int8",), inputs=sparse())
    assert row(advice, "int8")["status"] == "rejected" and row(advice, "int8")["score"] < 0.99
    assert bits_of(advice.best) == [8, 8, 32, 8]


def test_rounding_errors_that_add_up_in_the_state_count():
    model = parse("""g (float[1, 64] x, float[1, 64] state) => (float[1, 64] y, float[1, 64] stateN) {
        turned = MatMul(state, w) stateN = Add(turned, x) y = Neg(stateN)}""")
    random = np.random.default_rng(0)
    model = with_weights(model, w=np.linalg.qr(random.normal(size=(64, 64)))[0])
    pieces = [{"x": x} for x in np.float32(random.normal(size=(40, 1, 64)))]
    advice = advise(model, allow=BOTH, inputs=pieces)
    assert bits_of(advice.best) == [8] and row(advice, "int4")["status"] == "rejected"


def test_a_weight_that_holds_inf_is_not_said_to_be_quantised():
    def masked(weights):
        weights["w2"][0, 0] = -np.inf

    advice = advise(branches(spoil=masked), allow=("int8",))
    assert bits_of(advice.best) == [8, 8, 32, 8] and "Store 3 weight tensors" in advice.summary


@pytest.mark.slow
@pytest.mark.parametrize(("allow", "wide"), [(("int4",), 32), pytest.param(BOTH, 8, marks=pytest.mark.directml)])
def test_the_users_metric_decides_which_layers_take_four_bits(allow, wide):
    advice = advise(branches((1, 300, 1, 1)), allow=allow, metric="cosine", threshold=0.999)
    assert bits_of(advice.best) == [4, wide, 4, 4]


@pytest.mark.slow
def test_every_input_of_the_users_counts():
    def is_close(wanted, got):
        return float(np.abs(wanted["y"] - got["y"]).max() < 1e-6)

    inputs = [{"x": np.zeros((8, 128), np.float32)}, *sparse()]
    assert advise(branches(), allow=BOTH, inputs=inputs, metric=is_close, threshold=1).best.fixes == []
    assert advise(branches(), allow=BOTH, inputs=inputs[:1], metric=is_close, threshold=1).best.fixes == ["int4"]


def test_what_the_search_finds_passes_on_longer_inputs_too():
    """Only the rows after the second reach w1, whose products are large."""
    model = parse(
        """g (float[N, 128] x) => (float[N, 128] y) <int64[1] two = {2}, int64[1] end = {9999}, int64[1] rows = {0}> {
        p = MatMul(x, w0) q = Add(x, p) rest = Slice(x, two, end, rows) r = MatMul(rest, w1)
        first = Slice(q, rows, two, rows) c = Concat <axis = 0> (first, r) d = MatMul(c, w2) y = Add(c, d)}"""
    )
    random = np.random.default_rng(0)
    heavy = random.choice([-0.85, 0.85], (128, 128))
    heavy[::32] *= 16.5  # so that 4 bits round the rest of every block to 0
    light = random.normal(size=(2, 128, 128)) / 100
    model = with_weights(model, w0=light[0], w1=heavy, w2=light[1])
    assert bits_of(advise(model, allow=BOTH, shapes={"N": 2}).best) == [4, 8, 4]


@pytest.mark.parametrize(("beside", "bits"), [(0, 4), (20, 8)])
@pytest.mark.parametrize("offset", [0, -1000, [*[100] * 63, -np.inf]])
def test_a_reduced_output_must_keep_its_classes(beside, bits, offset):
    """A large weight beside the best class's rounds that to 0 in 4 bits, and leaves the scores similar."""
    weights = np.zeros((32, 64))
    weights[0] = [1, 0.5, *np.linspace(-2, 0, 62)]
    weights[1, 0] = beside
    model = parse("g (float[1, 32] x) => (float[1, 64] y) {p = MatMul(x, w) y = Add(p, offset)}")
    model, x = with_weights(model, w=weights, offset=offset), np.float32(np.eye(32)[:1])
    assert bits_of(advise(model, allow=BOTH, inputs={"x": x}, outputs={"y": "classes"}).best) == [bits]


def test_a_tolerance_decides_in_place_of_the_similarity():
    assert advise(branches(), allow=BOTH, tolerance=1e-5).best.fixes == []


def test_float16_and_int8_go_together():
    advice = advise(branches(), allow=("float16", "int8"), also=["int4"])
    assert advice.best.fixes == ["float16", "int8"]
    tried = advice.table["candidate"].tolist()
    assert tried.index("float16 + int8") < tried.index("int4")  # which is not allowed


def test_external_weights_that_were_quantised_are_not_saved_again(tmp_path):
    onnx.save(branches(), tmp_path / "big.onnx", save_as_external_data=True, location="big.data")
    advice = advise(tmp_path / "big.onnx", allow=("int8",))
    advice.best.save(tmp_path / "small.onnx")
    assert row(advice, "original")["file_mb"] == pytest.approx(0.262, abs=0.002)
    assert sum(file.stat().st_size for file in tmp_path.glob("small*")) < 75_000


def test_weights_that_a_caller_may_override_are_said_to_be_so():
    model = branches()
    model.graph.input.extend(onnx.helper.make_tensor_value_info(f"w{at}", 1, (128, 128)) for at in range(4))
    advice = advise(model, allow=("int8",))
    assert advice.best.fixes == [] and row(advice, "int8")["status"] == "rejected"


def test_a_pipeline_is_judged_by_its_similarity_as_a_whole():
    pipeline = oxinb.Pipeline({"first": branches(), "second": branches()}, {"second.x": "first.y"})
    advice = advise(pipeline, allow=("int8",))
    assert advice.whole.passed is not False
    assert [bits_of(stage) for stage in advice.best.stages.values()] == [[8] * 4] * 2


@pytest.mark.parametrize("passed", [None, pytest.param(True, marks=[pytest.mark.slow, pytest.mark.directml])])
def test_stages_whose_errors_add_up_to_too_much_take_more_bits(passed):
    def turn(seed):
        model = parse("g (float[N, 128] x) => (float[N, 128] y) {y = MatMul(x, w)}")
        return with_weights(model, w=np.linalg.qr(np.random.default_rng(seed).normal(size=(128, 128)))[0])

    pipeline = oxinb.Pipeline({"a": turn(0), "b": turn(1), "c": turn(2)}, {"b.x": "a.y", "c.x": "b.y"})
    assert bits_of(advise(turn(0), allow=BOTH, shapes={"N": 8}).best) == [4]
    advice = advise(pipeline, allow=BOTH, shapes={"N": 8})
    assert advice.whole.passed is passed and [bits_of(stage) for stage in advice.best.stages.values()] == [[8]] * 3
    assert row(advice.stages["a"], "int4")["status"] == "rejected" and "permission" not in advice.summary


@pytest.mark.slow
def test_a_quantised_encoder_does_not_cost_the_decoder_its_fixed_cache():
    folder = Path(__file__).parents[1] / "generators" / "t5"
    advice = advise(folder, allow=("int8",), goal="speed", max_length=12, metric="cosine", threshold=0.5, trials=1)
    assert "int8" in advice.stages["encoder"].best.fixes
    assert row(advice.stages["decoder"], "fixed-cache")["status"] in ("best", "verified")


@pytest.mark.slow
def test_a_quantised_table_of_positions_goes_with_a_fixed_cache():
    folder = Path(__file__).parents[1] / "generators" / "gpt2"
    assert "int8" in advise(folder, allow=("int8",), goal="speed", max_length=12, trials=1).best.fixes


def test_a_cure_is_not_given_up_for_a_smaller_file():
    model = parse("g (float[2, 3] x, float[3] v) => (float[2] y) {y = MatMul(x, v)}")
    assert advise(model).best.fixes == advise(model, goal="speed").best.fixes != []


def test_an_unknown_goal_is_refused():
    with pytest.raises(oxinb.OxinbError, match="memory"):
        advise(branches(), goal="size")


def test_on_a_gpu_its_memory_decides_and_not_the_file_or_the_time():
    def trial(provider, ms, gpu_mb, file_mb):
        timing = LatencyRow("", median_ms=ms, low_ms=ms, high_ms=ms)
        made = Trial(
            Candidate(oxinb.load("sample:cnn"), Provider(provider)),
            None,
            timing=timing,
            start_up=StartUp(usage=Usage(gpu_mb)),
        )
        made.on_directml, made.file_mb = OnDevice.AGREES, file_mb
        return made

    cpu, fast, lean = trial("cpu", 1, math.nan, 9), trial("directml", 2, 90, 1), trial("directml", 5, 40, 9)
    assert ranking.choose([cpu, fast, lean], Goal.MEMORY) is lean and ranking.choose([fast, lean]) is fast


def test_the_chart_shows_files_without_a_gpu_and_time_against_memory_with_one(tmp_path):
    advice = advise(branches(), allow=("int8",))
    advice.save(tmp_path / "advice.oxinb")
    bars = oxinb.load_run(tmp_path / "advice.oxinb").plot_tradeoff().patches
    assert [bar.get_width() for bar in bars] == advice.table["file_mb"].dropna().tolist()
    table = advice.table.query("candidate in ('original', 'int8')").assign(median_ms=[2.0, 3.0], gpu_mb=[80.0, 30.0])
    points = replace(advice, table=table).plot_tradeoff().lines
    assert [point.get_xydata().tolist() for point in points] == [[[80, 2]], [[30, 3]]]
    assert f"{row(advice, 'int8')['score']:.4g}" in points[1].get_label()
