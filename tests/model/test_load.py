import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import oxinb
from oxinb.paths import bundled
from scripts.make_samples import samples
from tests.helpers import case, parse

CHAIN = "g (float[2] x) => (float[2] y) { a = Relu(x) b = Neg(a) c = Abs(a) d = Add(b, c) y = Exp(d) }"


def test_every_source_gives_the_same_model():
    path = bundled("data") / "samples" / "cnn.onnx"
    sources = [path, str(path), f'"{path}"', path.read_bytes(), onnx.load(path), "sample:cnn"]
    tables = [oxinb.load(source).nodes for source in sources]
    assert all(table.equals(tables[0]) for table in tables)
    assert list(tables[0]["name"][:2]) == ["conv1", "relu1"]


def test_hub_address(public):
    public("minilm")
    model = oxinb.load("hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx")
    assert list(model.inputs["name"]) == ["input_ids", "attention_mask", "token_type_ids"]


def test_the_callers_proto_is_not_changed():
    proto = parse(CHAIN)
    before = proto.SerializeToString()
    oxinb.Session(proto, "cpu").run()
    assert proto.SerializeToString() == before


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("sample:nope", "'cnn'"),
        ("no/such/file.onnx", "No such file|not found|cannot find"),
        ("hf://only", "ORG/REPO/PATH"),
        ("https://example.invalid/m.onnx", "web address"),
        (42, "not int"),
    ],
)
def test_bad_sources_say_what_would_work(source, words):
    with pytest.raises(oxinb.OxinbError, match=words):
        oxinb.load(source)


@given(st.permutations(range(5)), st.lists(st.sampled_from(["", "same", "n1", 'a"b']), min_size=5, max_size=5))
def test_order_and_names_of_nodes_do_not_matter(order, names):
    proto = parse(CHAIN)
    nodes = [onnx.NodeProto.FromString(proto.graph.node[index].SerializeToString()) for index in order]
    for node, name in zip(nodes, names, strict=True):
        node.name = name
    del proto.graph.node[:]
    proto.graph.node.extend(nodes)
    model = oxinb.load(proto)
    assert model.nodes["id"].is_unique
    assert set(filter(None, names)) <= set(model.nodes["name"])
    np.testing.assert_allclose(oxinb.Session(model, "cpu").run({"x": [1.0, -1.0]})["y"], [1, 1])


def test_subgraph_nodes_are_keyed_by_their_graph():
    nodes = oxinb.load(case("loop_slice_add")).nodes.set_index("name")
    assert nodes.loc["slice_1", "graph"] == f"main/{nodes.loc['loop_1', 'id']}:body"


def test_repr_shows_inputs_outputs_opsets_and_operators():
    page = oxinb.load("sample:cnn")._repr_html_()
    assert all(part in page for part in ("image", "[batch, 3, 64, 64]", "scores", "ai.onnx 17", "Conv 3"))


def test_samples_are_what_their_script_makes():
    for name, proto in samples().items():
        assert onnx.load(bundled("data") / "samples" / f"{name}.onnx") == proto
