import numpy as np
import pytest

import oxinb
from oxinb import OxinbError
from oxinb.model.inputs.state import state_of
from oxinb.model.model import graph_of
from oxinb.results.findings import Kind
from scripts.public_models import MORE_MODELS
from tests.findings import kinds, said
from tests.helpers import parse, unavailable
from tests.stateful import GQA, POSITIONS, accumulator, decoder, empty_output_of_if, greedy, plain_session, tokens_of

CPUS = ("cpu", "cpu")
PROMPT = [3, 14, 15]
WHISPER_START = [50258, 50259, 50359, 50363]


def fetched(name):
    try:
        return MORE_MODELS[name].fetch()
    except OxinbError as error:
        unavailable(str(error))


def test_the_tokens_are_those_of_a_hand_written_loop():
    run = oxinb.compare(decoder(), CPUS, {"input_ids": [PROMPT]}, seconds=0, steps=16)
    assert tokens_of(run) == greedy(decoder(), PROMPT, 16) and len(set(tokens_of(run))) > 3
    assert run.steps["cache"].tolist()[:3] == [0, 3, 4] and (run.steps["ms"] > 0).all()
    assert run.passed and run.first_bad_step is None and "tokens" in said(run, Kind.SPEED)


def test_recognised_state_gets_four_steps_and_the_other_tables_keep_their_meaning():
    run = oxinb.compare(decoder(), CPUS, seconds=0)
    assert run.steps["step"].tolist() == [0, 1, 2, 3] * 2
    assert len(run.latency) == 2 and run.errors["output"].tolist() == ["logits", "present.0.key", "present.0.value"]
    assert oxinb.compare("sample:cnn", CPUS, seconds=0).steps.empty


@pytest.mark.parametrize(("model", "steps"), [(decoder(), 1), (accumulator("state"), None)])
def test_a_stateful_model_that_is_run_once_says_so(model, steps):
    run = oxinb.compare(model, CPUS, seconds=0, steps=steps)
    assert run.steps.empty and Kind.CAVEAT in kinds(run)


@pytest.mark.parametrize(
    ("state", "output"),
    [("state", "stateN"), ("h", "hn"), ("c0", "cn"), ("cache_in", "cache_out"), ("past_0", "present_0")],
)
def test_the_usual_names_of_state(state, output):
    assert state_of(graph_of(oxinb.load(accumulator(state, output)))).carry == {state: output}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"carry": {"totl": "sum"}}, "input 'totl'"),
        ({"carry": {"total": "summ"}}, "output 'summ'"),
        ({"carry": ["total"]}, "carry names the output"),
        ({"steps": 3}, "no state to carry"),
        ({"steps": 0, "carry": {"total": "sum"}}, "steps"),
    ],
)
def test_bad_arguments_are_named(arguments, words):
    with pytest.raises(OxinbError, match=words):
        oxinb.compare(accumulator(), CPUS, seconds=0, **arguments)


@pytest.mark.parametrize(("output", "words"), [("count", "float32, and the other int64"), ("wide", "shape")])
def test_a_carry_of_another_type_or_shape_is_named(output, words):
    model = parse("""g (float[4] s) => (int64[1] count, float[8] wide) {
        count = Shape(s)
        wide = Concat <axis = 0> (s, s)
    }""")
    with pytest.raises(OxinbError, match=f"'s' from the output '{output}'.*{words}"):
        oxinb.compare(model, CPUS, seconds=0, carry={"s": output})


def test_a_cache_past_the_models_limit_is_named():
    with pytest.raises(OxinbError, match=f"limit of {POSITIONS} positions"):
        oxinb.compare(decoder(), CPUS, {"input_ids": [PROMPT]}, seconds=0, steps=POSITIONS)


def test_default_steps_stop_at_the_models_limit():
    run = oxinb.compare(decoder(), CPUS, shapes={"length": POSITIONS}, seconds=0)
    assert run.passed and "once" in said(run, Kind.CAVEAT)


def test_a_stream_is_stepped_through_whole_whatever_its_lengths():
    def summing(limit):
        return parse(f"""g (float[1, T] x, float[1, 1] state) => (float[1, 1] stateN) <float top = {{{limit}}}> {{
            own = ReduceSum(x)
            total = Add(own, state)
            stateN = Min(total, top)
        }}""")

    chunks = [{"x": np.ones((1, length), np.float32)} for length in range(1, 7)]
    assert oxinb.compare_models(summing(99.0), summing(20.0), ["cpu"], chunks, seconds=0).first_bad_step == 5


def test_positions_follow_a_padded_mask_and_a_given_cache_is_counted():
    padded = oxinb.compare(decoder(), ["cpu"], {"input_ids": [[0, 0, 3]], "attention_mask": [[0, 0, 1]]}, seconds=0)
    assert "counting the mask" in padded.inputs.set_index("name")["values"]["position_ids"]
    assert oxinb.compare(decoder(), ["cpu"], shapes={"past": 3, "length": 1}, seconds=0).steps["cache"][0] == 3


def test_steps_are_saved_and_drawn(tmp_path):
    run = oxinb.compare(decoder(), CPUS, seconds=0)
    run.save(tmp_path / "run.oxinb")
    again = oxinb.load_run(tmp_path / "run.oxinb")
    assert again.summary == run.summary and tokens_of(again) == tokens_of(run)
    assert "tokens per second" in [each.get_ylabel() for each in again.plot_steps().child_axes]


@pytest.mark.parametrize("provider", ["cpu", pytest.param("directml", marks=pytest.mark.directml)])
@pytest.mark.parametrize("on_device", [True, False])
def test_a_session_carries_state_until_it_is_reset(provider, on_device):
    x = np.full((1, 4), 0.1, np.float32)
    with oxinb.Session(accumulator(), provider, carry={"total": "sum"}, on_device=on_device, fallback=False) as session:
        outputs = [session.run({"x": x}) for _ in range(3)]
        session.reset()
        outputs.append(session.run({"x": x}))
    assert np.allclose([each["y"][0, 0] for each in outputs], np.tanh([0.1, 0.2, 0.3, 0.1]), atol=1e-5)
    assert ("sum" in outputs[0]) is not on_device


@pytest.mark.parametrize("provider", ["cpu", pytest.param("directml", marks=pytest.mark.directml)])
def test_a_session_generates_with_only_the_tokens_given(provider):
    tokens, fed = [], PROMPT
    with oxinb.Session(decoder(), provider, carry=True, fallback=False) as session:
        for _ in range(8):
            tokens += (fed := [int(session.run({"input_ids": [fed]})["logits"][0, -1].argmax())])
    assert tokens == greedy(decoder(), PROMPT, 8)


@pytest.mark.directml
class TestOnDirectml:
    def test_a_plain_decoder_passes_and_is_timed_both_ways(self):
        run = oxinb.compare(decoder(), seconds=0, steps=16)
        own = run.steps[run.steps["provider"] == "directml"]
        assert run.passed and own["passed"].tolist() == [True] * 16 and (own[["ms", "on_device_ms"]] > 0).all(axis=None)

    @pytest.mark.slow
    def test_grouped_attention_fails_at_the_first_step_with_a_cache(self):
        run = oxinb.compare(GQA, seconds=0)
        assert run.errors["passed"].all() and run.passed is False and run.first_bad_step == 1
        assert "GroupQueryAttention 'attention'" in said(run, Kind.WRONG_VALUES)
        assert run.with_tolerance(1e9).passed

    @pytest.mark.slow
    def test_an_if_that_is_wrong_as_a_whole_is_named(self):
        run = oxinb.compare(empty_output_of_if(), seconds=0)
        assert run.first_bad_step == 1 and "If 'choose'" in run.summary
        layers = oxinb.layer_errors(empty_output_of_if())
        assert (layers.first_bad, layers.at_fault) == ("choose", "directml")

    @pytest.mark.slow
    def test_each_provider_that_fails_in_a_step_is_named(self):
        run = oxinb.compare(GQA, ["cpu", "directml", oxinb.Provider("directml", label="again")], seconds=0)
        assert all(f"{label} disagrees with cpu from step 1" in run.summary for label in ("directml", "again"))

    @pytest.mark.slow
    def test_no_node_is_blamed_for_running_beside_an_empty_tensor(self):
        text = """g (float[2, N] x) => (float[2, N] y{}) <int64[1] zero = {{0}}, int64[1] one = {{1}}> {{
            a = Tanh(x) none = Slice(a, zero, zero, one) b = Concat <axis = 1> (a, none) y = Neg(b) }}"""
        assert oxinb.layer_errors(parse(text.format("")), shapes={"N": 4}).first_bad is None
        layers = oxinb.layer_errors(parse(text.format(", float[2, M] none")), shapes={"N": 4})
        assert (layers.first_bad, layers.at_fault) == (None, "directml")
        assert "another output is empty" in layers.summary and "fused" not in layers.summary

    @pytest.mark.slow
    def test_the_other_analyses_work_on_the_failing_step(self):
        layers, found, advice = oxinb.layer_errors(GQA), oxinb.isolate(GQA), oxinb.advise(GQA)
        assert layers.first_bad == "attention" and "step 1" in layers.summary
        assert found.nodes == ["attention"] and "step 1" in found.summary
        assert "step 1" in advice.table.set_index("candidate")["why"]["original"]

    @pytest.mark.slow
    def test_a_pinned_provider_fixes_its_cache_or_says_that_it_cannot_grow(self):
        providers, batch = ["cpu", oxinb.Provider("directml", pin=True)], {"input_ids": [PROMPT, PROMPT]}
        assert oxinb.compare(decoder(), providers, seconds=0).steps["passed"].eq(True).sum() == 4
        run = oxinb.compare(decoder(), providers, batch, seconds=0)
        assert run.passed is None and kinds(run)[0] is Kind.NOT_TESTED and "pinned" in run._verdict.text
        with pytest.raises(OxinbError, match="cannot take step 1"):
            oxinb.compare(decoder(), providers, batch, seconds=0, steps=4)

    @pytest.mark.slow
    def test_silero_passes_16_steps(self, public):
        run = oxinb.compare(public("silero"), shapes={"input": (1, 576)}, seconds=0, steps=16)
        assert run.passed and run.steps["passed"].eq(True).sum() == 16


@pytest.mark.slow
def test_whisper_and_its_pipeline_give_the_tokens_of_a_hand_written_loop():
    encoder, merged = fetched("whisper_encoder"), fetched("whisper_decoder")
    features = np.random.default_rng(0).standard_normal((1, 80, 3000), np.float32)
    hidden = plain_session(encoder).run(["last_hidden_state"], {"input_features": features})[0]
    wanted = greedy(merged, WHISPER_START, 8, encoder_hidden_states=hidden)
    alone = {"input_ids": [WHISPER_START], "encoder_hidden_states": hidden}
    assert tokens_of(oxinb.compare(merged, ["cpu"], alone, seconds=0, steps=8)) == wanted
    pipeline = oxinb.Pipeline({name: MORE_MODELS[f"whisper_{name}"].source for name in ("encoder", "decoder")})
    assert tokens_of(oxinb.compare(pipeline, ["cpu"], {"input_features": features}, seconds=0, steps=8)) == wanted
