"""A fix that is called verified holds for other sizes, on every branch, and with the interface whole."""

from unittest import mock

import numpy as np
import onnx
import psutil
import pytest

import oxinb
from oxinb.advice import evaluator
from oxinb.advice.data_sizes import sized_by_data
from oxinb.advice.move import Move
from oxinb.advice.moves import registry
from oxinb.advice.reference import Reference
from oxinb.model.model import graph_of
from oxinb.results.findings import Kind
from oxinb.rewrites.rule import Change
from oxinb.runtime.session import WorkerSession
from oxinb.runtime.worker import wire
from tests.advice.helpers import advise_allowed, only_remedies
from tests.findings import said
from tests.helpers import case, parse


def outputs(model, **feeds):
    return oxinb.Session(model, "cpu").run(feeds)


def only_fix(monkeypatch, wrong):
    monkeypatch.setattr(registry, "MOVES", (Move("wrong", lambda _: Change("Wrong.", parse(wrong))),))


def test_a_stale_shape_does_not_change_a_pool(no_directml):
    model = parse(
        """g (float[1, 1, H, W] x) => (float[1, 1, A, B] y) <float[1, 1, 5, 5] a> {
        a = Relu(x)
        y = MaxPool<kernel_shape = [2, 2], strides = [2, 2], pads = [0, 0, 1, 1], ceil_mode = 1>(a)
    }""",
        22,
    )
    for candidate in oxinb.advise(model, shapes={"x": (1, 1, 5, 5)}).candidates.values():
        for side in (5, 6, 7, 8) if "pin" not in candidate.fixes else ():
            x = np.ones((1, 1, side, side), np.float32)
            assert outputs(candidate, x=x)["y"].shape == outputs(model, x=x)["y"].shape


def test_a_stale_shape_does_not_fix_the_batch(no_directml):
    model = parse("""g (float[N, 2, 2, 3, 4] x, float[4, 5] w) => (float[N, 2, 2, 3, 5] y) <float[1, 2, 2, 3, 4] a> {
        a = Relu(x)
        y = MatMul(a, w)
    }""")
    best, feeds = advise_allowed(model).best, {"x": np.ones((7, 2, 2, 3, 4), "f4"), "w": np.ones((4, 5), "f4")}
    assert best.fixes == ["stale-shapes", "matmul-rank"]
    assert np.array_equal(outputs(best, **feeds)["y"], np.full((7, 2, 2, 3, 5), 4))


def test_each_dynamic_axis_is_varied_by_itself(monkeypatch, no_directml):
    signature = "g (float[H, W] x) => (float[H, W] y)"
    only_fix(monkeypatch, f"{signature} {{ t = Transpose(x) s = Shape(t) r = Reshape(x, s) y = Relu(r) }}")
    table = advise_allowed(parse(f"{signature} {{ y = Relu(x) }}"), shapes={"x": (4, 4)}).table
    assert table["status"][1] == "rejected" and "x [" in table["why"][1]


BRANCHING = """g (float[4] x) => (float[4] y) <float limit = {{1000}}> {{
    total = ReduceSum<keepdims = 0>(x)
    rare = Greater(total, limit)
    [choice] y = If(rare) <
        then_branch = a () => (float[4] p) {{ p = {}(x) }},
        else_branch = b () => (float[4] q) {{ q = Relu(x) }}
    >
}}"""


def test_a_branch_that_no_input_takes_is_verified(monkeypatch, no_directml):
    only_fix(monkeypatch, BRANCHING.format("Abs"))
    table = advise_allowed(parse(BRANCHING.format("Neg"))).table
    assert table["status"][1] == "rejected" and "on the then_branch of 'choice'" in table["why"][1]


def test_the_interface_stays_whole(no_directml):
    model = parse("g (float[N, 4] x, float[4, 4] w) => (float[N, 4] y) { a = MatMul(x, w) y = Relu(a) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.eye(4, dtype="f4"), "w"))
    for value in (model.graph.input[0], model.graph.output[0]):
        value.doc_string, value.type.denotation = "As it was.", "TENSOR"
        value.type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    best = advise_allowed(model, allow=("pin", "float16")).candidates["pin + float16"].to_proto()
    for value in (best.graph.input[0], best.graph.output[0]):
        batch = value.type.tensor_type.shape.dim[0]
        assert (value.doc_string, value.type.denotation) == ("As it was.", "TENSOR")
        assert (batch.denotation, batch.dim_value) == ("DATA_BATCH", 1)
    del best.graph.initializer[[tensor.name for tensor in best.graph.initializer].index("w")]
    assert outputs(best, x=np.ones((1, 4)), w=np.ones((4, 4)))["y"].tolist() == [[4] * 4]


@pytest.mark.parametrize(("kills", "status"), [(1, "best"), (99, "not tested")])
def test_a_killed_worker_is_no_verdict(kills, status, monkeypatch, no_directml):
    run, receive, killed = WorkerSession.run, wire.receive, []

    def killing(session, feeds):
        """Kill the worker once it has been sent the call, and before it can answer."""
        if session._graph.opset >= 20 or len(killed) == kills:
            return run(session, feeds)
        with session.engine.host.reserved():  # else there may be no worker, and psutil takes None for this process
            assert session.engine.host.pid
            killed.append(worker := psutil.Process(session.engine.host.pid))
            worker.suspend()
            with mock.patch.object(wire, "receive", lambda stream: worker.kill() or receive(stream)):
                return run(session, feeds)

    monkeypatch.setattr(WorkerSession, "run", killing)
    table = advise_allowed(case("gelu_opset20")).table.set_index("candidate")
    assert killed and table["status"]["gelu"] == status


ONLY_POSITIVES = "g (float[4] x) => (float[M] y) <float z = {0}> { p = Greater(x, z) k = Compress(x, p) y = Gelu(k) }"


def test_nothing_is_verified_on_outputs_that_happen_to_be_empty(no_directml):
    table = advise_allowed(parse(ONLY_POSITIVES, 20), inputs=-np.ones(4)).table.set_index("candidate")
    assert table["status"]["gelu"] == "not tested" and table["status"]["original"] == "best"


def test_an_empty_batch_is_verified_at_a_size_that_has_values(monkeypatch, no_directml):
    model = parse("g (float[N] x) => (float[N] y) { y = Gelu(x) }", 20)
    table = advise_allowed(model, also=["pin"], inputs=np.zeros(0)).table.set_index("candidate")
    assert table["status"]["gelu"] == "best" and table["status"]["gelu + pin"] == "not tested"
    only_fix(monkeypatch, "g (float[N] x) => (float[N] y) { y = Neg(x) }")
    assert advise_allowed(model, inputs=np.zeros(0)).table.set_index("candidate")["status"]["wrong"] == "rejected"


@pytest.mark.slow
@pytest.mark.directml
def test_a_refusal_is_cured_where_the_outputs_are_always_empty():
    model = parse("g (float[0,2] a, float[2] b, float[2] c) => (float[0,2] y) { y = Sum(a, b, c) }")
    with only_remedies("keep-on-cpu"):
        table = advise_allowed(model).table.set_index("status")
    assert table["directml"]["best"] == "agrees" and table["candidate"]["best"] != "original"


SLICED = "g (float[N] x, int64[1] end) => (float[M] y) <int64[1] start = {%d}> { k = Slice(x, start, end) y = %s(k) }"


@pytest.mark.parametrize(("start", "end"), [(0, 0), (5000, 2**40), (5000, 0)])
def test_sizes_and_settings_are_searched_for_outputs_that_have_values(monkeypatch, no_directml, start, end):
    model, inputs = parse(SLICED % (start, "Gelu"), 20), {"x": np.ones(4), "end": np.array([end])}
    advice = advise_allowed(model, inputs=inputs)
    assert advice.best.fixes and not advice._best.why
    only_fix(monkeypatch, SLICED % (start, "Neg"))
    assert advise_allowed(model, inputs=inputs).table.set_index("candidate")["status"]["wrong"] == "rejected"


@pytest.mark.parametrize(
    ("text", "inputs"),
    [
        (
            "(int64 n) => (float[M] y) <int64 a = {0}, int64 d = {1}> { r = Range(a, n, d) k = Cast <to = 1> (r)",
            {"n": 0},
        ),
        (
            "(float[N] x, int64[1] e) => (float[K] z, float[M] y) <int64[1] a = {0}, int64[1] b = {5000}, "
            "int64[1] c = {99999}> { z = Slice(x, a, e) k = Slice(x, b, c)",
            {"x": np.ones(4), "e": [0]},
        ),
        (
            "(uint8[N] x, uint8 low) => (float[M] y) <int64[1] a = {100}, int64[1] b = {9999}> "
            "{ c = Clip(x, low) s = Slice(c, a, b) k = Cast <to = 1> (s)",
            {"x": np.ones(4, np.uint8), "low": 1},
        ),
        (
            "(float[4, 4] x, int64[2] a, int64[2] b) => (float[M, K] y) { k = Slice(x, a, b)",
            {"a": [4, 0], "b": [4, 0]},
        ),
    ],
)
def test_the_search_goes_on_until_each_output_can_tell(monkeypatch, no_directml, text, inputs):
    only_fix(monkeypatch, f"g {text} y = Neg(k) }}")
    advice = advise_allowed(parse(f"g {text} y = Gelu(k) }}", 20), inputs=inputs)
    assert advice.table.set_index("candidate")["status"]["wrong"] == "rejected"


@pytest.mark.slow
@pytest.mark.directml
def test_a_size_that_does_not_fit_a_packed_weight_rejects_no_fix():
    model = parse("""g (float16[N, M] x, float16[K] gamma) => (float16[N, M] y)
        <float16[2, 2] skip = {15360, 16384, 48128, 14336}, float16[2] bias = {16384, 48128}> {
        y = com.microsoft.SkipSimplifiedLayerNormalization(x, skip, gamma, bias) }""")
    assert advise_allowed(model, shapes={"N": 2, "M": 2, "K": 2}).best.fixes == ["skip-apart"]


@pytest.mark.slow
@pytest.mark.directml
def test_where_nothing_gives_values_it_says_that_only_shapes_were_compared():
    stored = "int64[1] a = {0}, int64[1] b = {9}, int64[1] back = {-1}"
    advice = advise_allowed(parse(f'g (float[N] x) => (float[M] y) <{stored}> {{ y = Slice(x, a, b, "", back) }}'))
    assert advice.best.fixes == ["slice-axes"] and "shape of 'y'" in said(advice, Kind.CAVEAT)


@pytest.mark.parametrize(
    ("body", "sized"),
    [
        ("s = Shape(x) t = Reshape(x, s) y = Neg(t)", set()),
        ("t = Reshape(x, n) y = Neg(t)", {"t", "y"}),
        ("t = NonZero(x) s = Shape(t) y = Expand(x, s)", {"t", "y"}),
    ],
)
def test_sizes_that_follow_from_values_are_told_from_those_that_follow_from_shapes(body, sized):
    model = oxinb.load(parse(f"g (float[N] x, int64[1] n) => (float[?] y) {{ {body} }}"))
    assert sized_by_data(graph_of(model)) == sized


@pytest.mark.directml
def test_outputs_that_happen_to_be_empty_do_not_agree():
    table = advise_allowed(parse(ONLY_POSITIVES, 20), inputs=-np.ones(4)).table.set_index("candidate")
    assert table["directml"]["original"] == "not tested"


def test_saving_refuses_weights_that_have_changed(tmp_path, no_directml):
    file = tmp_path / "model.onnx"
    onnx.save(oxinb.load("sample:cnn_opset22").to_proto(), file, save_as_external_data=True, location="weights")
    best = advise_allowed(file).best
    best.save(tmp_path / "before.onnx")
    (tmp_path / "weights").write_bytes(bytes((tmp_path / "weights").stat().st_size))
    with pytest.raises(oxinb.OxinbError, match="changed on disk"):
        best.save(tmp_path / "after.onnx")
    assert best.fixes and not list(tmp_path.glob("after*"))


def test_an_output_with_no_declared_type_can_be_pinned(no_directml):
    model = parse("g (float[N] x) => (float[N] y) { y = Neg(x) }")
    model.graph.output[0].ClearField("type")
    assert list(advise_allowed(model, also=["pin"]).candidates["pin"].inputs["shape"]) == ["[1]"]


@pytest.mark.parametrize("is_spoilt", [True, False])
def test_a_made_up_size_is_dropped_only_if_the_original_does_not_repeat_its_answer(no_directml, monkeypatch, is_spoilt):
    def with_stray_bytes(*arguments):  # which the runtime gives only now and then
        found = Reference(*arguments)
        found.resized[0].outputs["y"] = found.resized[0].outputs["y"] + is_spoilt
        return found

    monkeypatch.setattr(evaluator, "Reference", with_stray_bytes)
    text = "g (float[N] x) => (float[N] y) {{ {} }}"
    only_fix(monkeypatch, text.format("y = Sum(x, x)" if is_spoilt else "s = Sum(x, x) y = ReduceSum(s)"))
    advice = advise_allowed(parse(text.format("y = Add(x, x)")), shapes={"N": 1})
    assert (advice.table.set_index("candidate")["status"]["wrong"] == "rejected") != is_spoilt
