import subprocess
import sys

import numpy as np
import pytest

import oxinb
from oxinb import OxinbError, OxinbWarning, Pipeline
from oxinb.execution.stages import workloads_of
from tests.helpers import case, parse
from tests.stateful import GQA, accumulator, decoder, greedy, tokens_of

X = np.linspace(-2, 2, 8, dtype=np.float32).reshape(2, 4)
MIXED = {"front": "directml", "back": "cpu"}


def stage(taken, op, given, declared="float[N, 4]"):
    return parse(f"g ({declared} {taken}) => ({declared} {given}) {{ {given} = {op}({taken}) }}")


@pytest.fixture
def pipeline():
    return Pipeline({"back": stage("middle", "Exp", "y"), "front": stage("x", "Relu", "middle")})


def test_stages_are_joined_by_name_and_put_in_running_order(pipeline):
    assert list(pipeline.stages) == ["front", "back"] and pipeline.links == {"back.middle": "front.middle"}
    assert (pipeline.inputs["name"].tolist(), pipeline.outputs["name"].tolist()) == (["x"], ["y"])
    assert np.allclose(oxinb.Session(pipeline, "cpu").run({"x": X})["y"], np.exp(X.clip(0)))


def test_links_join_other_names():
    pipeline = Pipeline({"a": stage("x", "Relu", "y"), "b": stage("u", "Neg", "v")}, links={"b.u": "a.y"})
    assert np.array_equal(oxinb.Session(pipeline, "cpu").run(X)["v"], -X.clip(0))


@pytest.mark.parametrize(
    ("second", "links", "words"),
    [
        (stage("u", "Neg", "v"), {"b.w": "a.y"}, "'b.w'"),
        (stage("u", "Neg", "v"), {"b.u": "c.y"}, "'c.y'"),
        (stage("y", "Neg", "v", "int64[N, 4]"), None, "int64, and the other float32"),
        (stage("y", "Neg", "v", "float[N, 5]"), None, "shape"),
        (stage("y", "Neg", "x"), None, "cycle"),
    ],
)
def test_bad_links_are_named(second, links, words):
    with pytest.raises(OxinbError, match=words):
        Pipeline({"a": stage("x", "Relu", "y"), "b": second}, links)


def test_a_stage_that_nothing_joins_is_warned_of():
    with pytest.warns(OxinbWarning, match="Nothing joins"):
        Pipeline({"a": stage("x", "Relu", "y"), "b": stage("u", "Neg", "v")})


def test_a_provider_for_an_unknown_stage_is_named(pipeline):
    with pytest.raises(OxinbError, match="frnt"):
        oxinb.compare(pipeline, ["cpu", {"frnt": "cpu", "back": "cpu"}])


def test_the_saved_script_needs_no_oxinb(pipeline, tmp_path):
    pipeline.save(tmp_path / "my folder")
    np.save(tmp_path / "x.npy", X)
    script = """import sys
sys.modules.update(oxinb=None, onnx=None)
sys.path.insert(0, "my folder")
import numpy, run
numpy.save("y.npy", run.run({"x": numpy.load("x.npy")})["y"])"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    assert np.allclose(np.load(tmp_path / "y.npy"), oxinb.Session(pipeline, "cpu").run(X)["y"])


def test_saving_never_replaces_a_stages_own_file(pipeline, tmp_path):
    pipeline.save(tmp_path)
    with pytest.raises(OxinbError, match=r"front\.onnx"):
        Pipeline({name: tmp_path / f"{name}.onnx" for name in pipeline.stages}).save(tmp_path)


def test_a_placement_shows_each_stage_and_the_whole(tmp_path):
    square = "float[3, 3]"
    last = parse("g (float[3, 3] middle) => (float y) { [det] y = Det(middle) }")
    placement = oxinb.place(Pipeline({"front": stage("x", "Relu", "middle", square), "back": last}), observe=False)
    assert placement.nodes[["stage", "device"]].to_numpy().tolist() == [["front", "directml"], ["back", "cpu"]]
    assert placement.stages["back"].counts["cpu"] == 1 and "back/det" in placement.summary
    placement.save(tmp_path / "p.oxinb")
    assert oxinb.load_run(tmp_path / "p.oxinb").summary == placement.summary


def embedded(model):
    return Pipeline({"embed": stage("ids", "Identity", "unused", "int64[N]"), "decoder": model})


@pytest.mark.filterwarnings("ignore:Nothing joins")
def test_a_stages_state_is_carried_in_the_whole():
    run = oxinb.compare(embedded(decoder()), ["cpu"], {"input_ids": [[3, 14]]}, seconds=0, steps=6)
    assert tokens_of(run) == greedy(decoder(), [3, 14], 6)


@pytest.mark.filterwarnings("ignore:Nothing joins")
def test_an_encoders_mask_does_not_grow_with_the_decoders_cache():
    encoder = parse(
        "g (int64[1, N] source, int64[1, N] attention_mask) => (int64[1, N] h) { h = Mul(source, attention_mask) }"
    )
    last = decoder()
    last.graph.input[1].name = next(node for node in last.graph.node if node.op_type == "Cast").input[0] = "own_mask"
    assert len(oxinb.compare(Pipeline({"first": encoder, "last": last}), ["cpu"], seconds=0, steps=4).steps) == 4


@pytest.mark.directml
class TestOnDirectml:
    @pytest.mark.slow
    def test_a_comparison_shows_each_stage_and_the_whole(self, pipeline, tmp_path):
        run = oxinb.compare(pipeline, ("cpu", "directml", MIXED), seconds=0)
        assert run.passed and run.latency["provider"].tolist() == ["cpu", "directml", "front: directml, back: cpu"]
        assert [each.errors["output"].tolist() for each in run.stages.values()] == [["middle"], ["y"]]
        run.save(tmp_path / "run.oxinb")
        run.report(tmp_path / "run.html")
        assert oxinb.load_run(tmp_path / "run.oxinb").summary == run.summary

    @pytest.mark.slow
    @pytest.mark.filterwarnings("ignore:Nothing joins")
    def test_a_wrong_stage_is_named_and_the_cpu_can_take_it(self):
        wrong = oxinb.compare(embedded(GQA), seconds=0)
        assert wrong.first_bad_step == 1 and "'attention'" in wrong.summary and wrong.stages["decoder"].passed is False
        assert oxinb.compare(embedded(GQA), ["cpu", {"embed": "directml", "decoder": "cpu"}], seconds=0).passed

    def test_a_session_takes_a_provider_for_each_stage(self, pipeline):
        with oxinb.Session(pipeline, MIXED, fallback=False) as session:
            assert np.allclose(session.run(X)["y"], np.exp(X.clip(0)), rtol=1e-4)

    @pytest.mark.slow
    def test_advice_mends_a_stage_and_verifies_the_whole(self, tmp_path):
        first = oxinb.load(case("split_gate"))
        last = parse("g (float[] u) => (float[] v) { v = Neg(u) }")
        last.graph.input[0].type.tensor_type.ClearField("shape")
        last.graph.output[0].type.tensor_type.ClearField("shape")
        pipeline = Pipeline({"gate": first, "last": last}, {"last.u": f"gate.{first.outputs['name'][0]}"})
        assert oxinb.compare(pipeline, seconds=0).passed is False
        advice = oxinb.advise(pipeline)
        assert advice.whole.passed and oxinb.compare(advice.best, ["cpu", advice.best.provider], seconds=0).passed
        advice.save(tmp_path / "advice.oxinb")
        assert oxinb.load_run(tmp_path / "advice.oxinb").table["stage"].unique().tolist() == ["gate", "last"]


def test_a_stage_gets_an_input_once_where_only_a_later_stage_has_values_made_up():
    back = parse("g (float[N, 4] middle, float[N, 4] b) => (float[N, 4] y) { y = Add(middle, b) }")
    workloads = workloads_of(Pipeline({"front": stage("x", "Relu", "middle"), "back": back}), {"x": X}, None, trials=3)
    assert [len(workload.sets) for workload in (*workloads.stages.values(), workloads.whole)] == [1, 3, 3]


def test_a_stream_takes_a_step_for_each_piece_even_where_pieces_repeat():
    stream = Pipeline({"front": stage("sound", "Relu", "x", "float[1, 4]"), "back": accumulator("state", "stateN")})
    pieces = [1, 1, 1, 2, 0, 0, 3]
    workloads = workloads_of(stream, [{"sound": np.full((1, 4), n, np.float32)} for n in pieces], None)
    assert workloads.whole.steps == workloads.stages["back"].steps == len(pieces)
    assert [fed.feeds["x"][0, 0] for fed in workloads.stages["back"].sets] == pieces


def test_a_stage_of_a_stream_is_fed_what_the_state_of_an_earlier_one_makes():
    stream = Pipeline({"front": accumulator("state", "stateN"), "back": stage("y", "Neg", "z", "float[1, 4]")})
    pieces = [0.1, 0.2, 0.3, -1, 0.5]
    workloads = workloads_of(stream, [{"x": np.full((1, 4), n, np.float32)} for n in pieces], None)
    in_steps_then_alone = np.tanh([*np.cumsum(pieces), *pieces[1:]])
    assert np.allclose([fed.feeds["y"][0, 0] for fed in workloads.stages["back"].sets], in_steps_then_alone)
    assert len(workloads.stages["front"].sets) == len(pieces)


def test_a_stream_goes_on_to_its_next_piece_although_its_input_is_named_for_an_encoder():
    front = parse("""g (float[1, 4] encoder_out, float[1, 4] state) => (float[1, 4] y, float[1, 4] stateN) {
        stateN = Add(encoder_out, state) y = Abs(stateN) }""")
    stream = Pipeline({"front": front, "back": stage("y", "Neg", "z", "float[1, 4]")})
    workloads = workloads_of(stream, [{"encoder_out": np.full((1, 4), n, np.float32)} for n in (1, 2, 4, 8)], None)
    assert [fed.feeds["y"][0, 0] for fed in workloads.stages["back"].sets][:4] == [1, 3, 7, 15]


@pytest.mark.slow
@pytest.mark.directml
def test_state_goes_from_a_later_stage_on_directml_back_to_an_earlier_one():
    front = parse("g (float[1, 4] x, float[1, 4] memory) => (float[1, 4] total) { total = Add(x, memory) }")
    back = parse("g (float[1, 4] total) => (float[1, 4] y, float[1, 4] kept) { y = Neg(total) kept = Abs(total) }")
    with oxinb.Session(Pipeline({"front": front, "back": back}), "directml", carry={"memory": "kept"}) as session:
        assert [session.run({"x": np.ones((1, 4), np.float32)})["y"][0, 0] for _ in range(3)] == [-1, -2, -3]
