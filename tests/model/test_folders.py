"""A folder stands for the model that it ships."""

import json
import shutil
from pathlib import Path

import pytest

import oxinb
from oxinb.model.io import companions, layouts
from oxinb.model.model import graph_of

GENERATORS = Path(__file__).parents[1] / "generators"
MERGED, FIRST, WITH_PAST = "decoder_model_merged", "decoder_model", "decoder_with_past_model"


def chosen(names, genai_config=None):
    files = [each if each.endswith(".json") else f"{each}.onnx" for each in names.split()]
    return [each.removesuffix(".onnx") for each in layouts.choose("folder", files, genai_config or {}).files]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("anything", "anything"),
        ("model ._model", "model"),
        ("onnx/model onnx/model_fp16 onnx/model_q4f16 onnx/model_qint8_avx512 onnx/model_O3", "onnx/model"),
        ("onnx/model_quantized", "onnx/model_quantized"),
        ("directml/int4/model", "directml/int4/model"),
        ("model fast config.json", "model"),
        (f"encoder_model {MERGED} {FIRST} {WITH_PAST}", f"encoder_model {MERGED}"),
        (f"encoder_model {FIRST} {WITH_PAST}", f"encoder_model {FIRST} {WITH_PAST}"),
        (f"encoder_model {FIRST}", f"encoder_model {FIRST}"),
        (f"encoder_model {WITH_PAST}", f"encoder_model {WITH_PAST}"),
        (f"{FIRST} {WITH_PAST}", f"{FIRST} {WITH_PAST}"),
        (f"encoder_model encoder_model_q4 {MERGED}_q4", f"encoder_model_q4 {MERGED}_q4"),
        (f"encoder_model_fp16 {MERGED}_q4", f"encoder_model_fp16 {MERGED}_q4"),
        ("encoder encoder.int8 decoder decoder.int8", "encoder decoder"),
    ],
)
def test_the_files_of_a_layout_are_chosen(names, expected):
    assert chosen(names) == expected.split()


def test_genai_config_names_the_file():
    assert chosen("phi other", {"model": {"decoder": {"filename": "phi.onnx"}}}) == ["phi"]


@pytest.mark.parametrize(
    "names",
    [
        "cats dogs",
        "cats dogs config.json",
        "model dogs",
        "model_fp16 model_int8",
        "cpu/model directml/model",
        "encoder decoder joiner",
        f"encoder_model_q4 encoder_model_fp16 {MERGED}_q4 {MERGED}_fp16",
    ],
)
def test_an_open_choice_lists_the_models(names):
    with pytest.raises(oxinb.OxinbError) as raised:
        chosen(names)
    assert all(f"'{each}.onnx'" in str(raised.value) for each in names.split() if each != "config.json")


@pytest.mark.parametrize("name", ["gpt2", "llama", "llama_genai"])
def test_a_decoder_loads_with_its_configs(name):
    model = oxinb.load(GENERATORS / name)
    assert isinstance(model, oxinb.Model)
    assert not any("chose" in each for each in model.notes)
    assert companions.end_tokens(graph_of(model)) == [2]
    assert companions.shares_buffer(graph_of(model)) == (name == "llama_genai")


@pytest.mark.slow
def test_an_encoder_and_a_decoder_load_as_a_pipeline(tmp_path):
    shutil.copytree(GENERATORS / "t5", tmp_path, ignore=shutil.ignore_patterns("*.onnx"), dirs_exist_ok=True)
    shutil.copytree(GENERATORS / "t5", tmp_path / "onnx", ignore=shutil.ignore_patterns("*.json"))
    pipeline, expected = oxinb.load(tmp_path), json.loads((tmp_path / "expected.json").read_text())
    assert [each.name for each in pipeline.stages.values()] == ["encoder_model.onnx", f"{MERGED}.onnx"]
    assert all(each in pipeline.notes[0] for each in (MERGED, WITH_PAST))
    assert companions.decode(graph_of(pipeline._whole), expected["prompt_ids"]) == expected["prompt"]
    assert list(oxinb.place(tmp_path, observe=False).stages) == ["encoder", "decoder"]
    with pytest.raises(oxinb.OxinbError, match=MERGED):
        oxinb.profile(tmp_path)


def test_an_encoder_and_a_decoder_that_do_not_fit_are_listed(tmp_path):
    for name in ("encoder", "decoder"):
        oxinb.load("sample:cnn_opset22").save(tmp_path / f"{name}.onnx")
    with pytest.raises(oxinb.OxinbError, match="Name one of its models"):
        oxinb.load(tmp_path)


@pytest.mark.parametrize(("text", "message"), [("Hello", "also a folder"), ("Yes/no", "as a prompt"), (" ", "empty")])
def test_a_prompt_is_never_silently_taken_for_a_path(text, message, tmp_path, monkeypatch):
    model = oxinb.load(GENERATORS / "llama")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Hello").mkdir()
    (tmp_path / "Hello" / "a.txt").write_text("Something else")
    with oxinb.Session(model, "cpu") as session:
        with pytest.raises(oxinb.OxinbError, match=message):
            session.generate(text, 4)
        assert session.generate("Hello/", 4).tokens == session.generate("Something else", 4).tokens
        assert session.generate({"input_ids": "Hello"}, 4).tokens != session.generate("Hello/", 4).tokens
