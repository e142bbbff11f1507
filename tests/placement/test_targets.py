"""The expectations here are written from the published tables, never read from data/targets."""

import json

import numpy as np
import pytest

import oxinb
from oxinb.backends.tables.target import load_target, target_names
from oxinb.cli import main
from oxinb.results.findings import Kind
from oxinb.views.graph.embed import graph_html
from oxinb.views.graph.svg import graph_svg
from tests.findings import said
from tests.helpers import AWKWARD_NAMES, awkwardly_named, case, parse

INPUTS = "T[2,2] m, T[2] v, T[1,2,4,4] image, T[2,2,1,1] w, T[1,2,2] steps, T[1,8,2] four, T[1,6,2] three"
CONSTANTS = "<int64[1] flat = {4}, int64[1] zero = {0}, int64[1] one = {1}>"
NODES = {
    **{op: f"{op}(m, m)" for op in ("Add", "Sub", "Mul", "Div", "Gemm", "MatMul")},
    **{op: f"{op}(m)" for op in ("Relu", "Sigmoid", "Tanh", "Softmax", "ReduceMean", "Exp", "Transpose")},
    "Conv": "Conv(image, w)",
    "MaxPool": "MaxPool<kernel_shape=[2,2]>(image)",
    "AveragePool": "AveragePool<kernel_shape=[2,2]>(image)",
    "BatchNormalization": "BatchNormalization(image, v, v, v, v)",
    "LayerNormalization": "LayerNormalization(m, v)",
    "Concat": "Concat<axis=0>(m, m)",
    "Reshape": "Reshape(m, flat)",
    "Slice": "Slice(m, zero, one)",
    "ReduceSum": "ReduceSum(m, one)",
    "LSTM": "LSTM<hidden_size=2>(steps, four, four)",
    "GRU": "GRU<hidden_size=2>(steps, three, three)",
}
TYPES = ("float", "float16", "int32", "int64", "double", "int8", "uint8")
NOT_IN_BASIC = ("Exp", "Transpose")
ALSO_INT32 = ("Add", "Sub", "Mul", "Concat", "Reshape", "Slice", "ReduceSum")
LEVELS = {
    **dict.fromkeys(("Add", "Sub", "Mul", "Conv", "Relu", "MaxPool", "Gemm", "Softmax"), 1.0),
    "Div": 1.1,
    "LSTM": 1.2,
}


def routed(element, target):
    body = "\n".join(f"y{op} = {node}" for op, node in NODES.items())
    model = parse(f"g ({INPUTS.replace('T[', element + '[')}) => ({element}[2,2] yAdd) {CONSTANTS} {{ {body} }}")
    nodes = oxinb.place(model, target=target).nodes.set_index("op")
    assert ((nodes["device"] == "directml") == (nodes["reason"] == "")).all()
    return nodes


@pytest.mark.parametrize("element", TYPES)
@pytest.mark.parametrize(("target", "level"), [("basic", 1.3), *((f"basic-{n}", n) for n in (1.0, 1.1, 1.2, 1.3))])
def test_every_row_of_basic_routes_as_published(target, level, element):
    def reason(op):
        if op in NOT_IN_BASIC:
            return "no-kernel"
        if element not in ("float", "float16") and not (element == "int32" and op in ALSO_INT32):
            return "type"
        return "level" if LEVELS.get(op, 1.0) > level else ""

    nodes = routed(element, target)
    assert nodes["reason"].to_dict() == {op: reason(op) for op in NODES}
    marked = set(nodes.index[nodes["detail"].str.contains("level not stated")])
    assert marked == {op for op in NODES if not reason(op) and op not in LEVELS}


@pytest.mark.parametrize("element", TYPES)
def test_oxionnx_takes_five_operators_in_float32(element):
    five = dict.fromkeys(("MatMul", "Add", "Mul", "Relu", "Sigmoid"), "" if element == "float" else "type")
    assert routed(element, "oxionnx")["reason"].to_dict() == dict.fromkeys(NODES, "no-kernel") | five


def test_the_rows_of_basic_are_the_published_ones():
    assert target_names() == ["oxionnx", "basic", "basic-1.0", "basic-1.1", "basic-1.2", "basic-1.3"]
    rows = {row.name: row for row in load_target("basic").rows}
    assert len(rows) == 23 and sum(row.level is None for row in rows.values()) == 13
    assert [rows[name].op for name in ("Conv2D", "MaxPool2D", "AvgPool2D", "LSTMCell")] == [
        "Conv",
        "MaxPool",
        "AveragePool",
        "",
    ]
    tiers = {tier: {name for name in rows if rows[name].tier == tier} for tier in ("advanced", "commonly used")}
    assert tiers["advanced"] == {"LayerNormalization", "LSTM", "GRU", "LSTMCell"}
    assert tiers["commonly used"] == {"MatMul", "Concat", "Reshape", "Slice", "ReduceMean", "ReduceSum"}
    lowest = load_target("basic-1.0")
    assert [lowest.says(op) for op in ("Div", "Exp", "Relu")] == ["no: needs level 1.1", "no", "float32, float16"]
    assert lowest.says("Relu", "com.example") == "no" and len({lowest, load_target(" Basic-1.0")}) == 1


@pytest.mark.parametrize("axes", [1, 3])
def test_other_numbers_of_spatial_axes_are_an_attribute(axes):
    ones = ",".join("1" * axes)
    model = parse(f"""g (float[1,1,{ones}] x) => (float[1,1,{ones}] z) {{
        y = Conv(x, x)  p = MaxPool<kernel_shape=[{ones}]>(y)  z = AveragePool<kernel_shape=[{ones}]>(p) }}""")
    nodes = oxinb.place(model, target="basic").nodes
    assert list(nodes["reason"]) == ["attribute"] * 3 and f"has {axes} spatial" in nodes["detail"][0]


CHAIN = """g (float[N,4] x) => (float[N,4] y) {
    two = Constant<value_float=2.0>()  a = Mul(x, two)  b = Tanh(a)  s = Shape(b)  c = Reshape(b, s)  y = Relu(c) }"""


def test_partitions_transfers_and_extraction():
    placement = oxinb.place(parse(CHAIN), target="oxionnx", shapes={"N": 2})
    assert (placement.source, placement.target) == ("predicted", "oxionnx")
    assert list(placement.partitions["device"]) == ["directml", "cpu", "directml"]
    assert dict(zip(placement.transfers["tensor"], placement.transfers["bytes"], strict=True)) == dict.fromkeys(
        "xacy", 32
    )
    nodes = placement.nodes.set_index("op")
    assert nodes["device"]["Constant"] == "removed" and not nodes["real_work"]["Shape"]
    x = np.arange(8, dtype=np.float32).reshape(2, 4)
    np.testing.assert_array_equal(oxinb.Session(placement.extract(0), "cpu").run({"x": x})["a"], 2 * x)


def test_a_model_that_no_runtime_loads_is_still_routed_and_has_no_directml_hazards():
    model = parse(
        "g (float[1,1,1,2,2] x) => (float[2] z) { y = MatMul(x, x)  u = my.Own(y)  z = Relu(u) }", imports=', "my" : 1'
    )
    placement = oxinb.place(model, target="basic")
    assert list(placement.nodes["reason"]) == ["", "no-kernel", ""] and placement.warnings.empty
    assert "type is unknown" in placement.nodes["detail"][2]


def test_every_view_names_the_target_and_its_caveats(tmp_path):
    oxinb.place(parse(CHAIN), target="oxionnx").save(tmp_path / "run.oxinb")
    placement = oxinb.load_run(tmp_path / "run.oxinb")
    charts = [chart.read_text("utf-8") for chart in placement.save_charts(tmp_path, format="svg")]
    for view in (repr(placement), placement._repr_html_(), graph_svg(placement), graph_html(placement), *charts):
        assert "oxionnx" in view and "planned" in view and "assumed" in view
        assert not any(words in view for words in ("DirectML takes", "to DirectML", ">DirectML<", '"DirectML"'))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"target": "basic", "observe": True}, "cannot be observed"),
        ({"target": "basic", "adapter_types": []}, "its own types"),
        ({"target": "oxionx"}, "Did you mean 'oxionnx'"),
        ({"target": ["Add"]}, "Got a list"),
    ],
)
def test_what_cannot_be_placed_says_why(options, message):
    with pytest.raises(oxinb.OxinbError, match=message):
        oxinb.place("sample:cnn", **options)


def test_the_command_takes_a_target(capsys):
    assert main(["place", "sample:cnn", "--target", "oxionnx", "--json", "--fail-on-fallback"]) == 1
    assert json.loads(capsys.readouterr().out)["target"] == "oxionnx"


def test_targets_side_by_side(tmp_path):
    oxinb.compare_targets(parse(CHAIN), ["oxionnx", "basic", "basic"], shapes={"N": 2}).save(tmp_path / "run.oxinb")
    both = oxinb.load_run(tmp_path / "run.oxinb")
    assert list(both.table["target"]) == ["oxionnx", "basic", "basic (3)"]
    assert both.table.loc[0, ["nodes", "taken", "partitions", "crossings", "bytes"]].tolist() == [5, 2, 2, 4, 128]
    assert both.operators.set_index("op").loc["Tanh"].tolist()[:2] == [
        "0 of 1 (no-kernel)",
        "1 of 1 (level not stated)",
    ]
    assert "planned routing" in both.summary and both.placements[0].provenance.recorded
    assert "planned routing" in both.report(tmp_path / "report.html").read_text("utf-8")


@pytest.mark.directml
def test_the_real_provider_stands_beside_the_tables():
    table = oxinb.compare_targets("sample:cnn").table.set_index("target")
    assert table["source"].to_dict() == {"oxionnx": "predicted", "basic": "predicted", "directml": "observed"}


def test_a_model_of_one_constant_and_awkward_names(tmp_path):
    empty = oxinb.compare_targets(parse("g () => (float y) { y = Constant <value_float = 1.0> () }"), "basic")
    assert "no node" in empty.summary and empty.save_charts(tmp_path) and empty._repr_html_()
    file = tmp_path / "mine.json"
    file.write_text(json.dumps({"name": " ".join(AWKWARD_NAMES[:2]), "operators": ["Relu"]}), "utf-8")
    both = oxinb.compare_targets(awkwardly_named(), file)
    (placement,) = both.placements
    assert both.save_charts(tmp_path) and placement.save_charts(tmp_path)
    assert "<script>alert" not in both._repr_html_() + graph_svg(placement) + graph_html(placement)


@pytest.mark.directml
def test_a_session_that_fails_is_not_folded_away_beside_other_targets():
    both = oxinb.compare_targets(case("reshape_allowzero"))
    failure = both.placements[-1]._failure
    assert failure and failure in said(both, Kind.FAILURE) and failure in repr(both)
