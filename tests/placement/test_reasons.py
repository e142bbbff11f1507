import numpy as np
import pytest

import oxinb
from oxinb.backends.directml.backend import DirectML
from oxinb.model.model import graph_of
from oxinb.placement.nodes import explain_nodes
from tests.helpers import case, parse


def predicted(model, **options):
    return oxinb.place(model, observe=False, **options)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("conv_opset22", "version 22 in this model; DirectML's newest kernel is version 11 (opset 21 and below)"),
        ("pow_int64", "int64 here; DirectML takes float16, float32 or int32"),
        ("resize_cubic", "mode=cubic"),
        ("scatternd_add", "reduction=add"),
    ],
)
def test_the_detail_names_the_specifics(name, words):
    assert words in predicted(case(name)).causes["detail"].item()


def test_a_follower_names_its_root_and_counts_towards_it():
    placement = predicted(case("constantofshape_opset20"))
    nodes = placement.nodes.set_index("name")
    assert "constantofshape_1" in nodes["detail"]["add_1"] and nodes["real_work"]["add_1"]
    assert nodes["root"]["add_1"] == nodes["id"]["constantofshape_1"]
    assert placement.causes[["reason", "nodes"]].values.tolist() == [["opset", 2]]


def test_shape_arithmetic_is_kept_apart_from_real_work():
    nodes = predicted("sample:transformer").nodes.query("device == 'cpu'")
    assert list(nodes["name"][nodes["real_work"]]) == ["gelu"] and len(nodes) == 5


def test_where_the_runtime_and_the_rules_disagree_the_reason_is_unknown():
    graph = graph_of(oxinb.load(case("conv_small")))
    assert explain_nodes(graph, DirectML(), {"n0": "cpu"}, {"n0": "conv"})["n0"].reason == "unknown"


def test_the_summary_leads_with_the_share_then_the_costliest_cause():
    placement = predicted("sample:cnn_opset22")
    first, second, *_ = placement.summary.split("\n")
    assert first.startswith("DirectML takes 6 of 11 nodes") and "Conv is version 22" in second
    assert placement.share["nodes"] == 6 / 11 and placement.share["arithmetic"] < 0.01
    assert placement.nodes.set_index("name")["flops"]["conv1"] == 2 * 16 * 64 * 64 * 27


def test_transfers_include_the_graphs_edges():
    transfers = predicted(case("det_between_relus")).transfers
    assert transfers[["direction", "cause", "memcpy"]].values.tolist() == [
        ["cpu->directml", "graph input", False],
        ["directml->cpu", "det_1", True],
        ["cpu->directml", "det_1", True],
        ["directml->cpu", "graph output", False],
    ]


def test_sizes_follow_the_shapes_and_unknown_is_not_zero():
    assert predicted("sample:cnn", shapes={"batch": 4}).transfers["bytes"][0] == 4 * 3 * 64 * 64 * 4
    assert predicted(case("nonzero_threshold")).transfers["bytes"].iloc[-1] > 0  # from a run


def test_copies_inside_a_loop_are_per_iteration():
    transfers = predicted(case("loop_slice_add")).transfers
    assert list(transfers["per_iteration"]) == list(transfers["graph"] != "main") and transfers["per_iteration"].any()


@pytest.mark.parametrize(
    ("model", "hazard"), [("sample:cnn", "dynamic-shapes"), (case("loop_slice_add"), "control-flow")]
)
def test_what_keeps_the_graph_from_being_fused(model, hazard):
    assert hazard in set(predicted(model).warnings["hazard"])


def test_a_pinned_model_fuses():
    assert predicted("sample:cnn", pin=True).warnings.empty


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize(
    ("hazard", "graph", "opset"),
    [
        (
            "rank",
            "(float[2, 1, 2, 1, 2, 1, 2, 1, 2] x) => (float[2, 1, 2, 1, 2, 1, 2, 1, 2] y) { y = Transpose(x) }",
            17,
        ),
        ("pow-int32", "(int32[4] x) => (int32[4] y) <int32 e = {2}> { y = Pow(x, e) }", 17),
        ("conv-axes", "(float[1, 1, 2, 2, 2, 2] x) => (float[1, 1, 1, 1, 1, 1] y) { y = Conv(x, x) }", 17),
        (
            "slice-steps",
            "(float[4] x) => (float[2] y) <int64[1] a = {0}, int64[1] b = {4}, int64[1] s = {2}>"
            ' { y = Slice(x, a, b, "", s) }',
            17,
        ),
        (
            "reshape-allowzero",
            "(float[N, 2, 3] x) => (float[N, 6] y) <int64[1] m = {-1}>"
            " { n = Shape<end = 1>(x) s = Concat<axis = 0>(n, m) y = Reshape<allowzero = 1>(x, s) }",
            17,
        ),
        ("unread-split", "(float[1, 8] x) => (float[1, 4] y) { r = Relu(x) a, b = Split<axis = 1>(r) y = Neg(a) }", 17),
        ("reduce-int32", "(int32[4] x) => (int32[1] y) { y = ReduceMean(x) }", 18),
        ("reduce-float64", "(double[4] x) => (double[1] y) { y = ReduceMax(x) }", 20),
        ("reduce-float64", "(double[4] x) => (double[1] y) { y = ReduceMin(x) }", 20),
        ("matmul-rank", "(float[2, 2, 2, 3, 3] x, float[3, 3] w) => (float[2, 2, 2, 3, 3] y) { y = MatMul(x, w) }", 17),
    ],
)
def test_what_is_flagged_as_refused_is_refused(hazard, graph, opset):
    model = parse(f"g {graph}", opset)
    assert hazard in set(predicted(model).warnings["hazard"])
    with pytest.raises(oxinb.OxinbError, match="DirectML could not"):
        oxinb.Session(model, fallback=False).run()


@pytest.mark.directml
@pytest.mark.parametrize(
    ("use", "wrong"),
    [
        ("s = Sigmoid(b) y = Mul(a, s)", True),
        ("s = Sigmoid(b) g = Mul(b, s) y = Mul(a, g)", False),
        ("s = Sigmoid(b) t = Tanh(a) y = Mul(t, s)", False),
        ("y = Neg(a)", False),
    ],
)
def test_a_split_is_flagged_only_where_it_goes_wrong(use, wrong):
    model = parse(f"g (float[2, 8] x) => (float[2, 4] y) {{ r = Neg(x) a, b = Split<axis = 1>(r) {use} }}")
    assert list(predicted(model).warnings["hazard"]) == ["fused-split"] * wrong
    assert oxinb.compare(model, seconds=0, fallback=False).passed != wrong


@pytest.mark.parametrize("model", ["sample:cnn_opset22", "sample:transformer"])
def test_partitions_run_in_order_and_give_the_models_outputs(model):
    placement = predicted(model)
    ((name, shape),) = placement.shapes.items()
    values = {name: np.random.default_rng(0).standard_normal(shape, np.float32)}
    expected = oxinb.Session(model, "cpu").run(values)
    for number in placement.partitions["partition"]:
        part = placement.extract(number)
        values |= oxinb.Session(part, "cpu").run({each: values[each] for each in part.inputs["name"]})
    for output, value in expected.items():
        np.testing.assert_allclose(values[output], value, atol=1e-4)


@pytest.mark.parametrize("name", ["loop_slice_add", "shape_chain_divide", "gather_string", "fp16_det"])
def test_each_partition_saves_and_runs(name, tmp_path):
    placement = predicted(case(name))
    for number in placement.partitions.query("graph == 'main'")["partition"]:
        placement.extract(number).save(tmp_path / "part.onnx")
        assert oxinb.Session(tmp_path / "part.onnx", "cpu").run()


def test_a_model_is_never_saved_over_its_own_file(tmp_path):
    oxinb.load("sample:cnn").save(tmp_path / "mine.onnx")
    with pytest.raises(oxinb.OxinbError, match="never writes"):
        oxinb.load(tmp_path / "mine.onnx").save(tmp_path / "." / "mine.onnx")


def test_a_remedy_that_cannot_be_followed_is_not_given():
    model = parse("g (float[1,1,2,2,2] x, float[1,2,2,2,3] grid) => (y) { y = GridSample(x, grid) }", 20)
    assert "must stay on the CPU" in oxinb.place(model, observe=False).nodes["detail"][0]
