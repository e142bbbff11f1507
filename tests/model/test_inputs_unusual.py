"""The less usual forms of pictures, sound, text and arrays are fed as what they hold, or refused with their cause."""

import struct
import zlib
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from PIL import Image

import oxinb
from oxinb import OxinbError
from oxinb.execution.workload import Workload
from oxinb.model.io.text import decoded
from tests.helpers import parse
from tests.model.test_inputs_read import RATE, noise, read, write_sound

PICTURE = "float[1, 5, 6, 3]"
DEEP = np.random.default_rng(0).integers(0, 2**16, (5, 6, 4)).astype("<u2")
GREY, COLOUR, OPAQUE = DEEP[..., :1], DEEP[..., :3], np.full((5, 6, 1), 65535, "<u2")
TWO = "g (float[1, 80] x, float[1, 80] far) => (float[1, 80] y) { y = Sub(x, far) }"
WITH_RATE = "g (float[1, T] x, int64 sr) => (float[1, T] y, int64 z) { y = Identity(x) z = Identity(sr) }"


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tiff(values, photometric, *, planar=False):
    height, width, channels = values.shape
    strips = [each.tobytes() for each in (np.moveaxis(values, -1, 0) if planar else [values])]
    size, body, entries = len(strips[0]), b"".join(strips), b""
    tags = {256: [width], 257: [height], 258: [values.itemsize * 8] * channels, 262: [photometric]}
    tags |= {273: range(8, 8 + len(body), size), 277: [channels], 278: [height], 279: [size] * len(strips)}
    tags |= {284: [1 + planar], 339: [" uif".index(values.dtype.kind)] * channels}
    for tag, numbers in tags.items():
        packed = struct.pack(f"<{len(numbers)}I", *numbers)
        if len(numbers) > 1:
            packed, body = struct.pack("<I", 8 + len(body)), body + packed
        entries += struct.pack("<HHI", tag, 4, len(numbers)) + packed
    return b"II*\0" + struct.pack("<I", 8 + len(body)) + body + struct.pack("<H", len(tags)) + entries + bytes(4)


def png(values, colour_type, *more):
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    chunks = (b"IHDR" + struct.pack(">IIBBBBB", 6, 5, 16, colour_type, 0, 0, 0), *more, b"IDAT" + rows, b"IEND")
    framed = (struct.pack(">I", len(each) - 4) + each + struct.pack(">I", zlib.crc32(each)) for each in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


KEYED = b"tRNS" + COLOUR[0, 0].astype(">u2").tobytes()
DEEP_FILES = {
    "colour.tif": (tiff(COLOUR, 2), COLOUR / 65535),
    "inverted.tif": (tiff(GREY, 0), 1 - GREY / 65535),
    "signed.tif": (tiff(GREY.astype("i1"), 1), GREY.astype("i1") / 127),
    "alpha.png": (png(np.dstack([GREY, OPAQUE]), 4), GREY / 65535),
    "keyed.png": (png(COLOUR, 2, KEYED), np.where(COLOUR[0, 0] == COLOUR, 1, COLOUR / 65535)),
    "16.ppm": (b"P6 6 5 65535\n" + COLOUR.astype(">u2").tobytes(), COLOUR / 65535),
    "12.ppm": (b"P6 6 5 4095\n" + (COLOUR >> 4).astype(">u2").tobytes(), (COLOUR >> 4) / 4095),
}


@pytest.mark.parametrize("name", DEEP_FILES)
def test_a_deep_picture_has_its_values(name):
    Path(name).write_bytes(DEEP_FILES[name][0])
    assert np.allclose(read(PICTURE, name)[0][0][0], DEEP_FILES[name][1], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.tif", tiff(COLOUR, 2, planar=True), "planes"),
        ("a.tif", tiff(COLOUR.astype("f4"), 2), "floats"),
        ("a.jpg", b"\0\0\0\x18ftypheic" + bytes(40), "HEIC"),
    ],
    ids=["planes", "floats", "heic"],
)
def test_a_picture_with_no_reader_has_its_cause(name, data, cause):
    Path(name).write_bytes(data)
    with pytest.raises(OxinbError, match=cause):
        read(PICTURE, name)


def test_lost_bits_and_clipped_values_are_said():
    Path("cmyk.tif").write_bytes(tiff(DEEP, 5))
    Path("bright.tif").write_bytes(tiff(GREY.astype("f4"), 1))
    Path("usual.tif").write_bytes(tiff(COLOUR, 2))
    said = [read("uint8[1, 5, 6, 3]", f"{name}.tif")[1] for name in ("cmyk", "bright", "usual")]
    assert [("8 of the 16" in each, "clipped" in each) for each in said] == [(1, 0), (0, 1), (0, 0)]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [("It\u2019s fine", "cp1252"), ("São João", "cp1252"), ("从前有座山", "gbk"), ("請問這個問題怎麼處理", "gbk")],
)
def test_western_text_is_not_taken_for_chinese(text, encoding):
    assert decoded(text.encode(encoding)) == text


@pytest.mark.parametrize(("name", "separator"), [("ids.csv", ","), ("ids.tsv", "\t")])
@pytest.mark.parametrize(
    ("table", "rows"),
    [({"x": [5, 17, 42]}, [[5, 17, 42]]), ({"x": [[5, 17], [42]]}, [[5, 17], [42]]), ([[5, 6], [7, 8]],) * 2],
)
def test_the_index_that_pandas_writes_is_no_token(table, rows, name, separator):
    pd.DataFrame(table).to_csv(name, sep=separator)
    assert [each[0].tolist() for each in read("int64[N, T]", {"x": name})[0]] == rows


def test_an_id_far_below_the_table_is_refused():
    model = oxinb.load(parse("g (int64[N, T] x) => (float[N, T] y) <float[2] t = {1, 2}> { y = Gather(t, x) }"))
    assert Workload.of(model, {"x": "1, -1"}).first.feeds["x"].tolist() == [[1, -1]]
    with pytest.raises(OxinbError, match="-100"):
        Workload.of(model, {"x": "1, -100"})


def test_a_string_input_takes_text_and_files_but_never_a_files_name(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.txt").write_text(name)
    for given in (tmp_path, [tmp_path / "a.txt", tmp_path / "b.txt"]):
        assert [each.tolist() for each in read("string[N]", {"x": given})[0]] == [["a"], ["b"]]
    assert read("string[N]", {"x": "hello"})[0][0].tolist() == ["hello"]
    for given, cause in (("missing.txt", "Cannot read"), ([b"caf\xe9"], "UTF-8"), (["caf\udce9"], "UTF-8")):
        with pytest.raises(OxinbError, match=cause):
            read("string[N]", {"x": given})


def test_sounds_for_two_inputs_stay_in_step():
    count = np.arange(4 * RATE, dtype=np.float32)
    early, late = noise(4 * RATE) * (count < RATE), noise(4 * RATE) * (count > 3.9 * RATE)
    given = {"x": write_sound("mic.wav", late), "far": write_sound("far.wav", early + late / 8)}
    sets = Workload.of(oxinb.load(parse(TWO)), given).sets
    assert sets[0].feeds["x"].any() and all(np.array_equal(each.feeds["x"] / 8, each.feeds["far"]) for each in sets)


def test_one_inputs_files_each_have_their_own_loudest_stretch():
    count = np.arange(4 * RATE)
    files = [write_sound(f"{n}.wav", noise(4 * RATE) * (count // RATE == n)) for n in (0, 3)]
    assert all(each.any() for each in read("float[1, 80]", {"x": files})[0])


@pytest.mark.parametrize("rate", [2 * RATE, "16000", "sr.npy", np.array(16000)])
def test_a_sample_rate_is_read_in_any_form(rate):
    np.save("sr.npy", np.int64(16000))
    given = {"x": write_sound("a.wav", noise(100)), "sr": rate}
    assert Workload.of(oxinb.load(parse(WITH_RATE)), given).first.feeds["x"].shape == (1, 200)


@pytest.mark.parametrize("rate", [[], None, -1, float("nan"), 10**12, "a.wav"])
def test_what_is_no_sample_rate_is_refused(rate):
    with pytest.raises(OxinbError, match="'sr'"):
        Workload.of(oxinb.load(parse(WITH_RATE)), {"x": write_sound("a.wav", noise(100)), "sr": rate})


def test_a_folder_gives_its_arrays_or_its_pictures_whichever_are_more(tmp_path):
    for number in (7, 8):
        np.save(f"{number}.npy", np.full((1, 5, 6, 3), number, np.float32))
    Image.new("RGB", (6, 5)).save("a.png")
    for given in (tmp_path, {"x": tmp_path}):
        fed, words = read(PICTURE, given)
        assert [each.max() for each in fed] == [7, 8] and "a.png" in words
    Image.new("RGB", (6, 5)).save("b.png")
    assert [each.max() for each in read(PICTURE, tmp_path)[0]] == [0, 0]


def test_two_tensors_for_one_input_are_refused(tmp_path):
    for number, name in enumerate(("far", "")):
        onnx.save_tensor(onnx.numpy_helper.from_array(noise(1, 80), name), f"input_{number}.pb")
    with pytest.raises(OxinbError, match="'far'"):
        Workload.of(oxinb.load(parse(TWO)), tmp_path)


@pytest.mark.parametrize("name", ["", "a" * 5000], ids=["empty", "long"])
def test_a_name_that_no_file_can_have_is_refused(name):
    np.save("a.npy", noise(4))
    for given in (name, {"x": name}):
        with pytest.raises(OxinbError):
            read("float[4]", given)
