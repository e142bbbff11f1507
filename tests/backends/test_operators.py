import pytest
from matplotlib.figure import Figure
from onnxruntime.capi._pybind_state import get_all_operator_schema

import oxinb
from oxinb.backends.directml import support
from oxinb.backends.directml.facts import facts
from oxinb.backends.directml.kernels import directml_kernels
from oxinb.graph.operators import operator_key
from tests.helpers import AWKWARD_NAMES, parse


def first(search):
    return oxinb.operators(search).iloc[0]


def test_every_operator_is_there_with_a_line_and_a_category():
    table = oxinb.operators()
    known = {operator_key(s.domain, s.name) for s in get_all_operator_schema() if s.domain in ("", "ai.onnx.ml")}
    contributed = {key for key in directml_kernels().operators if key.rpartition(".")[0] == "com.microsoft"}
    assert sorted(map(operator_key, table["domain"], table["op"])) == sorted({*known, *contributed, "LSTMCell"})
    assert table["summary"].str.fullmatch(r"[^`<\n]*(<=? b[^`\n]*)?\.").all()
    assert table["summary"].str.len().between(10, 130).all()
    assert (table["category"] != "").all() and not table.isna().any(axis=None)
    assert not table["refuses"].str.contains("{", regex=False).any()
    assert set(facts().names) <= set(directml_kernels().operators)


@pytest.mark.parametrize(
    ("search", "op"),
    [
        *((name, "Mul") for name in ("mul", "Multiply", "DML_OPERATOR_ELEMENT_WISE_MULTIPLY", " MUL ")),
        ("conv2d", "Conv"),
        ("AvgPool2D", "AveragePool"),
        ("join", "Concat"),
        ("DML_OPERATOR_GEMM", "Gemm"),
        ("DML_ACTIVATION_RELU_OPERATOR_DESC", "Relu"),
        ("Add", "Add"),
        ("lstmcell", "LSTMCell"),
        ("determinant", "Det"),
    ],
)
def test_any_name_finds_it_first(search, op):
    assert first(search)["op"] == op


@pytest.mark.parametrize("search", ["zzz", "(((", *AWKWARD_NAMES])
def test_nothing_found_is_an_empty_table(search):
    found = oxinb.operators(search)
    assert found.empty and list(found) == list(oxinb.operators())


def test_what_a_row_says():
    conv = first("Conv")
    assert list(conv[["versions", "opsets", "falls_back_at", "tier"]]) == ["1, 11", "7 to 21", "22 to 25", "core"]
    assert list(conv[["dml_operator", "feature_level", "oxionnx"]]) == ["DML_OPERATOR_CONVOLUTION", "1_0", "no"]
    assert first("ConstantOfShape")["falls_back_at"] == "20, 23 to 25"
    assert "int8" in first("Relu")["types"].partition(";")[2] and first("Where")["types"] != "bool"
    assert "mode=cubic" in first("Resize")["refuses"] and "rank 4" in first("MatMul")["hazards"]
    assert first("MatMul")["pairing"] == "inferred" and first("Resize")["feature_level"].startswith("6_4")
    assert "matches no" in first("LSTMCell")["basic"] and "1.1" in first("Div")["basic-1.0"]


def test_changing_a_table_leaves_the_next_alone():
    table = oxinb.operators()
    table.loc[:, "op"] = "spoilt"
    assert first("Abs")["op"] == "Abs"


LOSS = "(float[2,4] x, int64[2] t) => (float y) { y = OP(x, t) }"
GRAPHS = {
    "GroupNormalization": "(float[1,4,3] x, float[4] s) => (float[1,4,3] y) { y = OP<num_groups=4>(x, s, s) }",
    "CenterCropPad": "(float[4,4] x) => (float[2,6] y) <int64[2] s = {2, 6}> { y = OP(x, s) }",
    "NegativeLogLikelihoodLoss": LOSS,
    "SoftmaxCrossEntropyLoss": LOSS,
}


@pytest.mark.parametrize("op", [*sorted({*facts().expanded, *facts().partly_expanded}), "Gelu", "Elu"])
def test_the_opsets_agree_with_placements(op):
    graph = GRAPHS.get(op, "(float[2,4] x) => (float[2,4] y) { y = OP(x) }").replace("OP", op)
    devices = {support.FALLS_BACK: {"cpu"}, support.PARTLY: {"cpu", "directml"}}
    states = support.opset_states(op)
    for opset, state in states.items():
        if states.get(opset - 1) != state or states.get(opset + 1) != state:
            counts = oxinb.place(parse(f"g {graph}", opset), observe=False).counts
            assert {name for name, nodes in counts.items() if nodes} == devices.get(state, {"directml"}), opset


def test_differences_from_the_basic_table():
    table = oxinb.basic_differences()

    def names(aspect):
        return set(table.loc[table["aspect"] == aspect, "name"])

    assert names("levels") == {"Div", "LSTM", "Softmax"}
    assert names("names") == {"Conv2D", "MaxPool2D", "AvgPool2D", "LSTMCell"}
    assert names("opsets") == {"Conv2D", "MaxPool2D", "AvgPool2D", "Reshape", "LSTM", "GRU"}
    assert {"Div", "Relu", "MaxPool2D"} <= names("types") and "Sigmoid" not in names("types")
    assert {"LSTM", "LayerNormalization", "Conv2D"} <= names("attributes")


def drawn(operators):
    ax = oxinb.plot_opsets(operators, Figure().subplots())
    return ax, [label.get_text() for label in ax.get_yticklabels()]


@pytest.mark.slow
def test_the_heat_map():
    ax, rows = drawn(["Conv2D", "relu"])
    assert rows == ["Conv", "Relu"]
    (crosses,) = (line for line in ax.lines if line.get_marker() == "x")
    assert crosses.get_xydata().tolist() == [[opset, 0] for opset in range(22, 26)]
    _, rows = drawn(None)
    assert {"Conv", "HardSwish", "TopK"} <= set(rows) and "Relu" not in rows
    assert "MaxPool" in drawn(oxinb.operators("pool"))[1]


@pytest.mark.parametrize("operators", ["Cnov", [], 3, [None], "ZipMap"])
def test_bad_operators_are_refused(operators):
    with pytest.raises(oxinb.OxinbError, match="default domain"):
        drawn(operators)


def test_the_widget_follows_its_search_box():
    widget = oxinb.explore_operators("Multiply")
    assert "DML_OPERATOR_ELEMENT_WISE_MULTIPLY" in widget._tabs.children[0].html
    listing, chart, differences = widget._tabs.children
    widget._search.value = "<script>"
    assert widget.table.empty and "<script>" not in listing.html
    widget._search.value = "Div"
    widget._tabs.selected_index = 1
    assert "image/png" in chart.html
    widget._tabs.selected_index = 2
    assert "level 1.1" in differences.html and "LSTM" not in differences.html


def test_every_directml_operator_has_its_feature_level():
    table = oxinb.operators().set_index("op")
    assert not table["feature_level"].str.contains("not known").any() and table["feature_level"]["GatherND"] == "3_0"
