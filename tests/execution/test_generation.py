"""The tiny generators, against the tokens that transformers gave."""

import json
import runpy
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import oxinb
from oxinb import OxinbError, Provider
from tests.stateful import POSITIONS, accumulator, decoder, greedy

GENERATORS = Path(__file__).parents[1] / "generators"
PROMPT = [3, 14, 15]


def expected(name):
    return json.loads((GENERATORS / name.removesuffix("_pair") / "expected.json").read_text("utf-8"))


def generator(name):
    if name != "t5_pair":
        return oxinb.load(GENERATORS / name)
    files = {"decoder_with_past": "decoder_with_past", "encoder": "encoder", "decoder": "decoder"}
    return oxinb.Pipeline({stage: GENERATORS / "t5" / f"{file}_model.onnx" for stage, file in files.items()})


@pytest.mark.parametrize("options", [{}, {"max_length": 64}], ids=["growing", "fixed"])
@pytest.mark.parametrize("name", ["gpt2", "llama", "llama_genai", "t5", "t5_pair"])
def test_a_session_writes_the_tokens_of_transformers(name, options):
    wanted = expected(name)
    with oxinb.Session(generator(name), Provider("cpu", **options)) as session:
        session.generate("another text first", max_tokens=3)
        found = session.generate(wanted["prompt"], max_tokens=24)
        assert session.generate(wanted["prompt_ids"], max_tokens=2).tokens == wanted["tokens"][:2]
    assert found.tokens == wanted["tokens"] and found.ended is (name == "llama")
    assert found.text and found.prompt_ms > 0 and found.step_ms > 0


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize(("name", "options"), [("llama_genai", {}), ("t5_pair", {}), ("llama", {"pin": True})])
def test_directml_writes_them_too(name, options):
    wanted = expected(name)
    with oxinb.Session(generator(name), Provider("directml", **options), fallback=False) as session:
        session.generate("another text first", max_tokens=2)
        assert session.generate(wanted["prompt"], max_tokens=8).tokens == wanted["tokens"][:8]


def test_a_whole_generation_is_one_request(monkeypatch):
    with oxinb.Session(decoder(), "cpu") as session:
        host, operations = session._runners.engine.host, []
        call = host.call
        monkeypatch.setattr(
            host, "call", lambda name, *rest, **more: operations.append(name) or call(name, *rest, **more)
        )
        found = session.generate({"input_ids": [PROMPT]}, max_tokens=12)
        assert operations == ["generate"]
    assert found.tokens == greedy(decoder(), PROMPT, 12) and found.text.split() == list(map(str, found.tokens))


@pytest.mark.parametrize("options", [{}, {"max_length": 64}], ids=["growing", "fixed"])
def test_a_slow_one_goes_on_in_further_requests(options, monkeypatch):
    monkeypatch.setattr("oxinb.runtime.session._PAUSE_AFTER", 0)
    with oxinb.Session(generator("llama"), Provider("cpu", **options)) as session:
        assert session.generate(expected("llama")["prompt_ids"], 24).tokens == expected("llama")["tokens"]


def test_a_pair_of_decoders_takes_turns_in_plain_calls_and_when_saved(tmp_path):
    pair, wanted = generator("t5_pair"), expected("t5")
    ids = np.array([wanted["prompt_ids"]])
    source = {"encoder.input_ids": ids, "attention_mask": ids * 0 + 1, "encoder_attention_mask": ids * 0 + 1}
    pair.save(tmp_path)
    with oxinb.Session(pair, "cpu") as session:
        for run in (session.run, runpy.run_path(str(tmp_path / "run.py"))["run"]):
            first = run(source | {"decoder.input_ids": np.array([[0]])})
            cache = {name.replace("present", "past_key_values"): first[name] for name in first if name != "logits"}
            second = run(source | cache | {"decoder.input_ids": first["logits"].argmax(-1)})
            assert [int(each["logits"].argmax()) for each in (first, second)] == wanted["tokens"][:2]


def test_a_full_cache_is_an_error_and_the_session_goes_on():
    wanted = expected("gpt2")
    room = 24 - len(wanted["prompt_ids"]) + 1
    with oxinb.Session(generator("gpt2"), Provider("cpu", max_length=24)) as session:
        for prompt, tokens in ((wanted["prompt_ids"], room + 1), ([5] * 25, 1)):
            with pytest.raises(OxinbError, match="max_length=24"):
                session.generate(prompt, max_tokens=tokens)
        assert session.generate(wanted["prompt_ids"], max_tokens=room).tokens == wanted["tokens"][:room]


def test_so_is_the_end_of_the_models_positions():
    with oxinb.Session(decoder(), "cpu") as session:
        assert len(session.generate({"input_ids": [PROMPT]}, POSITIONS - 2).tokens) == POSITIONS - 2
        with pytest.raises(OxinbError, match=f"{POSITIONS} positions"):
            session.generate({"input_ids": [PROMPT]}, POSITIONS - 1)


@pytest.mark.parametrize(
    ("model", "prompt", "tokens", "words"),
    [
        (decoder, {"input_ids": [PROMPT, PROMPT]}, 4, "one prompt"),
        (decoder, {"input_ids": [PROMPT]}, 0, "max_tokens"),
        (decoder, {"input_ids": [[3, 50]]}, 4, "from 0 to 49"),
        (lambda: generator("gpt2"), ["ab", "cde"], 4, "several"),
        (lambda: generator("t5"), [[4, 5], [6, 7]], 4, "several"),
        (lambda: generator("t5"), np.array([[4, 5], [6, 7]]), 4, "one prompt"),
        (decoder, None, 4, "needs the input 'input_ids'"),
        (lambda: generator("t5"), None, 4, "needs the input 'encoder.input_ids'"),
        (accumulator, None, 4, "take tokens and a cache"),
    ],
)
def test_what_cannot_be_generated_is_named(model, prompt, tokens, words):
    with oxinb.Session(model(), "cpu") as session, pytest.raises(OxinbError, match=words):
        session.generate(prompt, tokens)


@pytest.mark.parametrize("options", [{}, {"pin": True}], ids=["growing", "pinned"])
def test_the_positions_that_a_config_states_are_a_limit(options, tmp_path):
    folder = shutil.copytree(GENERATORS / "t5", tmp_path / "t5")
    config = json.loads((folder / "config.json").read_bytes()) | {"max_position_embeddings": 20}
    (folder / "config.json").write_text(json.dumps(config))
    wanted = expected("t5")
    with oxinb.Session(folder, Provider("cpu", **options), carry=True) as session:
        assert session.generate(wanted["prompt_ids"], 20).tokens == wanted["tokens"][:20]
        for prompt, tokens in ((wanted["prompt_ids"], 21), ([5] * 21, 1)):
            with pytest.raises(OxinbError, match="20 positions"):
                session.generate(prompt, tokens)
        session.run({"encoder.input_ids": [[5, 6]], "decoder.input_ids": [[0] * 20]})
        with pytest.raises(OxinbError, match="20 positions"):
            session.run({"decoder.input_ids": [[7]]})


def test_a_max_length_beyond_the_positions_is_named():
    with pytest.raises(OxinbError, match="more than the model's 256 positions"):
        oxinb.Session(generator("gpt2"), Provider("cpu", max_length=257))


def test_a_fixed_cache_refuses_a_prompt_that_it_would_read_otherwise():
    wanted = expected("gpt2")
    left = {"input_ids": [[0, 0, *wanted["prompt_ids"]]], "attention_mask": [[0, 0] + [1] * len(wanted["prompt_ids"])]}
    right = {"input_ids": [[5, 6, 0]], "attention_mask": [[1, 1, 0]]}
    with oxinb.Session(generator("gpt2"), Provider("cpu", max_length=32)) as session:
        assert session.generate(left, 4).tokens == wanted["tokens"][:4]
        for prompt in (right, {"input_ids": [[5, 6]], "position_ids": [[10, 11]]}):
            with pytest.raises(OxinbError, match="positions from 0"):
                session.generate(prompt, 4)
    assert oxinb.compare(generator("gpt2"), ["cpu", Provider("cpu", pin=True)], right, seconds=0).passed is None


def test_start_tokens_after_the_first_are_part_of_the_result(tmp_path):
    folder = shutil.copytree(GENERATORS / "t5", tmp_path / "t5")
    wanted = expected("t5")
    config = {"decoder_start_token_id": 0, "forced_decoder_ids": [[1, wanted["tokens"][0]]], "eos_token_id": 2}
    (folder / "generation_config.json").write_text(json.dumps(config))
    with oxinb.Session(folder, "cpu") as session:
        assert session.generate(wanted["prompt"], 6).tokens == wanted["tokens"][:6]


@pytest.mark.parametrize(("name", "options"), [("llama", {"pin": True}), ("t5_pair", {}), ("t5", {"max_length": 32})])
def test_a_users_own_loop_carries_any_cache(name, options):
    wanted, is_t5 = expected(name), name.startswith("t5")
    source = {"encoder.input_ids": [wanted["prompt_ids"]]} if is_t5 else {}
    with oxinb.Session(generator(name), Provider("cpu", **options), carry=True) as session:
        for _ in range(2):
            session.reset()
            tokens, fed = [], [0] if is_t5 else wanted["prompt_ids"]
            for _ in range(5):
                outputs = session.run({"decoder.input_ids" if is_t5 else "input_ids": [fed], **source})
                tokens += (fed := [int(outputs["logits"][0, -1].argmax())])
            assert tokens == wanted["tokens"][:5]


@pytest.mark.directml
class TestOneBuffer:
    @pytest.fixture
    def without_config(self, tmp_path):
        folder = shutil.copytree(GENERATORS / "llama_genai", tmp_path / "model")
        (folder / "genai_config.json").unlink()
        return folder / "model.onnx"

    @pytest.mark.slow
    def test_it_is_no_fault_where_the_config_asks_for_it(self):
        run = oxinb.compare(generator("llama_genai"), inputs="the quick brown fox", seconds=0, steps=6)
        assert run.passed and run.texts["directml"] == run.texts["cpu"]
        assert "gqa-cache" not in run.placement.warnings["hazard"].tolist()

    @pytest.mark.slow
    def test_without_the_config_the_cache_grows_and_fails(self, without_config):
        run = oxinb.compare(without_config, inputs="the quick brown fox", seconds=0, steps=6)
        assert run.first_bad_step == 1 and run.texts["directml"] != run.texts["cpu"]
        assert "gqa-cache" in run.placement.warnings["hazard"].tolist() and "one buffer" in run.summary

    def test_a_session_then_generates_on_the_cpu(self, without_config):
        wanted = expected("llama_genai")
        with oxinb.Session(without_config) as session, pytest.warns(oxinb.OxinbWarning, match="one buffer"):
            assert session.generate(wanted["prompt_ids"], 4).tokens == wanted["tokens"][:4] and session.ran_on == "cpu"

    @pytest.mark.parametrize("on_device", [True, False])
    def test_a_buffer_keeps_its_values_when_it_is_made_longer(self, on_device, tmp_path):
        folder = shutil.copytree(GENERATORS / "llama_genai", tmp_path / "model")
        config = folder / "genai_config.json"  # which must allow more than a buffer's first 256 positions
        config.write_text(config.read_text().replace('"context_length": 256', '"context_length": 512'))
        prompt, logits = np.random.default_rng(0).integers(3, 250, (1, 255)), {}
        for provider in ("cpu", "directml"):
            with oxinb.Session(folder, provider, carry=True, on_device=on_device, fallback=False) as session:
                session.run({"input_ids": prompt, "position_ids": np.arange(255)[None] // 2})
                logits[provider] = [session.run({"input_ids": [[token]]})["logits"] for token in (7, 8, 9)]
                if provider == "directml":
                    with pytest.raises(OxinbError, match="one token a call"):
                        session.run({"input_ids": [[7, 8]]})
        assert np.allclose(logits["directml"], logits["cpu"], atol=0.05)


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize("options", [{}, {"max_length": 48}], ids=["growing", "fixed"])
@pytest.mark.parametrize("devices", ["directml directml cpu", "directml cpu directml"])
def test_a_stage_on_the_cpu_reads_what_directml_gave(devices, options):
    wanted, (encoder, first, later) = expected("t5"), devices.split()
    providers = {"encoder": encoder, "decoder": first, "decoder_with_past": Provider(later, **options)}
    with oxinb.Session(generator("t5_pair"), providers, fallback=False) as session:
        session.generate([5, 6], 2)
        assert session.generate(wanted["prompt_ids"], 6).tokens == wanted["tokens"][:6]


def test_the_logits_of_an_encoder_are_not_taken_for_the_decoders(tmp_path):
    folder, wanted = shutil.copytree(GENERATORS / "t5", tmp_path / "t5"), expected("t5")
    encoder = onnx.load(folder / "encoder_model.onnx")
    encoder.graph.node.append(onnx.helper.make_node("Neg", [encoder.graph.output[0].name], ["logits"]))
    encoder.graph.output.append(onnx.helper.make_value_info("logits", encoder.graph.output[0].type))
    onnx.save(encoder, folder / "encoder_model.onnx")
    with oxinb.Session(folder, "cpu") as session:
        assert session.generate(wanted["prompt_ids"], 24).tokens == wanted["tokens"]
