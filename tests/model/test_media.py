import json

import numpy as np
import onnx
import pytest
import soundfile
from PIL import Image

import oxinb
from oxinb import OxinbError, Pictures
from tests.helpers import parse
from tests.stateful import decoder, greedy, tokens_of

CPUS = ("cpu", "cpu")
ORANGE = (255, 102, 0)


def echo(declared):
    return parse(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}")


def fed(declared, value):
    return oxinb.Session(echo(declared), "cpu").run({"x": value})["y"]


@pytest.fixture
def photo(tmp_path):
    Image.new("RGB", (80, 40), ORANGE).save(tmp_path / "photo.png")
    return tmp_path / "photo.png"


@pytest.fixture
def sound(tmp_path):
    soundfile.write(tmp_path / "tone.wav", np.tile(np.sin(np.arange(8000) / 10)[:, None] / 2, 2), 8000)
    return tmp_path / "tone.wav"


@pytest.mark.parametrize(
    ("declared", "shape", "pixel"),
    [
        ("float[N, 3, 32, 24]", (1, 3, 32, 24), [1, 0.4, 0]),
        ("float[1, 3, height, width]", (1, 3, 40, 80), [1, 0.4, 0]),
        ("uint8[1, 32, 24, 3]", (1, 32, 24, 3), ORANGE),
        ("float[2, 1, 16, 16]", (2, 1, 16, 16), [136 / 255]),
    ],
)
def test_layout_and_size_come_from_the_model(photo, declared, shape, pixel):
    values = fed(declared, photo)
    assert values.shape == shape
    assert np.allclose(values[0, 0, 0] if shape[-1] == 3 else values[0, :, 0, 0], pixel)


@pytest.mark.parametrize("scaling", [{"mean": 0.5, "std": 0.5}, {"mean": [127.5] * 3, "std": 127.5}])
def test_pictures_sets_the_scaling_and_the_order(photo, scaling):
    assert np.allclose(fed("float[1, 3, 16, 16]", Pictures(photo, order="bgr", **scaling))[0, :, 0, 0], [-1, -0.2, 1])


def test_a_photo_is_upright_and_on_white(tmp_path):
    picture, turned = Image.new("RGBA", (64, 32), (0, 0, 0, 0)), Image.Exif()
    turned[0x0112] = 6
    picture.save(tmp_path / "phone.png", exif=turned)
    values = fed("float[1, 3, height, width]", tmp_path / "phone.png")
    assert values.shape == (1, 3, 64, 32) and (values == 1).all()


@pytest.mark.parametrize("white", [np.float32(1), np.int32(2**31 - 1), np.uint16(65535)])
def test_deep_pictures_keep_their_brightness(tmp_path, white):
    Image.fromarray(np.full((16, 16), white)).save(tmp_path / "deep.tiff")
    assert (fed("float[1, 1, 16, 16]", [tmp_path / "deep.tiff"]) == 1).all()


def test_each_picture_of_a_folder_is_judged_and_the_run_says_what_was_done(photo):
    Image.new("L", (10, 10), 7).save(photo.with_name("second.JPG"))
    for clutter in ("Thumbs.db", "._photo.png"):
        photo.with_name(clutter).write_bytes(b"x")
    run = oxinb.compare("sample:cnn", CPUS, {"image": f'"{photo.parent}"'}, seconds=0)
    assert run.errors["inputs"].tolist() == [2]
    assert "2 pictures, at 64x64, RGB, channels first, 0 to 1" in run.summary


def test_an_output_that_is_a_picture_is_drawn_but_never_saved(photo, tmp_path):
    run = oxinb.compare(echo("float[1, 3, height, width]"), CPUS, photo, seconds=0)
    assert sum(len(each.images) for each in run.plot_pictures().child_axes) == 3
    run.save(tmp_path / "run.oxinb")
    assert not oxinb.load_run(tmp_path / "run.oxinb").plot_pictures().child_axes


@pytest.mark.parametrize(
    ("name", "declared", "words"),
    [
        ("notes.png", "float[1, 3, 16, 16]", r"notes\.png.*not a picture"),
        ("notes.txt", "float[1, 3, 16, 16]", r"notes\.txt.*not a picture"),
        ("notes.wav", "float[1, N]", r"notes\.wav.*not a sound"),
        ("notes.png", "float[1, 10]", "not a picture's form"),
        ("notes.wav", "float[1, 80, 3000]", "log-mel"),
    ],
)
def test_a_file_that_does_not_fit_is_named(tmp_path, name, declared, words):
    (tmp_path / name).write_text("hello")
    with pytest.raises(OxinbError, match=words):
        fed(declared, tmp_path / name)


def test_sound_is_mixed_to_mono_and_fed_whole(sound):
    assert np.allclose(fed("float[batch, samples]", sound), np.sin(np.arange(8000) / 10) / 2, atol=1e-4)


def test_sound_is_resampled_to_the_models_rate_and_cut_to_its_length(sound):
    model = parse("g (float[1, 512] x, int64 sr) => (float[1, 512] y) { y = Neg(x) }")
    run = oxinb.compare(model, CPUS, {"x": sound, "sr": 16000}, seconds=0)
    assert "16,000 Hz" in run.summary and run.errors["inputs"].tolist() == [32]


@pytest.fixture
def language_model(tmp_path):
    (tmp_path / "onnx").mkdir()
    onnx.save(decoder(), tmp_path / "onnx" / "model.onnx")
    return tmp_path / "onnx" / "model.onnx"


def test_text_needs_a_tokenizer(language_model):
    with pytest.raises(OxinbError, match=r"tokenizer\.json"):
        oxinb.compare(language_model, CPUS, {"input_ids": "w3 w14"})


def test_a_missing_file_of_ids_is_not_taken_for_a_prompt(language_model):
    with pytest.raises(OxinbError, match=r"ids\.npy"):
        oxinb.compare(language_model, CPUS, {"input_ids": "ids.npy"})


def test_text_goes_through_the_tokenizer_beside_the_model(language_model, tmp_path):
    words = {"type": "WordLevel", "vocab": {f"w{each}": each for each in range(50)}, "unk_token": "w0"}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": {"type": "Whitespace"}, "model": words}
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    run = oxinb.compare(language_model, ["cpu"], {"input_ids": "w3 w14"}, seconds=0)
    assert run.steps["text"].tolist() == [f"w{each}" for each in greedy(decoder(), [3, 14], 4)]


def test_start_tokens_come_from_the_generation_config(language_model, tmp_path):
    settings = {"decoder_start_token_id": 7, "forced_decoder_ids": [[1, 9]]}
    (tmp_path / "generation_config.json").write_text(json.dumps(settings), "utf-8-sig")
    assert tokens_of(oxinb.compare(language_model, ["cpu"], seconds=0)) == greedy(decoder(), [7, 9], 4)
