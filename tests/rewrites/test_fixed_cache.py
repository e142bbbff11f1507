"""The static graphs and their loop, on the CPU, against the model with its growing cache."""

import json
import runpy

import numpy as np
import onnxruntime
import pytest
from onnx import numpy_helper
from onnx.parser import parse_model

import oxinb
from oxinb.model.code.render import generator_code
from oxinb.model.inputs.state import state_of
from oxinb.model.model import graph_of
from oxinb.rewrites.fixed_cache.build import fix_cache
from oxinb.rewrites.rule import CannotFix
from oxinb.runtime.worker.fixed_cache import Decoder
from tests.execution.test_generation import GENERATORS

LENGTH, WIDTH = 12, 32
TEXT = [3, 1, 4, 1, 5, 9, 2, 6, 5, 3, 5, 8]
MODEL = """<ir_version: 10, opset_import: ["" : 17, "com.microsoft" : 1]>
g (int64[1, n] input_ids, float[1, {heads}, past, {size}] past_key, float[1, {heads}, past, {size}] past_value)
  => (float[1, n, 10] logits, float[1, {heads}, all, {size}] present_key, float[1, {heads}, all, {size}] present_value)
  <int64[1] zero = {{0}}, int64[1] one = {{1}}> {{
    before = Shape<start = 2, end = 3>(past_key)
    count = Shape<start = 1>(input_ids)
    total = Add(before, count)
    words = Gather(table, input_ids)
    {body}
    logits = MatMul(mixed, head)
}}"""
PLACED = "places = Slice(angles, before, total, zero) x = Add(words, places)"
PLAIN = """q = Unsqueeze(x, one)
    present_key = Concat<axis = 2>(past_key, q)
    v = Tanh(q)
    present_value = Concat<axis = 2>(past_value, v)
    keys = Transpose<perm = [0, 1, 3, 2]>(present_key)
    scores = MatMul(q, keys)
    square = Concat<axis = 0>(count, total)
    ones = ConstantOfShape<value = float[1] {-1e9}>(square)
    diagonal = Add(before, one)
    ahead = Squeeze(diagonal)
    causal = Trilu(ones, ahead)
    masked = Add(scores, causal)
    weights = Softmax(masked)
    heads = MatMul(weights, present_value)
    mixed = Squeeze(heads, one)"""
GROUPED = """end = Cast<to = 6>(total)
    last_ = Sub(total, one)
    last = Cast<to = 6>(last_)
    packed = MatMul(words, packing)
    mixed, present_key, present_value = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1{}>(
        packed, "", "", past_key, past_value, last, end, cos, sin)"""
MULTI_HEAD = """v = Tanh(x)
    mixed, present_key, present_value = com.microsoft.MultiHeadAttention<num_heads = 2, unidirectional = 1>(
        x, x, v, "", "", "", past_key, past_value)"""
DECODERS = {
    "no mask or positions": (f"{PLACED} {PLAIN}", 1, WIDTH),
    "multi-head": (f"{PLACED} {MULTI_HEAD}", 2, WIDTH // 2),
    "grouped, rotating": (GROUPED.format(", do_rotary = 1"), 1, WIDTH // 2),
    "grouped, interleaved": (GROUPED.format(", do_rotary = 1, rotary_interleaved = 1, softcap = 2.0"), 1, WIDTH // 2),
    "grouped, with a window": (GROUPED.format(", do_rotary = 1, local_window_size = 3"), 1, WIDTH // 2),
}


def decoder(body, heads, size):
    model, random = parse_model(MODEL.format(body=body, heads=heads, size=size)), np.random.default_rng(0)
    shapes = {"table": (10, WIDTH), "head": (WIDTH, 10), "angles": (LENGTH, WIDTH), "packing": (WIDTH, 2 * WIDTH)}
    for name, shape in (shapes | {"cos": (LENGTH, 8), "sin": (LENGTH, 8)}).items():
        model.graph.initializer.append(numpy_helper.from_array(random.normal(0, 0.4, shape).astype("f4"), name))
    return model


def fixed(model, length=LENGTH):
    return fixed_graph(graph_of(oxinb.load(model)), length)


def fixed_graph(graph, length):
    sizes = {name: [dim if isinstance(dim, int) else 1 for dim in each.dims] for name, each in graph.inputs.items()}
    return fix_cache(graph, state_of(graph), length, {name: np.zeros(shape) for name, shape in sizes.items()})


def opened(cache):
    sessions = {
        name: onnxruntime.InferenceSession(each.proto.SerializeToString()) for name, each in cache.graphs.items()
    }
    return Decoder(sessions, cache.plan)


def growing(model):
    """The logits after each token of the text, fed one at a time."""
    session, rows = onnxruntime.InferenceSession(model.SerializeToString()), []
    _, heads, _, size = session.get_inputs()[1].shape
    key = value = np.zeros((1, heads, 0, size), np.float32)
    for token in TEXT:
        logits, key, value = session.run(None, {"input_ids": [[token]], "past_key": key, "past_value": value})
        rows.append(logits[0, 0])
    return rows


@pytest.mark.parametrize("kind", DECODERS)
def test_every_prompt_length_gives_the_models_logits_up_to_a_full_cache(kind):
    model = decoder(*DECODERS[kind])
    wanted, loop = growing(model), opened(cache := fixed(model))
    assert list(cache.graphs) == ["step", "prompt"] and all(each.is_static for each in cache.graphs.values())
    for length in range(1, LENGTH + 1):
        loop.reset()
        found = [loop.logits(TEXT[:length]), *(loop.logits([token]) for token in TEXT[length:])]
        np.testing.assert_allclose(found, wanted[length - 1 :], atol=1e-4)
    loop.reset()
    assert (loop.feed(TEXT[:2]), loop.feed(TEXT[2:9])) == (wanted[1].argmax(), wanted[8].argmax())


@pytest.mark.parametrize("listed", [["step", "prompt"], ["step"]])
def test_a_saved_script_opens_only_the_stages_that_its_plan_lists(listed, tmp_path):
    model = decoder(*DECODERS["multi-head"])
    cache, cpu = fixed(model), ("CPUExecutionProvider", {})
    stages = [{"name": name, "file": f"{name}.onnx", "provider": cpu, "threads": 1} for name in cache.graphs]
    plan = cache.plan | {"start": [], "end": [], "stages": stages}
    (tmp_path / "run.py").write_text(generator_code("python", plan), "utf-8")
    (tmp_path / "generator.json").write_text(json.dumps(plan | {"stages": stages[: len(listed)]}))
    for name in listed:
        (tmp_path / f"{name}.onnx").write_bytes(cache.graphs[name].proto.SerializeToString())
    assert runpy.run_path(str(tmp_path / "run.py"))["generate"](TEXT[:9], 1) == [growing(model)[8].argmax()]


def test_what_does_not_fit_is_refused_and_changes_nothing():
    model = decoder(*DECODERS["no mask or positions"])
    loop = opened(fixed(model))
    loop.feed(TEXT[:-1])
    for ids in ([1, 2], [], [10], [-1], [0.5], [[1], [2]]):
        with pytest.raises(ValueError, match=r"max_length|ids"):
            loop.feed(ids)
    np.testing.assert_allclose(loop.logits(TEXT[-1:]), growing(model)[-1], atol=1e-4)


@pytest.mark.parametrize("kind", ["no mask or positions", "grouped, rotating"])
def test_a_cache_cannot_be_longer_than_the_model_has_positions(kind):
    with pytest.raises(CannotFix):
        fixed(decoder(*DECODERS[kind]), LENGTH + 1)


def test_what_changes_with_the_length_of_the_text_is_not_taken_for_a_position():
    scaled = f"{PLACED.replace('x = Add(words, places)', '')} size = Cast<to = 1>(total) far = Div(places, size)"
    with pytest.raises(CannotFix, match="length of the text"):
        fixed(decoder(f"{scaled} x = Add(words, far) {PLAIN}", 1, WIDTH))


@pytest.fixture(scope="module")
def t5():
    cache = fixed_graph(oxinb.load(GENERATORS / "t5")._joined, LENGTH)
    cache.plan.update(start=[0], end=[])
    return cache


@pytest.mark.parametrize("ids", [[], [4.7, 5.5], [-4, 5], [259, 5], "abc", [5] * (LENGTH + 1)])
def test_an_encoders_ids_are_checked(ids, t5):
    loop = opened(t5)
    with pytest.raises(ValueError, match="input_ids"):
        loop.generate(ids, 2)
    assert len(loop.generate([258, 0], 2)) == 2


def test_a_merged_decoder_is_taken_apart_and_its_source_is_projected_once(t5):
    graphs = t5.graphs
    assert list(graphs) == ["encoder", "cross", "step"]
    assert not {"If", "Shape"} & {node.op_type for each in graphs.values() for node in each.nodes}
    assert {name.partition(".")[0] for name in graphs["step"].inputs} == {"ids", "position", "past", "cross"}


@pytest.mark.parametrize(
    "weights",
    ["weights = Sigmoid(masked)", "e = Exp(masked) last = Neg(one) sum = ReduceSum(e, last) weights = Div(e, sum)"],
)
def test_a_cache_that_no_softmax_reads_is_refused(weights):
    with pytest.raises(CannotFix, match="empty places"):
        fixed(decoder(f"{PLACED} {PLAIN.replace('weights = Softmax(masked)', weights)}", 1, WIDTH))
