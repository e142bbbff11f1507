"""Inputs and reference outputs wait on disk, so that memory does not grow with their number."""

import tempfile
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from PIL import Image

import oxinb
from oxinb.execution.example import Example
from oxinb.execution.judging.noise import Noise
from oxinb.model import spill
from oxinb.model.model import graph_of
from oxinb.model.spill import Spilled
from tests.helpers import parse

SIDE = 192
PICTURE_BYTES = 3 * SIDE * SIDE * 4
DECLARED = f"float[1, 3, {SIDE}, {SIDE}]"
PLAIN = parse(f"g ({DECLARED} x) => ({DECLARED} y) {{ y = Gelu(x) }}", opset=20)
BRANCHING = parse(
    f"""g ({DECLARED} x) => ({DECLARED} y) <float half = {{0.5}}> {{
        top = ReduceMax <keepdims = 0> (x)
        bright = Greater(top, half)
        z = If(bright) <then_branch = a () => (p) {{ p = Neg(x) }}, else_branch = b () => (q) {{ q = Abs(x) }}>
        y = Gelu(z)
    }}""",
    opset=20,
)


def values():
    numbers = np.random.default_rng(0).standard_normal((200, 300))
    return {
        "turned": numbers.T,
        "brain": numbers.astype(ml_dtypes.bfloat16),
        "flags": numbers > 0,
        "words": np.full(10_000, "a", object),
        "sequence": [numbers + 1, np.float32(2)],
    }


def test_values_come_back_as_they_were():
    spilled, expected = Spilled(values()), values()
    np.testing.assert_equal(spilled.load(), expected)
    assert spilled["brain"].dtype == expected["brain"].dtype


def test_what_is_in_use_is_not_read_again():
    spilled = Spilled(values())
    loaded = spilled.load()
    assert spilled.load() is loaded and spilled["turned"] is loaded["turned"] and Spilled.of(loaded) is spilled


def test_a_temporary_folder_that_cannot_be_written_is_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    spill._latest.clear()
    with pytest.raises(oxinb.OxinbError, match="temporary folder"):
        Spilled(values())


def test_an_example_has_the_noise_of_its_inputs():
    graph, feeds = graph_of(oxinb.load(PLAIN)), {"x": np.ones((1, 3, SIDE, SIDE), np.float32)}
    example, measured = Example(graph, feeds, {}), Noise(graph, feeds).of("y")
    assert len(example.noise.of("y")) == len(measured) > 0
    np.testing.assert_equal(example.noise.of("y")[0][0], measured[0][0])


@pytest.mark.slow
@pytest.mark.parametrize("model", [PLAIN, BRANCHING], ids=["plain", "branching"])
def test_advice_verifies_every_picture_in_the_memory_that_a_few_take(model, tmp_path, no_directml):
    files, seen = [tmp_path / f"{number}.png" for number in range(24)], set()
    for number, file in enumerate(files):
        Image.new("L", (8, 8), 10 * number).save(file)

    def closeness(reference, other):
        seen.add(float(other["y"].max()))
        return -float(np.abs(reference["y"] - other["y"]).max())

    def peak(inputs):
        tracemalloc.start()
        try:
            assert oxinb.advise(model, inputs=inputs, metric=closeness, threshold=-1e-4).best.fixes
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few, many = peak(files[:4]), peak(files)
    assert many < few + 4 * PICTURE_BYTES and len(seen) >= len(files)


def test_a_slow_models_noise_is_measured_only_until_it_is_enough(monkeypatch):
    monkeypatch.setattr("oxinb.execution.judging.noise._SLOW_SECONDS", 0)
    graph = graph_of(oxinb.load(parse("g (float[64] x) => (y) {y = Exp(x)}")))
    noise = Noise(graph, {"x": np.linspace(0.1, 1.1, 64, dtype=np.float32)})
    assert len(noise.of("y", lambda pairs: len(pairs) > 1)) == 2 and len(noise.of("y", bool)) == 2
    assert len(noise.of("y")) == 8
