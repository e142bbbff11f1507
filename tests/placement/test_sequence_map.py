"""The runtime optimises a SequenceMap's body, places the rest of the graph, and only then expands the node."""

import pytest

import oxinb
from benchmarks.prediction import disagreement
from tests.helpers import SOURCES, parse

_HALF = "h = Cast <to = 10> (a) t = Tanh(h) f = Cast <to = 1> (t)"
BODIES = {
    "plain": ("r = Relu(a)", []),
    "folded": ("u = Neg(w) i = Identity(a) r = Add(i, u)", ["Identity", "Neg"]),
    "merged": ("p = Neg(a) q = Neg(a) d = Dropout(q) r = Add(p, d)", ["Dropout", "Neg"]),
    "float16": (f"{_HALF} r = Identity(f)", ["Identity"]),
    "casts": (f"{_HALF} d = Cast <to = 11> (f) q = Sqrt(d) r = Cast <to = 1> (q)", []),
    "shapes": ("c = Cast <to = 1> (a) s = Shape(c) k = Abs(s) r = Reshape(c, k)", ["Cast"]),
}


def mapping(body):
    return parse(f"""g (float[3, 4] x) => (float[1, 4] y) <float w = {{2}}, int64 first = {{0}}> {{
        rows = SplitToSequence(x)
        m = SequenceMap(rows) <body = b (float[A, 4] a) => (float[A, 4] r) {{ {body} }}>
        y = SequenceAt(m, first) }}""")


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize(("body", "removed"), BODIES.values(), ids=BODIES)
def test_the_body_is_optimised(body, removed, source):
    nodes = oxinb.place(mapping(body), observe=source == "observed").nodes
    assert sorted(nodes.loc[nodes["device"] == "removed", "op"]) == removed


@pytest.mark.directml
@pytest.mark.parametrize("name", BODIES)
def test_the_prediction_is_the_observation(name):
    assert disagreement(mapping(BODIES[name][0])) == []
