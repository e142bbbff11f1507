import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

import oxinb
from oxinb.advice.candidate import Candidate
from oxinb.advice.move import Move, Role
from oxinb.advice.moves import options, registry
from oxinb.backends.directml.execution import DirectMLExecution
from oxinb.cli import main
from oxinb.model.inputs.request import make_inputs
from oxinb.model.model import graph_of
from oxinb.results.findings import Kind
from oxinb.rewrites.rule import Change
from tests.advice.helpers import advise_allowed
from tests.findings import kinds
from tests.fixing import case_of
from tests.helpers import CASES, case, parse

CURABLE = [
    *("conv_opset22", "gelu_opset20", "constantofshape_opset20", "layernorm_mean_output", "matmul_rank5"),
    *("reshape_allowzero", "convtranspose_1d_dynamic", "pad_negative_opset13", "split_gate", "fp16_square_overflow"),
]


def statuses(advice):
    return dict(zip(advice.table["candidate"], advice.table["status"], strict=True))


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize("name", CURABLE)
def test_the_saved_best_runs_on_directml_and_agrees_with_the_original(name, tmp_path):
    shapes = CASES[name].get("shapes")
    best = advise_allowed(case(name), shapes=shapes).best
    best.save(tmp_path / "best.onnx")
    feeds = make_inputs(graph_of(best), None, shapes, seed=99).feeds
    expected = oxinb.Session(case(name), "cpu").run(feeds)
    session = oxinb.Session(tmp_path / "best.onnx", best.provider, fallback=False)
    assert session.ran_on == "directml" and oxinb.place(best, shapes=shapes).causes.empty
    for output, value in session.run(feeds).items():
        np.testing.assert_allclose(value, expected[output], rtol=5e-3, atol=1e-4)


@pytest.mark.slow
@pytest.mark.directml
def test_the_opset_22_sample_ends_with_no_cpu_node():
    advice = oxinb.advise("sample:cnn_opset22")
    assert (advice.after.source, advice.before.counts["cpu"], advice.after.counts["cpu"]) == ("observed", 5, 0)


@pytest.mark.slow
@pytest.mark.directml
def test_what_no_fix_cures_stays_on_the_cpu(tmp_path, capsys):
    model = parse('g (double[1, 6, 2] x, int64 axis) => (double[1, 6, 2] y) { y = DFT(x, "", axis) }', 20)
    advice = advise_allowed(model, inputs={"axis": 1}, also=["split"])
    assert (
        advice.best.provider.name == "cpu" and advice.table["directml"][0] == "fails" and Kind.FAILURE in kinds(advice)
    )
    advice.best.save(tmp_path / "best.onnx")
    assert "CPUExecutionProvider" in capsys.readouterr().out
    # Nor is a split that leaves DirectML nothing a cure.
    advice = advise_allowed(model, inputs={"axis": 1}, allow="split")
    assert "takes no node" in set(advice.table["directml"]) and advice.best.fixes == []
    assert advice.best.provider.name == "cpu"


def test_without_directml_it_ranks_by_placement_and_says_so(no_directml, tmp_path):
    proto = onnx.load(case("conv_opset22"))
    proto.producer_name, proto.doc_string = "mine", "卷积"
    onnx.helper.set_model_props(proto, {"labels": "a,b"})
    advice = advise_allowed(proto)
    assert Kind.CAVEAT in kinds(advice) and advice._absence and advice.table["median_ms"].isna().all()
    assert advice.after.model == "model after lower-opset"
    best = advice.best.to_proto()
    assert (best.producer_name, best.doc_string, best.metadata_props[0].value) == ("mine", "卷积", "a,b")
    assert [node.name for node in best.graph.node] == ["conv_1", "relu_1"] and advice.after.counts["cpu"] == 0
    advice.save(tmp_path / "advice.oxinb")
    with pytest.raises(oxinb.OxinbError, match="holds no models"):
        _ = oxinb.load_run(tmp_path / "advice.oxinb").best


def test_a_model_that_the_cpu_cannot_run_is_checked_on_its_plain_form(no_directml):
    advice = advise_allowed(case("lstm_batch_first"))
    assert advice.best.fixes == ["batch-first"] and "rewritten copy" in advice._reference


@pytest.mark.slow
def test_costly_fixes_are_listed_but_need_allowing(no_directml):
    model = parse("g (float[N, M] x) => (float[N, M] y) { t = Relu(x) y = Neg(t) }")
    waiting = dict.fromkeys(("pin", "runtime-fusion", "float16"), "not allowed")
    assert statuses(oxinb.advise(model)) == {"original": "best", **waiting}
    pinned = oxinb.advise(model, allow=("pin",), shapes={"x": (2, 5)})
    assert list(pinned.best.inputs["shape"]) == ["[2, 5]"]
    partly = oxinb.advise(model, allow="pin", shapes={"x": (2, 5)}, keep_dynamic=["N"])
    assert list(partly.candidates["pin"].inputs["shape"]) == ["[N, 5]"]
    with pytest.raises(oxinb.OxinbError, match="it can have 'pin', 'float16', 'narrow', 'steady-shapes', 'split'"):
        oxinb.advise(model, allow=("fp16",))


@pytest.mark.parametrize(
    ("wrong", "why"),
    [
        ("(float[N, 4] y) { y = Relu(x) }", "differs from the original's"),
        ("(float[N, 4] z) { z = Gelu(x) }", "names or types"),
        ("(float[N, 4] y) <int64[2] s = {1, 4}> { r = Reshape(x, s) y = Gelu(r) }", "could not run"),
    ],
    ids=["values", "names", "only at the fed size"],
)
def test_a_wrong_rewrite_is_rejected(wrong, why, monkeypatch, no_directml):
    fix = Move("wrong", lambda _: Change("Wrong.", parse(f"g (float[N, 4] x) => {wrong}", 20)))
    monkeypatch.setattr(registry, "MOVES", (fix,))
    advice = advise_allowed(parse("g (float[N, 4] x) => (float[N, 4] y) { y = Gelu(x) }", 20))
    assert statuses(advice) == {"original": "best", "wrong": "rejected"} and why in advice.table["why"][1]


def test_session_options_are_printed_as_code_on_saving(tmp_path, capsys):
    plain = Candidate(oxinb.load(case("split_gate")), oxinb.Provider("directml"))
    move = options.NO_FUSION_IF_WARNED
    plain._changed((move, move.propose(case_of(plain)))).save(tmp_path / "it's.onnx")
    code = capsys.readouterr().out.partition("\n\n")[2]
    assert "'ep.dml.disable_graph_fusion', '1'" in code and compile(code, "code", "exec")


def test_the_command_saves_the_best_and_never_over_the_original(tmp_path, capsys, no_directml):
    original = tmp_path / "model.onnx"
    original.write_bytes(case("gelu_opset20").read_bytes())
    assert main(["advise", str(original), "-o", str(original)]) == 2
    assert main(["advise", str(original), "-o", str(tmp_path / "out.onnx"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["best"] != "original"
    assert oxinb.place(tmp_path / "out.onnx").counts["cpu"] == 0
    assert original.read_bytes() == case("gelu_opset20").read_bytes()


@pytest.mark.slow
@pytest.mark.directml
def test_on_an_adapter_that_counts_as_a_gpu_every_working_candidate_is_timed(timed):
    advice = advise_allowed(case("gelu_opset20"), also=["float16"])
    table = advice.table.set_index("candidate")
    working = table[table["directml"].eq("agrees") | (table.index == "stay on the CPU")]
    assert len(working) > 2 and (working["median_ms"] > 0).all() and table["speedup"]["original"] == 1
    assert list(table["status"]).count("best") == 1 and advice._timed
    assert "(ms)" in advice.plot_candidates().get_xlabel()


@pytest.mark.slow
@pytest.mark.directml
def test_wrong_values_are_tried_without_metacommands(monkeypatch):
    """Only a vendor's driver has metacommands, so here their cure is the fusion that is turned off with them."""
    configure = DirectMLExecution.session_config
    monkeypatch.setattr(registry, "MOVES", tuple(move for move in registry.MOVES if Role.CURE not in move.role))
    monkeypatch.setattr(
        DirectMLExecution, "session_config", lambda own, each: configure(own, replace(each, fusion=not each.options))
    )
    best = advise_allowed(case("split_gate")).best
    assert best.fixes == ["no-metacommands"] and "'disable_metacommands': 'True'" in best.code
