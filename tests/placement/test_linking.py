"""The runtime fuses, folds, expands and renames; every row must still lead back to the file."""

import pytest

import oxinb
from tests.helpers import SOURCES, awkwardly_named, parse


@pytest.fixture(params=SOURCES)
def rows(request):
    def placed(model, **options):
        model = oxinb.load(model)
        names = model.nodes.set_index("id")["name"]
        nodes = oxinb.place(model, observe=request.param == "observed", **options).nodes
        return [(row.name, row.op, row.device, [names[each] for each in row.sources]) for row in nodes.itertuples()]

    return placed


def test_fused_and_folded_nodes(rows):
    model = parse("""g (float[2, 2] x) => (float[2, 2] y) <float[2, 2] w = {1, 2, 3, 4}, float[2] b = {1, 2}> {
        [fold] v = Neg(w) [same] i = Identity(x) [mm] m = MatMul(i, v) [bias] a = Add(m, b) [act] y = Relu(a) }""")
    assert rows(model) == [
        ("mm", "Gemm", "directml", ["mm", "bias"]),
        ("act", "Relu", "directml", ["act"]),
        ("fold", "Neg", "removed", ["fold"]),
        ("same", "Identity", "removed", ["same"]),
        ("bias", "Add", "removed", ["bias"]),
    ]


def test_expansions_of_one_operator_on_different_devices_are_told_apart(rows):
    model = parse("g (float[2] x, double[2] d) => (float[2] y, double[2] z) { [a] y = Mish(x) [b] z = Mish(d) }", 18)
    assert {row[:3] for row in rows(model) if row[1] == "Mul"} == {
        ("a/Mul", "Mul", "directml"),
        ("b/Mul", "Mul", "cpu"),
    }


def test_local_functions_lead_back_to_their_call(rows):
    model = parse(
        """g (float[2] x) => (float[2] y) { [first] a = local.F(x) [second] y = local.F(a) }
        <domain: "local", opset_import: ["" : 17]> F (p) => (q) { t = Exp(p) q = Neg(t) }""",
        imports=', "local" : 1',
    )
    assert [(op, sources) for _, op, _, sources in rows(model)] == [
        ("Exp", ["first"]),
        ("Neg", ["first"]),
        ("Exp", ["second"]),
        ("Neg", ["second"]),
    ]


def test_a_constant_branch_is_inlined(rows):
    model = parse("""g (float[2] x) => (float[2] y) <bool c = {1}> { [choose] y = If(c) <
        then_branch = t () => (float[2] a) { [taken] a = Exp(x) },
        else_branch = e () => (float[2] a) { [other] a = Neg(x) }> }""")
    assert {row[0]: row[2] for row in rows(model)} == {
        "taken": "directml",
        "choose": "removed",
        "other": "removed",
    }


def test_a_model_with_subgraphs_that_directml_refuses_is_still_placed(rows):
    model = parse("""g (float[1, 2, 3, 4, 4] x, bool c) => (float[1, 2, 3, 4, 4] y) {
        [same] i = Identity(x) [mm] m = MatMul(i, x) [choose] y = If(c) <
        then_branch = t () => (float[1, 2, 3, 4, 4] a) { [exp] a = Exp(m) },
        else_branch = e () => (float[1, 2, 3, 4, 4] b) { [neg] b = Neg(m) }> }""")
    assert [row[2] for row in rows(model)] == ["directml"] * 4 + ["removed"]


def test_every_row_may_be_removed():
    placement = oxinb.place(parse("g () => (float[1] y) <float[1] w = {1}> { y = Neg(w) }"))
    assert list(placement.nodes["device"]) == ["removed"]
    assert "folded" in placement.plot_operators().texts[0].get_text()


def test_pinning_folds_shape_arithmetic(rows):
    devices = {row[0]: row[2] for row in rows("sample:transformer", pin=True)}
    assert devices["head_size"] == "removed"
    assert {row[0]: row[2] for row in rows("sample:transformer", shapes={"batch": 2})}["head_size"] == "cpu"


def test_names_come_back_as_they_were(rows):
    model = awkwardly_named()
    model.graph.node[3].name = model.graph.node[2].name
    assert [row[0] for row in rows(model)] == [node.name for node in model.graph.node]


@pytest.mark.parametrize("in_a_branch", [False, True])
def test_float16_operators_and_casts_that_the_cpu_wheel_would_expand_or_cancel(rows, in_a_branch):
    nodes = (
        "[soft] a = Softmax(x) [wide] b = Cast<to=1>(a) [exp] c = Exp(b) [like] d = CastLike(c, x) [neg] out = Neg(d)"
    )
    if in_a_branch:
        other = "e () => (float16[2] z) { z = Abs(x) }"
        nodes = f"out2 = If(flag) <then_branch = t () => (float16[2] out) {{ {nodes} }}, else_branch = {other}>"
    model = parse(f"g (float16[2] x, bool flag) => (float16[2] out{'2' * in_a_branch}) {{ {nodes} }}", 18)
    expected = {"soft": "Softmax", "wide": "Cast", "exp": "Exp", "like": "CastLike", "neg": "Neg"}
    assert {row[:3] for row in rows(model) if row[0] in expected} == {(*each, "directml") for each in expected.items()}
