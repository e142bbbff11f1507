import pytest

import oxinb
from benchmarks.prediction import disagreement, memcpy_counts
from benchmarks.random_graphs import random_model
from oxinb.backends.directml.kernels import DIRECTML_TABLE
from oxinb.runtime import host
from scripts.make_kernel_table import table_text
from tests.helpers import CASES, case, parse


@pytest.mark.directml
def test_the_kernel_table_is_the_wheels():
    assert DIRECTML_TABLE.read_text("utf-8") == table_text(), "Run python -m scripts.make_kernel_table"


@pytest.mark.slow
@pytest.mark.directml
def test_prediction_equals_observation_on_random_graphs():
    outcomes = {seed: disagreement(random_model(seed)) for seed in range(60)}
    assert sum(found is not None for found in outcomes.values()) > 40
    assert {seed: found for seed, found in outcomes.items() if found} == {}


@pytest.mark.directml
@pytest.mark.parametrize(
    ("graph", "opset"),
    [
        ("(float[2, 3] x, int64[2] t) => (float y) { y = SoftmaxCrossEntropyLoss(x, t) }", 13),
        ("(float16[2, 3] x) => (float16[2, 3] y) { y = Gelu(x) }", 20),
        ("(float16[2, 3] x) => (float16[2, 3] y) { y = Mish(x) }", 22),
        ("(float[1, 4, 2] x, float[4] s) => (float[1, 4, 2] y) { y = GroupNormalization<num_groups=2>(x, s, s) }", 21),
        ("(float16[1, 1, 2, 2] x, float16[1, 2, 2, 2] g) => (float16[1, 1, 2, 2] y) { y = GridSample(x, g) }", 16),
        ("(optional(seq(float)) s) => (bool y) { has = OptionalHasElement(s) y = Not(has) }", 17),
        ("(float[2] x, int64 i) => (float[2] y) { s = SequenceConstruct(x, x) y = SequenceAt(s, i) }", 17),
        (
            "(float[2, 2] x, int8[2, 2] w) => (int32[2, 2] y) {"
            " q, s, z = DynamicQuantizeLinear(x) y = MatMulInteger(q, w, z) }",
            13,
        ),
        (
            "(float[1, 2, 4] x, float[4, 12] w, float[12] b) => (float[1, 2, 4] y) {"
            " y = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, w, b) }",
            17,
        ),
    ],
)
def test_prediction_equals_observation_on_rarer_operators(graph, opset):
    assert disagreement(parse(f"g {graph}", opset, ', "com.microsoft" : 1')) == []


@pytest.mark.directml
@pytest.mark.parametrize("name", [name for name in CASES if CASES[name]["outcome"] == "agrees"])
def test_predicted_copies_are_the_runtimes_memcpy_nodes(name):
    predicted, real = memcpy_counts(oxinb.load(case(name)))
    assert predicted == real


def test_prediction_never_starts_the_directml_worker(monkeypatch):
    monkeypatch.setenv("OXINB_DIRECTML_PYTHON", "never-started")
    assert oxinb.place("sample:cnn", observe=False).source == "predicted"
    assert oxinb.compare("sample:cnn", ["cpu"], seconds=0).placement.source == "predicted"
    assert not any("never-started" in command for _, command, _ in host._hosts)


def test_without_directml_place_predicts_unless_told_to_observe(no_directml):
    placement = oxinb.place("sample:cnn")
    assert placement.source == "predicted" and "predicted" in repr(placement) and not placement.provenance.adapters
    with pytest.raises(oxinb.OxinbError, match="cannot be observed"):
        oxinb.place("sample:cnn", observe=True)


def test_an_adapter_without_a_type():
    nodes = oxinb.place(case("matmul_double"), adapter_types=["float16"]).nodes.set_index("op")
    assert (nodes["reason"]["Transpose"], "lacks float64" in nodes["detail"]["Transpose"]) == ("type", True)
    with pytest.raises(oxinb.OxinbError, match="'double'"):
        oxinb.place("sample:cnn", adapter_types=["double"])


@pytest.mark.directml
def test_devices_probes_the_adapters_types():
    assert "float16" in oxinb.devices().query("default")["types"].item()
