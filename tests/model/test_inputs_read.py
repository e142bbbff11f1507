"""Files and text are fed as what they hold, and whatever is left out is said."""

import json
import struct
import zlib

import numpy as np
import onnx
import pytest
import soundfile
from PIL import Image

import oxinb
from oxinb import OxinbError
from oxinb.execution.workload import Workload
from tests.helpers import parse

CPUS = ("cpu", "cpu")
RATE = 8000
RAMP = np.linspace(0, 1, 32 * 48).reshape(32, 48)
GREY, COLOUR = "float[1, 1, 32, 48]", "float[1, 3, 32, 48]"


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def echo(declared):
    return parse(f"g ({declared} x) => ({declared} y) {{ y = Identity(x) }}")


def read(model, given):
    """Every set's value, and the description that results show."""
    workload = Workload.of(oxinb.load(echo(model) if "[" in str(model) else model), given)
    return [each.feeds["x"] for each in workload.sets], workload.first.rows[0].values


def write_sound(name, samples):
    soundfile.write(name, samples, RATE, **({"subtype": "FLOAT"} if str(name).endswith(".wav") else {}))
    return name


def noise(*shape):
    return np.random.default_rng(0).uniform(-0.5, 0.5, shape).astype(np.float32)


@pytest.mark.parametrize("offset", [0, 0.6])
@pytest.mark.parametrize(("before", "loud"), [(150, 300), (400, 10)])
def test_a_long_sound_is_fed_from_where_it_is_loud_in_consecutive_pieces(before, loud, offset):
    samples = np.r_[np.zeros(before * 80), noise(loud * 80), np.zeros(200 * 80)].astype(np.float32) + offset
    pieces, words = read("float[1, 80]", write_sound("a.wav", samples))
    start = next(at for at in range(0, len(samples), 80) if np.array_equal(samples[at : at + 80], pieces[0][0]))
    assert before * 80 <= start < (before + loud) * 80
    assert np.array_equal(np.concatenate(pieces, 1)[0], samples[start : start + 8000])
    assert all(f"{each / RATE:.2f}" in words for each in (start, start + 8000, len(samples)))


def test_a_short_sound_is_fed_from_its_start_and_nothing_is_cut():
    samples = np.r_[np.zeros(160, np.float32), noise(240)]
    workload = Workload.of(oxinb.load(echo("float[1, 80]")), write_sound("a.wav", samples))
    assert np.array_equal(np.concatenate([each.feeds["x"][0] for each in workload.sets]), samples)
    assert not any(workload.first.cuts.values())


def test_the_summary_tells_of_a_cut_in_any_file():
    files = [write_sound("short.wav", noise(16)), write_sound("long.wav", noise(2 * RATE))]
    for model in (echo("float[1, 16]"), oxinb.Pipeline({"only": echo("float[1, 16]")}, {})):
        assert "2.00 s of 'long.wav'" in oxinb.compare(model, CPUS, files, seconds=0).summary


@pytest.mark.parametrize(
    ("declared", "expected"),
    [
        ("float[1, 2, samples]", lambda stereo: stereo.T[None]),
        ("float[batch, samples, 2]", lambda stereo: stereo[None]),
        ("float[samples, 2]", lambda stereo: stereo),
        ("float[2, 64]", lambda stereo: stereo.T),
        ("float[1, 64, 1]", lambda stereo: stereo.mean(1)[None, :, None]),
        ("float[samples]", lambda stereo: stereo.mean(1)),
    ],
)
def test_sound_has_the_channels_that_the_model_takes(declared, expected):
    (fed,), _ = read(declared, write_sound("a.wav", noise(64, 2)))
    assert np.array_equal(fed, expected(noise(64, 2)))


@pytest.mark.parametrize("given", ["takes", {"x": "takes"}])
def test_a_folder_of_sounds_is_read(tmp_path, given):
    (tmp_path / "takes").mkdir()
    write_sound("takes/a.wav", noise(30))
    write_sound("takes/b.aiff", noise(50))
    (tmp_path / "takes/c.m4a").touch()
    fed, words = read("float[1, samples]", given)
    assert [each.shape for each in fed] == [(1, 30), (1, 50)] and np.allclose(fed[1], noise(50), atol=1e-4)
    assert "c.m4a" in words


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
@pytest.mark.parametrize("peak", [255, 256, 4095])
def test_a_deep_picture_is_scaled_by_its_type_and_keeps_its_levels(peak, suffix):
    Image.fromarray(stored := (RAMP * peak).astype(np.uint16)).save(f"a.{suffix}")
    (fed,), _ = read(COLOUR, f"a.{suffix}")
    assert np.array_equal(np.round(fed[0] * 65535), [stored] * 3)


def deep_png(values):
    """Pillow cannot write 16-bit colour."""
    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = (b"IHDR" + header, b"IDAT" + rows, b"IEND")
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def test_deep_colour_keeps_its_levels(tmp_path):
    stored = np.random.default_rng(0).integers(0, 2**16, (32, 48, 4))
    stored[..., 3] = np.where(RAMP < 0.5, 65535, 0)
    (tmp_path / "a.png").write_bytes(deep_png(stored[..., :3]))
    (tmp_path / "b.png").write_bytes(deep_png(stored))
    (opaque, on_white), _ = read("float[1, 32, 48, 3]", ["a.png", "b.png"])
    assert np.array_equal(np.round(opaque[0] * 65535), stored[..., :3])
    assert np.array_equal(np.round(on_white[0] * 65535), np.where(stored[..., 3:], stored[..., :3], 65535))


def test_a_float_picture_is_fed_as_stored_but_for_its_holes():
    stored = (RAMP * 1.01).astype(np.float32)
    Image.fromarray(stored).save("a.tif")
    Image.fromarray(np.where(RAMP > 0, stored, np.nan)).save("b.tif")
    fed, words = read(GREY, ["a.tif", "b.tif"])
    assert np.allclose(fed, stored, atol=1e-7) and "'b.tif'" in words
    assert read("uint8[1, 1, 32, 48]", "a.tif")[0][0].max() == 255


@pytest.mark.parametrize("given", ["a.png", {"x": "a.png"}])
@pytest.mark.parametrize("declared", ["int32[1, 8, 8, 3]", "int32[8, 8, 3]"])
def test_an_int32_input_takes_a_picture(declared, given):
    Image.new("RGB", (4, 4), (1, 2, 250)).save("a.png")
    assert (read(declared, given)[0][0] == (1, 2, 250)).all()


def test_what_a_folder_of_pictures_leaves_out_is_said(tmp_path):
    for number in range(103):
        Image.new("L", (2, 2), number).save(f"{number:03}.png")
    for name in ("IMG_1.HEIC", "Thumbs.db", ".DS_Store"):
        (tmp_path / name).touch()
    fed, words = read("uint8[1, 1, 2, 2]", tmp_path)
    assert [each.max() for each in fed] == list(range(100))
    assert "103" in words and "IMG_1.HEIC" in words and "Thumbs" not in words and "DS_Store" not in words


def test_test_sets_come_before_a_picture_beside_them(tmp_path):
    (tmp_path / "test_data_set_0").mkdir()
    tensor = onnx.numpy_helper.from_array(np.full((1, 3, 32, 48), 7, np.float32), "x")
    onnx.save_tensor(tensor, file := tmp_path / "test_data_set_0/input_0.pb")
    Image.new("RGB", (8, 8)).save("diagram.png")
    for given in (tmp_path, {"x": tmp_path}, file, {"x": file}):
        (fed,), words = read(COLOUR, given)
        assert (fed == 7).all() and ("diagram.png" in words) == ("input_0" not in str(given))


def test_an_npz_under_an_inputs_name_gives_that_array():
    np.savez("both.npz", w=[[9]], x=[[1, 2]])
    np.savez("one.npz", ids=[[3]])
    np.savez("other.npz", v=[[1]], w=[[2]])
    assert [each.tolist() for each in read("int64[N, T]", {"x": ["both.npz", "one.npz"]})[0]] == [[[1, 2]], [[3]]]
    with pytest.raises(OxinbError, match="'v' and 'w'"):
        read("int64[N, T]", {"x": "other.npz"})


@pytest.mark.parametrize(
    ("name", "declared", "cause"),
    [
        ("IMG.HEIC", COLOUR, "PNG or JPEG"),
        ("memo.m4a", "float[1, N]", "WAV"),
        ("prompt.docx", "int64[1, N]", "plain text"),
        ("weights.pt", "float[4]", "savez"),
    ],
)
def test_a_format_with_no_reader_is_named_with_what_to_do(tmp_path, name, declared, cause):
    (tmp_path / name).write_bytes(b"\0\0\0\x18ftyp")
    for given in (name, {"x": name}, tmp_path, {"x": tmp_path}):
        with pytest.raises(OxinbError, match=cause):
            read(declared, given)


@pytest.fixture
def reader(tmp_path):
    """A model with a table of 50 ids, and a tokenizer that gives every character the id of its place in `letters`."""
    model = parse("g (int64[N, T] x) => (float[N, T] y) { y = Gather(table, x) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(50, dtype=np.float32), "table"))
    onnx.save(model, "model.onnx")
    letters = "?abcé \n7.tx"
    split = {"type": "Split", "pattern": {"Regex": "[\\s\\S]"}, "behavior": "Isolated", "invert": False}
    words = {"type": "WordLevel", "vocab": {each: at for at, each in enumerate(letters)}, "unk_token": "?"}
    tokenizer = {"version": "1.0", "added_tokens": [], "pre_tokenizer": split, "model": words}
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    return lambda value: [each[0].tolist() for each in read("model.onnx", {"x": value})[0]]


@pytest.mark.parametrize(
    "saved",
    [
        "ab é\nc".encode(),
        "ab é\r\nc\r\n".encode("utf-8-sig"),
        "ab é\r\nc".encode("utf-16"),
        "ab é\r\nc".encode("cp1252"),
        "ab\xa0e\u0301  \nc\n\n".encode(),
    ],
)
def test_a_prompt_file_gives_its_text(reader, tmp_path, saved):
    (file := tmp_path / "my prompt.txt").write_bytes(saved)
    assert reader(file.name) == reader(file) == reader(f'"{file}"') == reader("ab é\nc") == [[1, 2, 5, 4, 6, 3]]


def test_a_missing_file_is_not_a_prompt_and_a_prompt_is_not_a_file(reader, tmp_path):
    for missing in ("prompt.txt", "my prompt.txt", r"C:\Users\me\My first long prompt.txt"):
        with pytest.raises(OxinbError, match="Cannot read"):
            reader(missing)
    (tmp_path / "abc").mkdir()
    assert reader("abc") == [[1, 2, 3]] and reader("7") == [[7]] and len(reader("a b c a.txt")[0]) == 11


@pytest.mark.parametrize(
    "typed",
    [
        "5, 17, 42",
        "5 17\t42\n",
        "[[5,17,42]]",
        "5;17;42;",
        "5\n17\n42",
        "5, 17,\n42",
        "tensor([[ 5, 17, 42]], device='cuda:0')",
        "# ids\n5.0e+00 1.7e+01 4.2e+01",
    ],
)
def test_token_ids_are_read_typed_or_saved(reader, tmp_path, typed):
    (tmp_path / "ids.txt").write_text(typed)
    assert reader(typed) == reader("ids.txt") == [[5, 17, 42]]
    (tmp_path / "tokenizer.json").unlink()
    assert reader(typed) == [[5, 17, 42]]


def test_tables_of_ids_give_a_set_for_each_row(reader, tmp_path):
    (tmp_path / "ids.csv").write_text("X\n1,2,3,\n4,5,,\n")
    (tmp_path / "ids.json").write_text(json.dumps({"x": [[1, 2, 3], [4, 5]], "mask": [1]}))
    assert reader("ids.csv") == reader("ids.json") == [[1, 2, 3], [4, 5]]


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("5, 50", "0 to 49"),
        ("5, 1.5", r"'1\.5'"),
        ("[5, ..., 7]", r"'\.\.\.'"),
        ("5 1,002", "thousands"),
        ("5,,7", "empty cell"),
        ("ab\udce9", "udce9"),
    ],
)
def test_ids_and_text_that_cannot_be_right_are_refused(reader, typed, cause):
    with pytest.raises(OxinbError, match=cause):
        reader(typed)


def test_a_text_is_cut_only_at_the_models_limit_and_that_is_said(reader, tmp_path):
    settings = json.loads((file := tmp_path / "tokenizer.json").read_text())
    cut = {"max_length": 2, "strategy": "LongestFirst", "stride": 0, "direction": "Right"}
    file.write_text(json.dumps(settings | {"truncation": cut}))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"model_max_length": 4}))
    cuts = [Workload.of(oxinb.load("model.onnx"), {"x": text}).first.cuts["x"] for text in ("abcabc", "abca")]
    assert reader("abcabc") == reader("abca") == [[1, 2, 3, 1]] and list(map(len, cuts)) == [1, 0]


def test_a_string_input_takes_a_files_text(tmp_path):
    (tmp_path / "a.txt").write_text("hello\n")
    assert [read("string[N]", {"x": each})[0][0].tolist() for each in ("a.txt", ["a.txt"])] == [["hello"], ["a.txt"]]
