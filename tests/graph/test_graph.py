import pickle

import oxinb
from oxinb.model.model import graph_of
from tests.helpers import parse

MODEL = """g (float[N, 2] x, bool c) => (float[] y, float[] noisy) <float[2] w = {1, 2}> {
    k = Constant<value_floats = [3.0, 4.0]>()
    sum = Add(w, k)
    noise = RandomUniformLike(w)
    noisy = Mul(noise, sum)
    size = Shape(x)
    y = If(c) <
        then_branch = a () => (float[] first) { first = Mul(x, sum) },
        else_branch = b () => (float[] second) { second = Relu(x) }
    >
}"""


def graph():
    return graph_of(oxinb.load(parse(MODEL)))


def test_indexes_reach_into_bodies():
    found = graph()
    assert sorted((node.op_type, position) for node, position in found.consumers("sum")) == [("Mul", 1), ("Mul", 1)]
    assert found.producers["second"].op_type == "Relu" and found.is_output("second") and not found.is_read("size")
    assert found.only_consumer("noise").output == ["noisy"] and found.only_consumer("sum") is None


def test_constants_stop_at_random_nodes_and_at_unknown_shapes():
    found = graph()
    assert found.constants == {"w", "k", "sum"}
    assert found.folded(lambda _: True) == {"w", "k", "sum", "size"}
    assert (found.elements("k"), found.elements("sum")) == ([3, 4], [])


def test_sizes_follow_the_shapes_that_are_fed():
    found = graph()
    assert [found.with_shapes({"x": (rows, 2)}).sized["second"].shape for rows in (5, 7)] == [(5, 2), (7, 2)]
    assert found.declared["second"].shape is None


def test_a_pickle_holds_no_index():
    found = graph()
    before = pickle.dumps(found)
    assert found.by_id and found.declared and pickle.dumps(found) == before
    assert pickle.loads(before).digest == found.digest
