"""`Placement.memory`, which runs nothing."""

import numpy as np
import pytest

import oxinb
from benchmarks.memory import stack_of_products
from oxinb.views.graph.colouring import MEMORY, colourings
from oxinb.views.graph.network import Network
from tests.helpers import parse
from tests.stateful import decoder, with_weights

MIB = 2**20 / 1e6
# With n = 1024, x and y take 1 MiB, and a to c 4 MiB each. All three are alive at the Add.
BULGE = """g (float[n, 256] x) => (float[n, 256] y) {
    a = MatMul(x, up) b = Sin(a) [sum] c = Add(a, b) y = MatMul(c, down)}"""


def bulge():
    return with_weights(parse(BULGE), up=(256, 1024), down=(1024, 256))


def parts(model, **options):
    return dict(oxinb.place(model, observe=False, **options).memory.to_numpy())


@pytest.mark.parametrize(("rows", "activations"), [(1024, 14), (2048, 28), (1025, 28)])
def test_activations_are_the_rounded_buffers_at_their_peak(rows, activations):
    expected = {"weights": 2 * MIB, "activations": activations * MIB, "cache": 0}
    assert parts(bulge(), shapes={"x": (rows, 256)}) == pytest.approx(expected)


def test_depth_adds_weights_and_no_activations():
    shallow, deep = (parts(stack_of_products(layers, 256), shapes={"x0": (1024, 256)}) for layers in (2, 8))
    assert deep == pytest.approx(shallow | {"weights": 4 * shallow["weights"]})


def test_what_stays_on_the_cpu_is_not_counted():
    graph = "g (float[1, 64, 8, 8] x) => (y) {c = Conv(x, w) y = Sigmoid(c)}"
    taken, refused = (parts(with_weights(parse(graph, opset), w=(64, 64, 1, 1))) for opset in (21, 22))
    assert (taken["weights"], refused["weights"]) == (64 * 64 * 4 / 1e6, 0)


def test_the_cache_is_its_past_and_its_present():
    model = oxinb.load(decoder())
    for length in (16, 1000):
        run = oxinb.place(model, observe=False, shapes={"past": length})
        pasts = [shape for name, shape in run.shapes.items() if name.startswith("past")]
        new = run.shapes["input_ids"][1]
        expected = sum(np.prod(shape) * 4 * (2 * length + new) / length for shape in pasts) / 1e6
        assert expected > 0 and dict(run.memory.to_numpy())["cache"] == pytest.approx(expected)


def test_the_summary_and_the_graph_show_the_peak_also_once_saved(tmp_path):
    oxinb.place(bulge(), observe=False, shapes={"x": (1024, 256)}).save(tmp_path / "placed.oxinb")
    placement = oxinb.load_run(tmp_path / "placed.oxinb")
    assert "'sum'" in placement.summary
    network = Network(placement)
    (colouring,) = (each for each in colourings(network, {}) if each["title"] == MEMORY)
    assert [float(text.split()[0]) for text in colouring["values"]] == pytest.approx(
        np.array([5, 9, 13, 6]) * MIB, abs=1e-3
    )
    assert network.rows[np.argmax(colouring["entries"])].name == "sum"


@pytest.mark.parametrize(
    ("op", "gates", "directions", "measured"),
    [("LSTM", 4, 1, 0.1), ("LSTM", 4, 2, 8.4), ("GRU", 3, 1, 4.2), ("GRU", 3, 2, 8.4), ("RNN", 1, 2, 0.1)],
)
def test_some_recurrent_layers_keep_a_buffer_as_large_as_their_weights(op, gates, directions, measured):
    """`measured` is what DirectML took beyond the weights."""
    direction = "bidirectional" if directions == 2 else "forward"
    model = parse(f'g (float[t, 1, 512] x) => (y) {{y = {op}<hidden_size=256, direction="{direction}">(x, w, r)}}')
    model = with_weights(model, w=(directions, 256 * gates, 512), r=(directions, 256 * gates, 256))
    assert parts(model, shapes={"x": (3, 1, 512)})["activations"] == pytest.approx(measured, abs=0.2)


@pytest.mark.slow
@pytest.mark.directml
def test_the_estimate_is_near_what_directml_takes():
    model = parse("g (float[n] x) => (y) <int64[2] s = {1500, 1}> {e = Expand(x, s) a = Sin(e) y = ReduceMax(a)}")
    run = oxinb.compare(model, ["directml"], shapes={"x": (3000,)}, seconds=0, trials=1)
    assert run.placement.memory["mb"].sum() == pytest.approx(run.latency["gpu_mb"][0], rel=0.15)
