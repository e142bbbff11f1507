from dataclasses import replace

import pytest

import oxinb
from oxinb.views.graph.details import node_details
from oxinb.views.graph.network import Network
from tests.helpers import parse


def place(graph, opset=17, **options):
    return oxinb.place(parse(f"g {graph}", opset), observe=False, **options)


def describe(graph, opset=17):
    return place(graph, opset).descriptor("n0")


def sizes(descriptor):
    return {name: value["Sizes"] for name, value in descriptor.fields.items() if isinstance(value, dict)}


@pytest.mark.parametrize(("op", "name"), [("Add", "ADD"), ("Mul", "MULTIPLY")])
def test_broadcasting_is_done_with_strides(op, name):
    found = describe(f"(float16[2,3,4] a, float16[2,1,4] b) => (float16[2,3,4] y) {{ y = {op}(a, b) }}")
    assert found.operator == f"DML_OPERATOR_ELEMENT_WISE_{name}"
    assert found.struct == f"DML_ELEMENT_WISE_{name}_OPERATOR_DESC"
    assert list(found.fields) == ["ATensor", "BTensor", "OutputTensor"]
    tensor = {"DataType": "DML_TENSOR_DATA_TYPE_FLOAT16", "DimensionCount": 4, "Sizes": [1, 2, 3, 4]}
    assert found.fields["ATensor"] == tensor | {"Strides": None}
    assert found.fields["BTensor"] == tensor | {"Strides": [0, 4, 0, 1]}
    assert "not captured" in repr(found)


def test_a_one_dimensional_conv_is_widened():
    found = describe("""(float[2,4,9] x, float[6,2,3] w, float[6] b) => (float[2,6,4] y) {
        y = Conv<group=2, strides=[2], dilations=[2], pads=[1,2]>(x, w, b) }""")
    assert list(sizes(found).values()) == [[2, 4, 1, 9], [6, 2, 1, 3], [1, 6, 1, 1], [2, 6, 1, 4]]
    assert list(found.fields.items())[4:] == [
        ("Mode", "DML_CONVOLUTION_MODE_CROSS_CORRELATION"),
        ("Direction", "DML_CONVOLUTION_DIRECTION_FORWARD"),
        ("DimensionCount", 2),
        ("Strides", [1, 2]),
        ("Dilations", [1, 2]),
        ("StartPadding", [0, 1]),
        ("EndPadding", [0, 2]),
        ("OutputPadding", [0, 0]),
        ("GroupCount", 2),
        ("FusedActivation", None),
    ]


@pytest.mark.parametrize(
    ("mode", "start", "end"),
    [("SAME_UPPER", [0, 1], [1, 2]), ("SAME_LOWER", [1, 2], [0, 1]), ("VALID", [0, 0], [0, 0])],
)
def test_auto_pad_is_worked_out(mode, start, end):
    fields = describe(f"""(float[1,1,8,7] x, float[1,1,3,4] w) => (float[1,1,H,W] y) {{
        y = Conv<auto_pad="{mode}", strides=[2,2]>(x, w) }}""").fields
    assert (fields["StartPadding"], fields["EndPadding"], fields["BiasTensor"]) == (start, end, None)


def test_batch_normalization_puts_its_vectors_on_the_channel_axis():
    found = describe("""(float[2,3,5] x, float[3] s, float[3] b, float[3] m, float[3] v) => (float[2,3,5] y) {
        y = BatchNormalization<epsilon=0.001>(x, s, b, m, v) }""")
    vectors = [(f"{name}Tensor", [1, 3, 1, 1]) for name in ("Mean", "Variance", "Scale", "Bias")]
    assert list(sizes(found).items()) == [("InputTensor", [2, 3, 5, 1]), *vectors, ("OutputTensor", [2, 3, 5, 1])]
    assert (found.fields["Spatial"], found.fields["Epsilon"]) == (True, 0.001)


@pytest.mark.parametrize(("opset", "axis", "axes"), [(11, 1, [2, 3]), (13, 1, [2]), (11, -1, [3]), (13, -1, [3])])
def test_softmax_takes_all_later_axes_before_opset_13(opset, axis, axes):
    placement = place(f"(float[2,3,4] x) => (float[2,3,4] y) {{ y = Softmax<axis={axis}>(x) }}", opset)
    found = placement.descriptor("n0")
    assert found.operator == "DML_OPERATOR_ACTIVATION_SOFTMAX1"
    assert (found.fields["AxisCount"], found.fields["Axes"]) == (len(axes), axes)


@pytest.mark.parametrize(
    ("node", "name", "fields"),
    [
        ("Relu(x)", "ACTIVATION_RELU", {}),
        ("LeakyRelu<alpha=0.3>(x)", "ACTIVATION_LEAKY_RELU", {"Alpha": 0.3}),
        ("MaxPool<kernel_shape=[2,3]>(x)", "MAX_POOLING", {"WindowSize": [2, 3], "Strides": [1, 1]}),
        ("GlobalAveragePool(x)", "AVERAGE_POOLING", {"WindowSize": [6, 8], "IncludePadding": False}),
        ("MaxPool<kernel_shape=[2,2], dilations=[2,2]>(x)", "MAX_POOLING2", None),
        ("Mod<fmod=1>(x, x)", "ELEMENT_WISE_MODULUS_TRUNCATE", {}),
        ("Concat<axis=0>(x, x)", "JOIN", None),
    ],
)
def test_other_operators(node, name, fields):
    found = describe(f"(float[1,2,6,8] x) => (float[A,B,C,D] y) {{ y = {node} }}")
    assert found.operator == f"DML_OPERATOR_{name}"
    if fields is None:
        assert not found.fields and "Only the name" in repr(found)
    else:
        assert fields.items() <= found.fields.items() and next(iter(sizes(found).values())) == [1, 2, 6, 8]


def test_a_saved_placement_gives_the_same_by_name_or_id(tmp_path):
    live = oxinb.place("sample:cnn", observe=False)
    live.save(tmp_path / "cnn.oxinb")
    saved = oxinb.load_run(tmp_path / "cnn.oxinb")
    for conv in live.nodes.query("op == 'Conv'").itertuples():
        assert saved.descriptor(conv.name) == live.descriptor(conv.id)
    assert saved.descriptor(conv.name).fields["GroupCount"] >= 1


@pytest.mark.parametrize(
    ("shape", "expected"), [("[2, max(a, min(b, c)), ?]", [1, 2, None, None]), ("[]", [1] * 4), ("unknown", None)]
)
def test_a_placement_saved_without_dims_has_its_sizes(shape, expected, tmp_path, monkeypatch):
    live = place("(float[2] x) => (float[2] y) { y = Relu(x) }")
    with monkeypatch.context() as patch:
        patch.setattr("oxinb.results.archive.VERSION", 2)
        replace(live, _values=live._values.drop(columns="dims").assign(shape=shape)).save(tmp_path / "p.oxinb")
    assert sizes(oxinb.load_run(tmp_path / "p.oxinb").descriptor("n0"))["InputTensor"] == expected


def test_a_node_in_a_body_sees_outer_values():
    placement = place("""(bool c, float[2,3] x) => (float[2,3] y) { y = If(c) <
        then_branch = a () => (float[2,3] p) { p = Relu(x) }, else_branch = b () => (float[2,3] q) { q = Neg(x) }> }""")
    (relu,) = placement.nodes.query("op == 'Relu'")["id"]
    assert sizes(placement.descriptor(relu)) == {"InputTensor": [1, 1, 2, 3], "OutputTensor": [1, 1, 2, 3]}


MIXED = """(float[3,3] x) => (float y, int64[2] s) {
    [act] a = Relu(x) [same] b = Identity(a) [det] y = Det(b) [where] i = NonZero(x) [shape] s = Shape(i) }"""


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("det", "runs on the CPU"),
        ("same", "is removed"),
        ("shape", "answered on the host"),
        ("acts", "no node 'acts'.*nearest: 'act'"),
        (3, "name or id"),
    ],
)
def test_nodes_without_a_descriptor(node, message):
    with pytest.raises(oxinb.OxinbError, match=message):
        place(MIXED).descriptor(node)


def test_a_shared_name_asks_for_an_id():
    model = parse("g (float[2] x) => (float[2] y) { [twin] a = Relu(x) [twin] y = Neg(a) }")
    with pytest.raises(oxinb.OxinbError, match="'n0' and 'n1'"):
        oxinb.place(model, observe=False).descriptor("twin")


def panel(placement, node_id):
    network = Network(placement)
    return dict(node_details(network, network.position[node_id], {}))


def test_the_panel_shows_it_for_directml_nodes_only():
    placement = place(MIXED)
    rows = dict(panel(placement, "n0")["DirectML descriptor"])
    assert rows["InputTensor"] == "DML_TENSOR_DATA_TYPE_FLOAT32, Sizes [1, 1, 3, 3]" and "not captured" in rows[""]
    assert "DirectML descriptor" not in panel(placement, "n2")


def test_oxionnx_has_none():
    placement = place(MIXED, target="oxionnx")
    with pytest.raises(oxinb.OxinbError, match="no DirectML descriptors"):
        placement.descriptor("act")
    assert "DirectML descriptor" not in panel(placement, "n0")
