import oxinb
from oxinb.model.model import graph_of
from oxinb.rewrites.rule import Rule
from tests.helpers import parse


def subtract_from_zero(patch):
    node = patch.site.node
    patch.add("Sub", patch.constant(0, "float32"), node.input[0], to=node.output[0])


RULE = Rule("no-neg", "Neg", subtract_from_zero, "Write Neg as Sub ({}).", lambda site: site.rank() == 1)
MODEL = """g (float[2] x, float[2, 2] m, bool c) => (float[2] y, float[2, 2] z) {
    a = Neg(x)
    z = Neg(m)
    y = If(c) <
        then_branch = t () => (float[2] first) { first = Neg(a) },
        else_branch = e () => (float[2] second) { second = Abs(a) }
    >
}"""


def test_a_rule_replaces_what_matches_in_bodies_too():
    graph = graph_of(oxinb.load(parse(MODEL)))
    before, change = graph.proto.SerializeToString(), RULE.apply(graph)
    producers = graph.derive(change.proto).producers
    assert [producers[name].op_type for name in ("a", "z", "first")] == ["Sub", "Neg", "Sub"]
    assert change.description == "Write Neg as Sub (2 nodes)." and graph.proto.SerializeToString() == before


def test_ids_narrow_a_rule_and_never_widen_it():
    graph = graph_of(oxinb.load(parse(MODEL)))
    assert "(1 node)" in RULE.apply(graph, ["n0", "n1"]).description
    assert RULE.apply(graph, ["n1"]) is None and RULE.apply(graph, []) is None
