"""The cure that needs no entry."""

from contextlib import nullcontext

import numpy as np
import onnx
import pytest

import oxinb
from benchmarks.cures import buried, share_on_directml, without_entries
from oxinb.advice import on_cpu
from oxinb.advice.move import Role
from oxinb.cli import main
from oxinb.graph.splitting import split
from oxinb.model.model import graph_of
from oxinb.results.findings import Kind
from tests.advice.helpers import advise_allowed, only_moves, only_remedies
from tests.findings import said
from tests.fixing import assert_same_outputs, case_of, outputs_of
from tests.helpers import SOURCES, parse

TWO_FAULTS = """g (float[N, 3] x, float[3] w) => (float[N, 3] r, float[N] y, float[2, 2, 2, 3, 3] t)
    <int64[5] shape = {2, 2, 2, 3, 3}> {
    r = Relu(x)
    [product] m = MatMul(r, w)
    y = Tanh(m)
    e = Expand(w, shape)
    [triangle] t = Trilu(e)
}"""
EMPTY_SUM = "g (float[4, N] x, int64[1] a) => (y) { b = Abs(a) s = ReduceSum(x, b) y = Exp(s) }"
NO_COLUMNS = {"x": np.zeros((4, 0), np.float32), "a": np.array([1])}
SKIPPING = 'RNN <hidden_size = 1> (r, w, u, "", "", u)'
# DirectML would read the computed sizes on the CPU, so no helper node can make this Resize follow them there.
NEEDS_A_SPLIT = """g (float[N, 1, 8, 8] x) => (float[N, 1, 8, 8] r, float[N, 1, 3, 3] y) <int64[2] sides = {3, 3}> {
    r = Relu(x)
    batch = Shape <end = 2> (r)
    sizes = Concat <axis = 0> (batch, sides)
    p = Resize <mode = "linear", antialias = 1> (r, "", "", sizes)
    s = ReduceMean(x)
    y = Add(p, s)
}"""


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(("kind", "rows"), [("float", 200), ("float", "N"), ("float16", 200)])
def test_one_node_is_kept_on_the_cpu_within_the_file(source, kind, rows):
    case = case_of(parse(f"g ({kind}[{rows}, 3] x) => (y) {{ [a] r = Relu(x) [b] s = Softmax(r) [c] y = Neg(s) }}"))
    kept = case.model._derive(on_cpu.RULE.apply(case.graph, ["n1"]).proto, "kept")
    devices = oxinb.place(kept, observe=source == "observed").nodes.set_index("name")["device"]
    assert devices[["a", "b", "c"]].tolist() == ["directml", "cpu", "directml"]
    assert_same_outputs(outputs_of(case.model, case.fed.feeds), outputs_of(kept, case.fed.feeds), 1e-3)


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(
    ("node", "opset"),
    [
        ("Softmax(r)", 7),
        ("Softmax(r)", 10),
        (SKIPPING, 7),
        (SKIPPING, 17),
        ('Clip(r, "", most)', 13),
        ('Resize(r, "", "", sizes)', 13),
        ('Resize(r, "", scales)', 19),
        ('Pad(r, pads, "", axes)', 18),
    ],
)
def test_so_is_one_at_an_old_opset_or_with_a_skipped_input(source, node, opset):
    weights = """<float[1, 1, 1] w = {1}, float[1, 1, 1] u = {1}, float most = {0.2}, int64[3] sizes = {200, 1, 2},
        float[3] scales = {1, 1, 2}, int64[2] pads = {1, 1}, int64[1] axes = {2}>"""
    text = f"g (float[200, 1, 1] x) => (y) {weights} {{ [a] r = Tanh(x) [b] s = {node} [c] y = Neg(s) }}"
    case = case_of(parse(text, opset))
    kept = case.model._derive(on_cpu.RULE.apply(case.graph, ["n1"]).proto, "kept")
    devices = oxinb.place(kept, observe=source == "observed").nodes.set_index("name")["device"]
    assert devices[["a", "b", "c"]].tolist() == ["directml", "cpu", "directml"]
    assert_same_outputs(outputs_of(case.model, case.fed.feeds), outputs_of(kept, case.fed.feeds))


@pytest.mark.parametrize(("kind", "dtype"), [("float", np.float32), ("float16", np.float16)])
@pytest.mark.parametrize("bounds", ['"", b', "b"])
def test_a_clip_on_the_cpu_keeps_the_bounds_of_its_type(kind, dtype, bounds):
    case = case_of(parse(f"g ({kind}[2] x, {kind} b) => ({kind}[2] y) {{ y = Clip(x, {bounds}) }}"))
    kept = case.model._derive(on_cpu.RULE.apply(case.graph, ["n0"]).proto, "kept")
    feeds = {"x": np.array([-np.inf, np.inf], dtype), "b": np.array(1, dtype)}
    assert_same_outputs(outputs_of(case.model, feeds), outputs_of(kept, feeds))


def test_a_node_that_could_be_right_by_chance_is_kept_on_the_cpu(no_directml):
    model = parse("g (float[2, N] x, float[2, 1] b) => (y) { p = ReduceSum <axes = [1]> (x) y = Add(p, b) }", 12)
    advice = advise_allowed(model, shapes={"N": 0})
    assert advice.best.fixes == ["keep-on-cpu"] and "empty-input" not in set(advice.after.warnings["hazard"])
    assert advise_allowed(model, shapes={"N": 3}).best.fixes == []


def test_a_split_has_as_few_stages_as_the_wiring_allows():
    whole = split(graph_of(oxinb.load(parse(TWO_FAULTS))), {"m", "t"}, ("rest", "apart"))
    stages = {part.name: [node.op_type for node in part.graph.nodes] for part in whole.parts}
    assert stages == {"rest_1": ["Relu", "Expand"], "apart_2": ["MatMul", "Trilu"], "rest_3": ["Tanh"]}


@pytest.mark.directml
class TestOnDirectml:
    @pytest.mark.slow
    def test_it_repeats_until_the_model_is_right(self):
        with without_entries(), only_remedies("keep-on-cpu"):
            advice = advise_allowed(parse(TWO_FAULTS), shapes={"N": 4})
        assert len(advice.best.changes) == 2 and oxinb.compare(advice.best, seconds=0, fallback=False).passed

    @pytest.mark.slow
    @pytest.mark.parametrize("entries", [nullcontext, without_entries])
    def test_a_stale_shape_is_deleted_and_nothing_else_changes(self, entries):
        model = parse("g (float[N, 4] x) => (float[N, 4] y) <float[1, 4] r> { r = Relu(x) y = Neg(r) }")
        with entries():
            assert advise_allowed(model, shapes={"N": 3}).best.fixes == ["stale-shapes"]

    @pytest.mark.slow
    def test_a_buried_fault_is_cured_and_the_rest_stays(self):
        advice = buried("dequantize_per_axis")
        assert advice.best.fixes == ["other-opset"] and share_on_directml(advice, 200) >= 0.9

    @pytest.mark.slow
    def test_a_split_is_a_pipeline_with_the_models_own_inputs_and_outputs(self, tmp_path):
        model, x = parse(NEEDS_A_SPLIT, 18), np.arange(64, dtype=np.float32).reshape(1, 1, 8, 8)
        advice = advise_allowed(model, also=["split"])
        assert "allow 'split'" in advice.summary.splitlines()[0] and advice.best.provider.name == "cpu"
        assert "split" not in advice.candidates and advice.table["candidate"].str.startswith("keep-on-cpu").sum() <= 2
        pipeline = advise_allowed(model, allow="split").best
        assert_same_outputs(outputs_of(model, {"x": x}), outputs_of(pipeline, {"x": x}, pipeline.provider))
        assert oxinb.compare(pipeline, ["cpu", pipeline.provider], seconds=0).passed
        onnx.save(model, tmp_path / "m.onnx")
        with only_remedies("split"), only_moves(lambda move: move.role is Role.REMEDY):
            assert main(["advise", str(tmp_path / "m.onnx"), "--allow", "split", "-o", str(tmp_path / "parts")]) == 0
        assert (tmp_path / "parts" / "run.py").exists() and (tmp_path / "parts" / "cpu_2.onnx").exists()

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("text", "fed", "fix"),
        [
            ("(float[N, 4] x) => (float[N, 4] y) <float[1, 4] r> { r = Relu(x) y = Neg(r) }", 1, "stale-shapes"),
            ("(float[N, 4] x) => (float[1, 4] y) { r = Relu(x) y = Neg(r) }", 1, "stale-shapes"),
            ("(float[N, 4] x) => (float[1, 4] y) { r = Relu(x) y = Neg(r) }", 5, "stale-shapes"),
            ("(float[2, N] x, float[N] b) => (float[2] y) { y = MatMul(x, b) }", 1, "matmul-vector"),
            ("(uint8[4, N] x, uint8[N] b) => (int32[4] y) { y = MatMulInteger(x, b) }", 1, "matmul-vector"),
            ("(float[3, 2, N] x) => (y) <int64[2] n = {3, 2}> { y = ReverseSequence(x, n) }", 1, "reverse-rank"),
        ],
    )
    def test_a_fault_of_other_sizes_is_cured_too(self, text, fed, fix):
        best = advise_allowed(parse(f"g {text}"), shapes={"N": fed}).best
        assert best.fixes == [fix] and oxinb.compare(best, shapes={"N": 3}, seconds=0, fallback=False).passed

    @pytest.mark.slow
    def test_a_refusal_on_a_branch_that_no_input_takes(self):
        model = parse("""g (float[N, 2, 2, 3, 3] a, bool c) => (float[N, 2, 2, 3, 3] y) { y = If(c) <
            then_branch = t () => (float[N, 2, 2, 3, 3] p) { p = Neg(a) },
            else_branch = e () => (float[N, 2, 2, 3, 3] q) { q = Trilu(a) }> }""")
        assert advise_allowed(model, inputs={"c": True}, shapes={"N": 2}).best.fixes == ["trilu-rank"]
        with without_entries():
            advice = advise_allowed(model, inputs={"c": True}, shapes={"N": 2})
        assert advice.best.fixes == [] and "forced" in said(advice, Kind.CAVEAT)

    @pytest.mark.slow
    def test_where_a_remedy_brings_a_fault_of_its_own_a_plain_split_is_left(self):
        model = parse("""g (float[N, 2, 2, 1, 2, 2, 1, 3] x) => (r, y) <int64[2, 2] i = {1, 2, 0, 1}> {
            r = Relu(x) g = Gather <axis = -1> (r, i) y = ReduceSum <keepdims = 0> (g) }""")
        with only_remedies("keep-on-cpu", "split"):
            advice = advise_allowed(model, shapes={"N": 2}, allow="split")
        assert advice.table.set_index("candidate")["status"]["keep-on-cpu"] == "rejected"
        best = advice.best
        assert isinstance(best, oxinb.Pipeline)
        feeds = case_of(model, {"N": 2}).fed.feeds
        assert_same_outputs(outputs_of(model, feeds), outputs_of(best, feeds, best.provider), 1e-4)

    @pytest.mark.slow
    def test_a_node_that_could_be_right_by_chance_and_cannot_be_kept_leaves_directml(self):
        advice = advise_allowed(parse(EMPTY_SUM), inputs=NO_COLUMNS, allow="split")
        assert advice.after.warnings["hazard"].ne("empty-input").all() and advice._best.directml == "agrees"
        np.testing.assert_array_equal(outputs_of(advice.best, NO_COLUMNS, advice.best.provider)["y"], np.ones((4, 1)))


def test_where_that_cannot_be_tried_it_is_split_off(no_directml):
    assert isinstance(advise_allowed(parse(EMPTY_SUM), inputs=NO_COLUMNS, allow="split").best, oxinb.Pipeline)


def test_types_are_known_after_a_node_of_dynamic_size_that_is_kept_on_the_cpu():
    case = case_of(parse("g (float[N, 4] x) => (float[N, 4] y) { a = Tanh(x) b = Exp(a) c = Neg(b) y = Abs(c) }"))
    kept = case_of(case.model._derive(on_cpu.RULE.apply(case.graph, ["n1"]).proto, "kept"))
    assert kept.graph.declared["c"].name == "float32"
