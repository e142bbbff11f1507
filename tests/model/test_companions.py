"""Inputs follow the files that ship with a model: its tokenizer, its preprocessor and its configs."""

import json
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
import soundfile
from PIL import Image

import oxinb
from oxinb import OxinbError, OxinbWarning
from oxinb.execution.stages import workloads_of
from oxinb.model.inputs.request import make_inputs
from oxinb.model.io import companions
from oxinb.model.model import graph_of
from tests.model.test_folders import GENERATORS

EXPECTED = json.loads((GENERATORS / "llama" / "expected.json").read_text())
PROMPT, IDS = EXPECTED["prompt"], EXPECTED["prompt_ids"]
TEMPLATE = "{% for m in messages %}{{ m.role }}:{{ m.content }};{% endfor %}{{ 'go' if add_generation_prompt }}"
CHAT = [{"role": "user", "content": "hi"}]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shipped(inputs, **configs):
    """A model that gives back its first input, with these JSON files beside it."""
    first = inputs.split("] ")[1].split(",")[0]
    text = f'<ir_version: 10, opset_import: ["": 17]> g ({inputs}) => (y) {{ y = Identity({first}) }}'
    onnx.save(onnx.parser.parse_model(text), "model.onnx")
    for name, settings in configs.items():
        with open(f"{name}.json", "w", encoding="utf-8-sig") as file:  # noqa: PTH123
            json.dump(settings, file)
    return oxinb.load(".")


def fed(model, given=None, shapes=None):
    return make_inputs(graph_of(model), given, shapes, 0)


@pytest.fixture
def llama(tmp_path):
    return oxinb.load(shutil.copytree(GENERATORS / "llama", tmp_path / "llama"))


def test_a_prompt_needs_no_name(llama, tmp_path):
    (tmp_path / "prompt.txt").write_text(PROMPT)
    (tmp_path / "ids.json").write_text(json.dumps(IDS))
    forms = (PROMPT, [PROMPT], IDS, [IDS], np.array(IDS), np.array([IDS]), {"input_ids": IDS}, "prompt.txt", "ids.json")
    for given in forms:
        assert fed(llama, given).feeds["input_ids"].tolist() == [IDS], given


@pytest.mark.parametrize("missing", ["prompt.txt", "data/inputs", "test_data_set_0", ""])
def test_a_mistyped_path_is_no_prompt(llama, missing):
    with pytest.raises(OxinbError, match=r"Cannot read|empty|no file or folder"):
        fed(llama, missing)


def test_chat_messages_go_through_the_template(llama, tmp_path):
    with pytest.raises(OxinbError, match="no chat template"):
        fed(llama, CHAT)
    (tmp_path / "llama" / "chat_template.jinja").write_text(TEMPLATE)
    (tmp_path / "chat.json").write_text(json.dumps({"messages": CHAT}))
    for given in (CHAT, [CHAT], {"input_ids": CHAT}, "chat.json", json.dumps(CHAT)):
        assert companions.decode(graph_of(llama), fed(llama, given).feeds["input_ids"][0]) == "user:hi;go"


def test_a_prompt_beyond_the_context_is_refused(llama):
    most = companions.model_setting(graph_of(llama), "max_position_embeddings")
    assert fed(llama, "a" * most).feeds["input_ids"].shape == (1, most)
    with pytest.raises(OxinbError, match="Shorten"):
        fed(llama, "a" * (most + 1))


@pytest.mark.parametrize("given", [PROMPT, {"input_ids": PROMPT}, {"input_ids": [IDS], "attention_mask": [[1] * 19]}])
def test_an_encoder_gets_the_prompt_and_its_decoder_the_start_token(given):
    feeds = workloads_of(oxinb.load(GENERATORS / "t5"), given, None).whole.first.feeds
    assert feeds["encoder.input_ids"].tolist() == [IDS] and feeds["decoder.input_ids"].tolist() == [[0]]


def test_what_a_prompt_implies_is_told_from_what_is_made_up(llama):
    assert all(row.is_given or row.is_implied for row in fed(llama, PROMPT).rows)
    assert not any(row.is_implied for row in (*fed(llama).rows, *fed(llama, PROMPT, {"past_sequence_length": 3}).rows))


def test_a_vocabulary_will_do_without_a_tokenizer_json(tmp_path):
    (tmp_path / "vocab.txt").write_text("\n".join(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "red", "##der"]))
    model = shipped("int64[N, T] input_ids", config={"model_type": "bert"})
    assert fed(model, "Redder").feeds["input_ids"].tolist() == [[2, 5, 6, 3]]


def test_a_repositorys_code_is_never_run(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "vocab.txt").write_text("a")
    model = shipped("int64[N, T] input_ids", tokenizer_config={"auto_map": {"AutoTokenizer": ["own.Own", None]}})
    with pytest.raises(OxinbError, match="cannot be used"):
        fed(model, "a")
    assert not (tmp_path / "ran").exists()


WHISPER = {
    "decoder_start_token_id": 1,
    "lang_to_id": {"<|en|>": 10, "<|fr|>": 11},
    "task_to_id": {"transcribe": 20, "translate": 21},
    "no_timestamps_token_id": 30,
}


@pytest.mark.parametrize(
    ("config", "tokens"),
    [
        (WHISPER, [1, 10, 20, 30]),
        (WHISPER | {"forced_decoder_ids": [[1, None], [2, 20]], "language": "French"}, [1, 11, 20, 30]),
        (WHISPER | {"forced_decoder_ids": [[1, 11], [2, 21]]}, [1, 11, 21, 30]),
        (WHISPER | {"language": "<|fr|>", "task": "translate", "return_timestamps": True}, [1, 11, 21]),
        (WHISPER | {"is_multilingual": False, "forced_decoder_ids": [[1, 30]]}, [1, 30]),
        ({"decoder_start_token_id": 2, "bos_token_id": 0, "forced_bos_token_id": 0}, [2, 0]),
        ({"decoder_start_token_id": None, "bos_token_id": 5}, [5]),
    ],
)
def test_start_tokens(config, tokens):
    assert companions.start_tokens(graph_of(shipped("int64[N, T] ids", generation_config=config))) == tokens


def tone(seconds, hertz=1000):
    soundfile.write("tone.wav", 0.1 + 0.2 * np.sin(np.arange(int(seconds * 8000)) / 8000 * 2 * np.pi * hertz), 8000)
    return "tone.wav"


LOG_MEL = {"feature_extractor_type": "WhisperFeatureExtractor", "chunk_length": 1, "sampling_rate": 16000}


@pytest.mark.parametrize(
    "configs", [{"preprocessor_config": LOG_MEL}, {"processor_config": {"feature_extractor": LOG_MEL}}]
)
def test_a_sound_becomes_the_features_of_its_config(configs):
    model = shipped("float[batch, feature_size, frames] input_features", **configs)
    short, long = fed(model, tone(0.5, 2000)), fed(model, tone(2))
    features = short.feeds["input_features"]
    # 2,000 Hz is 25.1 of the 45.2 mels up to 8,000 Hz, in 81 steps.
    assert features.shape == (1, 80, 100) and features[0, 5:, 20].argmax() + 5 == 44
    assert not short.cuts["input_features"] and len(long.cuts["input_features"]) == 1


def test_features_that_do_not_fit_are_refused():
    with pytest.raises(OxinbError, match=r"cannot be used.*80"):
        fed(shipped("float[1, 128, 100] input_features", preprocessor_config=LOG_MEL), tone(1))


@pytest.mark.parametrize("is_normalised", [True, False])
def test_samples_have_the_rate_and_the_scale_of_their_config(is_normalised):
    own = {"feature_extractor_type": "Wav2Vec2FeatureExtractor", "sampling_rate": 4000, "do_normalize": is_normalised}
    samples = fed(shipped("float[N, T] x", processor_config={"feature_extractor": own}), tone(1)).feeds["x"]
    assert samples.shape == (1, 4000)
    assert (samples.mean(), samples.std()) == pytest.approx((0, 1) if is_normalised else (0.1, 0.141), abs=0.01)


CROP = {"image_processor_type": "CLIPImageProcessor", "size": {"shortest_edge": 8}, "crop_size": 8, "resample": 0}
CROP |= {"image_mean": [0.5] * 3, "image_std": [0.25] * 3}


@pytest.fixture
def picture():
    """Red in the middle, between two blue squares."""
    pixels = np.full((16, 48, 3), (0, 0, 255), np.uint8)
    pixels[:, 16:32] = 255, 0, 0
    Image.fromarray(pixels).save("picture.png")
    return "picture.png"


@pytest.mark.parametrize(("dims", "channels"), [("N, 3, H, W", 1), ("1, 3, 8, 8", 1), ("1, 8, 8, 3", 3)])
def test_a_picture_is_cropped_and_scaled_by_its_config(picture, dims, channels):
    values = np.moveaxis(fed(shipped(f"float[{dims}] x", preprocessor_config=CROP), picture).feeds["x"], channels, -1)
    assert values.shape == (1, 8, 8, 3) and np.allclose(values, (2, -2, -2))


def test_a_config_needs_no_class(picture):
    own = {"size": {"height": 4, "width": 12}, "image_mean": [0.5] * 3, "image_std": [0.25] * 3}
    values = fed(shipped("float[N, 3, H, W] x", preprocessor_config=own), picture).feeds["x"]
    assert values.shape == (1, 3, 4, 12) and np.allclose(values[0, :, 0, 0], (-2, -2, 2))


def test_the_users_own_pictures_and_shapes_win(picture):
    model = shipped("float[N, 3, H, W] x", preprocessor_config=CROP)
    own, sized = fed(model, oxinb.Pictures(picture)).feeds["x"], fed(model, picture, {"H": 4, "W": 12}).feeds["x"]
    assert own.shape == (1, 3, 16, 48) and own[0, :, 0, 0].tolist() == [0, 0, 1]
    assert sized.shape == (1, 3, 4, 12) and np.allclose(sized[0, :, 0, 0], (-2, -2, 2))


@pytest.mark.parametrize("config", [{"image_processor_type": "Unknown"}, CROP | {"image_mean": [1, 2]}, [1]])
def test_a_config_that_cannot_be_used_is_said_to_be_so(picture, config):
    made = fed(shipped("float[N, 3, H, W] x", preprocessor_config=config), picture)
    assert made.feeds["x"].max() == 1 and "preprocessor_config.json cannot be used" in made.rows[0].values


def test_a_damaged_config_does_not_stop_the_model(llama, tmp_path):
    (tmp_path / "llama" / "config.json").write_text("{")
    with pytest.warns(OxinbWarning, match=r"config\.json"):
        assert companions.end_tokens(graph_of(llama)) == [2]


def test_a_damaged_tokenizer_stops_a_text_but_not_ids(llama, tmp_path):
    (tmp_path / "llama" / "tokenizer.json").write_text("version https://git-lfs.github.com/spec/v1")
    with pytest.raises(OxinbError, match=r"tokenizer\.json"):
        fed(llama, PROMPT)
    with pytest.warns(OxinbWarning, match=r"tokenizer\.json"), oxinb.Session(llama, "cpu") as session:
        assert list(session.generate(IDS, max_tokens=3).tokens) == EXPECTED["tokens"][:3]


@pytest.mark.parametrize(
    ("declared", "configs", "shape"),
    [
        ("float[N, 4, H, W] sample", {"config": {"sample_size": 24}}, (1, 4, 24, 24)),
        ("float[N, 4, H, W] sample", {}, (1, 4, 224, 224)),
        (
            "float[N, 4, H, W] latent_sample",
            {"config": {"sample_size": 64, "latent_channels": 4, "block_out_channels": [1, 2, 3]}},
            (1, 4, 16, 16),
        ),
        ("float[N, 3, H, W] pixel_values", {"preprocessor_config": {"size": {"height": 6, "width": 9}}}, (1, 3, 6, 9)),
        (
            "float[N, 2, past_length, kv_cache_dim] past_key",
            {"genai_config": {"model": {"decoder": {"head_size": 16}}}},
            (1, 2, 0, 16),
        ),
    ],
)
def test_made_up_sizes_follow_the_configs(declared, configs, shape):
    assert list(fed(shipped(declared, **configs)).shapes.values()) == [shape]


def test_a_heads_size_is_found_in_the_graph_too():
    proto = onnx.load(GENERATORS / "llama_genai" / "model.onnx")
    for value in (each for each in (*proto.graph.input, *proto.graph.output) if each.name.endswith(("key", "value"))):
        value.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    assert fed(oxinb.load(proto)).shapes["past_key_values.0.key"] == (1, 1, 0, 64)


def test_only_the_last_logits_are_kept():
    assert fed(shipped("int64[N, T] input_ids, int64 num_logits_to_keep")).feeds["num_logits_to_keep"] == 1


@pytest.mark.slow
def test_transformers_is_imported_only_for_a_prompt_and_says_nothing():
    code = f"""import oxinb, sys
model = oxinb.load({str(GENERATORS / "llama")!r})
oxinb.place(model, observe=False)
assert "transformers" not in sys.modules
with oxinb.Session(model, "cpu", carry=True) as session:
    session.run("the fox")
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, cwd=GENERATORS.parents[1])
    assert (done.returncode, done.stderr) == (0, "")
