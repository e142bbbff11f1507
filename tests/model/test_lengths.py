"""Lengths that contradict each other are refused before anything runs, and valid ones never are."""

import json
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oxinb
from oxinb import OxinbError
from oxinb.model.inputs.guesses import guesses
from oxinb.model.inputs.request import InputRequest, make_inputs
from oxinb.model.model import graph_of
from tests.helpers import parse
from tests.stateful import GQA, decoder, plain_session

CPUS = ("cpu", "cpu")
NAMES = {
    "grouped": ("past_sequence_length", "sequence_length", "total_sequence_length"),
    "plain": ("past", "length", "total"),
}
CONTRADICT = "contradict each other"


def model_of(kind):
    return GQA if kind == "grouped" else decoder()


def lengths(kind, *sizes):
    return {name: size for name, size in zip(NAMES[kind], sizes, strict=True) if size is not None}


def made(model, shapes=None, **values):
    return make_inputs(graph_of(oxinb.load(model)), values or None, shapes, 0)


def arrays(past, new, mask, batch=1):
    cache = np.zeros((batch, 2, past, 16), np.float32)
    caches = {f"past_key_values.0.{each}": cache for each in ("key", "value")}
    return {"input_ids": np.ones((batch, new), np.int64), "attention_mask": np.array(mask, ndmin=2), **caches}


def small_decoder(mask="total", past="past", keys="Identity(joined)", visible="Identity(m)", more=""):
    """Its scores are its keys times its mask, so the runtime itself accepts only lengths that fit."""
    return parse(f"""g (int64[1, length] input_ids, int64[1, {mask}] attention_mask, float[1, {past}, 1] past_key
            {more})
        => (float[1, K] scores, float[1, K, 1] present_key)
        <int64[1] one = {{1}}, int64[1] two = {{2}}, int64[1] back = {{-4}}, int64[1] end = {{9999}},
         float[1, 3] three = {{1, 1, 1}}> {{
        ids = Cast <to = 1> (input_ids)
        new = Unsqueeze(ids, two)
        joined = Concat <axis = 1> (past_key, new)
        present_key = {keys}
        flat = Squeeze(present_key, two)
        m = Cast <to = 1> (attention_mask)
        visible = {visible}
        scores = Mul(flat, visible)
    }}""")


@pytest.mark.parametrize("kind", NAMES)
@pytest.mark.parametrize("sizes", [(0, 4, 2), (8, 4, 40), (8, 4, 10), (8, 4, 4), (None, 4, 2), (8, None, 3)])
def test_lengths_that_contradict_each_other_are_refused_by_name(kind, sizes):
    with pytest.raises(OxinbError, match=f"{CONTRADICT}.*attention_mask.*{NAMES[kind][2]}.*input_ids"):
        made(model_of(kind), lengths(kind, *sizes))


@pytest.mark.parametrize("how", [{"shapes": lengths("grouped", 0, 4, 2)}, {"inputs": arrays(0, 4, [1, 1])}])
@pytest.mark.parametrize(
    "function",
    [
        oxinb.compare,
        oxinb.advise,
        oxinb.layer_errors,
        oxinb.profile,
        lambda model, **how: oxinb.isolate(model, "cpu", **how),
        lambda model, **how: oxinb.compare_models(model, model, **how),
        lambda model, **how: oxinb.compare(oxinb.Pipeline({"decoder": model}, {}), **how),
        lambda model, **how: oxinb.sweep(model, batch=[1, 2], **how),
        lambda model, shapes=None, inputs=None: oxinb.Session(model, "cpu", shapes=shapes).run(inputs),
        lambda model, shapes=None, inputs=(): oxinb.place(model, shapes=shapes or {n: inputs[n].shape for n in inputs}),
    ],
)
def test_every_function_refuses_them(function, how, no_directml):
    with pytest.raises(OxinbError, match=CONTRADICT):
        function(GQA, **how)


@pytest.mark.parametrize(
    "values", [arrays(8, 4, [1, 1, 0, 0, 0, 0, 0, 0]), arrays(0, 2, [0, 0]), arrays(0, 2, [1, 1], batch=2)]
)
def test_rows_that_grouped_attention_would_read_beyond_are_refused(values):
    with pytest.raises(OxinbError, match=f"{CONTRADICT}.*attention_mask"):
        made(GQA, **values)


def test_a_shared_buffer_is_no_contradiction(tmp_path):
    prompt = oxinb.Session(GQA, "cpu").run(arrays(0, 4, [1] * 4))["logits"]
    whole = oxinb.Session(GQA, "cpu").run(arrays(8, 4, [1] * 4 + [0] * 4))["logits"]
    model = shutil.copy(GQA, tmp_path)
    (tmp_path / "genai_config.json").write_text(json.dumps({"search": {"past_present_share_buffer": True}}))
    part = oxinb.Session(model, "cpu").run(arrays(8, 4, [1] * 4))["logits"]
    assert np.allclose(whole, prompt, atol=1e-5) and np.allclose(part, prompt, atol=1e-5)
    with pytest.raises(OxinbError, match=CONTRADICT):
        made(model, lengths("grouped", 8, 4, 40))


@pytest.mark.parametrize(
    ("model", "past", "mask"),
    [
        (small_decoder(keys="Slice(joined, back, end, one)"), 4, 4),
        (small_decoder(keys="Slice(joined, back, end, one)", visible="Slice(m, back, end, one)"), 4, 30),
        (small_decoder(past="4", keys="Slice(joined, two, end, one)"), 4, 4),
        (small_decoder(visible="Slice(m, back, end, one)"), 2, 30),
        (small_decoder(visible="Concat <axis = 1> (three, m)"), 4, 3),
    ],
    ids=["window", "window under a whole mask", "fixed cache", "cache that the caller trims", "mask that it lengthens"],
)
def test_other_conventions_are_left_alone(model, past, mask):
    fed = made(model, {"input_ids": (1, 2), "past_key": (1, past, 1), "attention_mask": (1, mask)})
    assert plain_session(model).run(None, fed.feeds)[0].size


def test_an_encoders_mask_and_a_cache_that_is_switched_off_have_their_own_lengths():
    with_encoder = small_decoder(more=", int64[1, source] encoder_attention_mask")
    assert made(with_encoder, {"source": 3, "past": 5, "length": 2}).shapes["attention_mask"] == (1, 7)
    merged, dummy = small_decoder(more=", bool[1] use_cache_branch"), {"past": 1, "length": 4}
    assert made(merged, dummy, use_cache_branch=[False]).shapes["attention_mask"] == (1, 4)
    assert not made(merged, dummy | {"total": 4}).feeds["use_cache_branch"]
    with pytest.raises(OxinbError, match=CONTRADICT):
        made(merged, dummy | {"total": 4}, use_cache_branch=[True])


def test_a_mask_without_a_cache_is_as_long_as_its_tokens():
    encoder = parse("g (int64[B, T] input_ids, int64[B, T] attention_mask) => (y) {y = Mul(input_ids, attention_mask)}")
    assert made(encoder, {"input_ids": (2, 5), "attention_mask": (1, 5)}).shapes["attention_mask"] == (1, 5)
    with pytest.raises(OxinbError, match=CONTRADICT):
        made(encoder, {"input_ids": (2, 5), "attention_mask": (2, 7)})


@pytest.mark.parametrize("kind", NAMES)
@settings(max_examples=15)
@given(past=st.integers(0, 20), new=st.integers(1, 20), told=st.tuples(*[st.booleans()] * 3))
def test_every_guess_fits_what_was_asked(kind, past, new, told):
    graph = graph_of(oxinb.load(model_of(kind)))
    asked = [size if is_told else None for size, is_told in zip((past, new, past + new), told, strict=True)]
    request = InputRequest(graph, {}, lengths(kind, *asked))
    for guess in guesses(graph):
        shapes = request.sizes(guess).shapes
        found = shapes["past_key_values.0.key"][-2], shapes["input_ids"][1], shapes["attention_mask"][1]
        assert (
            found[0] + found[1] == found[2] and shapes.get("position_ids", shapes["input_ids"]) == shapes["input_ids"]
        )
        assert all(size in (None, own) for size, own in zip(asked, found, strict=True))


@pytest.mark.parametrize(
    ("model", "shapes"),
    [
        (small_decoder(mask="length"), {"past": 3, "length": 2}),
        (small_decoder(past="3"), None),
        (small_decoder(past="3", mask="5"), None),
    ],
    ids=["one name for two lengths", "fixed past", "fixed past and mask"],
)
def test_guesses_fit_what_the_file_declares(model, shapes):
    fed = made(model, shapes).shapes
    assert fed["attention_mask"][1] == 3 + fed["input_ids"][1] > 3


def test_lengths_that_are_inputs_are_made_up_to_fit_and_checked():
    model = parse("""g (float[1, S, 32] query, float[1, 2, P, 16] past_key, float[1, 2, P, 16] past_value,
            int32[1] seqlens_k, int32 total) => (y, present_key, present_value) {
        y, present_key, present_value = com.microsoft.GroupQueryAttention <num_heads = 2, kv_num_heads = 2>
            (query, query, query, past_key, past_value, seqlens_k, total)
    }""")
    fed = made(model, {"S": 4, "P": 8}).feeds
    assert (fed["seqlens_k"], fed["total"]) == (11, 12)
    with pytest.raises(OxinbError, match=f"{CONTRADICT}.*seqlens_k"):
        made(model, {"S": 4, "P": 8}, seqlens_k=[40])


def test_a_sweep_keeps_the_mask_in_step():
    run = oxinb.sweep(decoder(), batch=[1, 2], length=[2, 5], shapes={"past": 3}, providers=["cpu"], seconds=0)
    assert run.table["median_ms"].notna().all()
