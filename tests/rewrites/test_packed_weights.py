"""Weights that lie on the quantiser's grid lose nothing, so any difference is a fault of the form."""

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import oxinb
from oxinb.model.model import graph_of
from oxinb.rewrites.packed_weights import packable, with_packed
from oxinb.runtime.usage import usage_of
from tests.helpers import parse


def on_grid(shape, dtype):
    """Eighths from -1 to 7/8, with a -1 in every run of four along any axis."""
    values = np.random.default_rng(0).integers(-7, 8, shape)
    return (np.where(np.indices(shape).sum(axis=0) % 4 == 0, -8, values) / 8).astype(dtype)


# The graph, and the shape of its weight w. T is the type of float.
FORMS = {
    "product": ("(T[N, 5, 96] x) => (T[N, 5, 24] y) {y = MatMul(x, w)}", (96, 24)),
    "partial block": ("(T[N, 44] x) => (T[N, 31] y) {y = MatMul(x, w)}", (44, 31)),
    "fixed batch": ("(T[2, 3, 5, 44] x) => (T[2, 3, 5, 31] y) {y = MatMul(x, w)}", (44, 31)),
    "vector": ("(T[64] x) => (T[24] y) {y = MatMul(x, w)}", (64, 24)),
    "on the left": ("(T[64, N] x) => (T[24, N] y) {y = MatMul(w, x)}", (24, 64)),
    "batched": ("(T[2, N, 32] x) => (T[2, N, 48] y) {y = MatMul(x, w)}", (2, 32, 48)),
    "gemm": (
        "(T[N, 64] x, T[24] b) => (T[N, 24] y) {y = Gemm <transB = 1, alpha = 0.5, beta = 2.0> (x, w, b)}",
        (24, 64),
    ),
    "table": ("(int64[N, 3] ids) => (T[N, 3, 96] y) {y = Gather(w, ids)}", (50, 96)),
    "narrow table": ("(int64[2, N, 3] ids) => (T[2, N, 3, 20] y) {y = Gather(w, ids)}", (60, 20)),
    "one row": ("(int64 ids) => (T[64] y) {y = Gather(w, ids)}", (50, 64)),
    "tied": (
        "(int64[N, 3] ids) => (T[N, 3, 50] y) "
        "{e = Gather(w, ids) same = Identity(w) t = Transpose(same) y = MatMul(e, t)}",
        (50, 64),
    ),
    "both ways": ("(T[N, 32] x) => (T[N, 32] y) {h = MatMul(x, w) t = Transpose(w) y = MatMul(h, t)}", (32, 48)),
    "convolution": ("(T[1, 8, N, 6] x) => (T[1, 16, N, 6] y) {y = Conv <pads = [1, 1, 1, 1]> (x, w)}", (16, 8, 3, 3)),
    "recurrent": ("(T[N, 1, 16] x) => (T[N, 1, 1, 16] y) {y = LSTM <hidden_size = 16> (x, w, w)}", (1, 64, 16)),
    "branches": (
        """(T[N, 64] x, bool c) => (T[N, 24] y) {y = If (c) <then_branch = a () => (T[N, 24] p) {p = MatMul(x, w)},
        else_branch = b () => (T[N, 24] q) {n = Neg(x) q = MatMul(n, w)}>}""",
        (64, 24),
    ),
}


def model(form, dtype="float32", opset=17):
    text, shape = FORMS[form]
    proto = parse("g " + text.replace("T[", "float[" if dtype == "float32" else f"{dtype}["), opset)
    proto.graph.initializer.append(numpy_helper.from_array(on_grid(shape, dtype), "w"))
    return proto


def packed(proto, bits):
    return with_packed(graph_of(oxinb.load(proto)), {"w": bits})


def outputs(proto, provider, size=4):
    random, feeds = np.random.default_rng(1), {}
    for name, declared in graph_of(oxinb.load(proto)).inputs.items():
        shape = [dim if isinstance(dim, int) else size for dim in declared.dims]
        values = random.integers(-50, 50, shape) if name == "ids" else random.normal(size=shape) / 4
        feeds[name] = np.asarray(values, declared.name)
    with oxinb.Session(proto, provider, fallback=False) as session:
        return session.run(feeds)["y"].astype(np.float32)


def check(before, after, provider, dtype="float32"):
    wanted = outputs(before, "cpu")
    assert np.abs(outputs(after, provider) - wanted).max() <= (1e-4 if dtype == "float32" else 2e-2) * wanted.std()


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_keeps_its_values_and_stores_the_weight_once(form, bits, dtype):
    before = model(form, dtype)
    check(before, after := packed(before, bits), "cpu", dtype)
    onnx.checker.check_model(after)
    stored = sum(len(tensor.raw_data) for tensor in after.graph.initializer)
    assert stored == packable(graph_of(oxinb.load(before)))["w"].size(bits) < len(before.graph.initializer[0].raw_data)


@pytest.mark.parametrize(("bits", "error"), [(8, 0.01), (4, 0.15)])
@pytest.mark.parametrize("form", ["product", "gemm", "table", "convolution"])
def test_each_row_has_scales_of_its_own(form, bits, error):
    before, shape, random = model(form), FORMS[form][1], np.random.default_rng(0)
    sizes = 10.0 ** random.uniform(-3, 3, shape[-1] if form == "product" else shape[:1] + (1,) * (len(shape) - 1))
    before.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.float32(random.normal(size=shape) * sizes), "w"))
    wanted, got = outputs(before, "cpu", 64), outputs(packed(before, bits), "cpu", 64)
    others = {"product": (0, 1), "gemm": 0, "table": 2, "convolution": (0, 2, 3)}[form]
    assert np.sqrt(((got - wanted) ** 2).sum(others) / (wanted**2).sum(others)).max() < error


@pytest.mark.parametrize("opset", [7, 10, 21])
@pytest.mark.parametrize("form", ["partial block", "narrow table", "convolution"])
def test_other_opsets(form, opset):
    before = model(form, opset=opset)
    check(before, packed(before, 4), "cpu")


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize(("bits", "dtype", "opset"), [(8, "float32", 21), (4, "float16", 17)])
@pytest.mark.parametrize("form", FORMS)
def test_directml_runs_each_form_itself(form, bits, dtype, opset):
    before = model(form, dtype, 17 if form == "branches" else opset)
    check(before, after := packed(before, bits), "directml", dtype)
    assert oxinb.place(after).causes.empty


@pytest.mark.parametrize("opset", [7, 17])
@pytest.mark.parametrize("form", ["tied", "convolution"])
def test_the_runtime_does_not_widen_them_when_it_loads_the_model(form, opset, tmp_path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "loaded.onnx")
    after = packed(model(form, opset=opset), 4)
    onnxruntime.InferenceSession(after.SerializeToString(), options, ["CPUExecutionProvider"])
    loaded = onnx.load(tmp_path / "loaded.onnx").graph.initializer
    assert sum(numpy_helper.to_array(tensor).nbytes for tensor in loaded) < np.prod(FORMS[form][1]) * 4 / 3


@pytest.mark.slow
@pytest.mark.directml
def test_directml_widens_one_weight_at_a_time():
    layers = " ".join(f"x{at + 1} = Conv <pads = [1, 1, 1, 1]> (x{at}, w{at})" for at in range(12))
    before = parse(f"g (float[N, 256, 1, 1] x0) => (float[N, 256, 1, 1] x12) {{{layers}}}")
    weight = on_grid((256, 256, 3, 3), "float32") / 16
    before.graph.initializer.extend(numpy_helper.from_array(weight, f"w{at}") for at in range(12))
    graph = graph_of(oxinb.load(before))
    after = with_packed(graph, dict.fromkeys(packable(graph), 8))
    with oxinb.Session(after, "directml", fallback=False) as session:
        session.run()
        assert usage_of(session._runner().session).gpu_mb < 0.8 * before.ByteSize() / 1e6


@pytest.mark.directml
def test_directml_does_not_widen_a_weight_for_each_item_of_a_batch():
    before = parse("g (float[N, S, 1024] x) => (float[N, S, 1024] y) {y = MatMul(x, w)}")
    before.graph.initializer.append(numpy_helper.from_array(on_grid((1024, 1024), "float32"), "w"))
    with oxinb.Session(packed(before, 8), "directml", fallback=False) as session:
        session.run({"x": np.ones((16, 2, 1024), np.float32)})
        assert usage_of(session._runner().session).gpu_mb < 20  # sixteen copies take 67


def test_a_constant_node_is_a_weight_too():
    before = model("product")
    before.graph.node.insert(0, onnx.helper.make_node("Constant", [], ["w"], value=before.graph.initializer.pop()))
    check(before, after := packed(before, 8), "cpu")
    assert after.ByteSize() < before.ByteSize() / 2


def test_weights_that_are_read_otherwise_or_can_be_overridden_are_left():
    added, shown, default = model("product"), model("product"), model("product")
    added.graph.node.append(onnx.helper.make_node("Relu", ["w"], ["z"]))
    for values in (shown.graph.output, default.graph.input):
        values.append(onnx.helper.make_tensor_value_info("w", onnx.TensorProto.FLOAT, (96, 24)))
    assert not any(packable(graph_of(oxinb.load(proto))) for proto in (added, shown, default))


def test_a_weight_with_an_infinity_is_left():
    before = model("table")
    before.graph.initializer[0].CopyFrom(numpy_helper.from_array(np.full((50, 96), -np.inf, np.float32), "w"))
    assert packed(before, 8).graph.initializer == before.graph.initializer
