"""Folders, prompts, texts, sound and memory in the explorer, in a browser."""

import json
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect
from tokenizers import Tokenizer

pytestmark = pytest.mark.slow
GENERATORS = Path(__file__).parents[1] / "generators"


@pytest.mark.parametrize("name", ["llama", "t5"])
def test_a_folder_and_a_prompt_give_both_texts(visit, name):
    expected = json.loads((GENERATORS / name / "expected.json").read_text("utf-8"))
    visit.explore(str(GENERATORS / name))
    visit.type("Prompt", expected["prompt"])
    visit.type("Steps", "6")
    visit.do("Run")
    expect(visit.answer("fast")).to_contain_text("tokens a second")
    visit.tab("right")
    text = Tokenizer.from_file(str(GENERATORS / name / "tokenizer.json")).decode(expected["tokens"][:6])
    expect(visit.find("blockquote")).to_have_text([text] * 2)
    expect(visit.find(".oxinb-differing")).to_have_count(0)
    visit.tab("save")
    expect(visit.find("pre")).to_contain_text(re.compile(rf"oxinb.load\('\S*generators.{name}"))


@pytest.mark.directml
def test_a_language_model_that_fails_shows_both_texts_and_the_failing_step(visit, tmp_path):
    folder = shutil.copytree(GENERATORS / "llama_genai", tmp_path / "grows")
    (folder / "genai_config.json").unlink()  # which asks for the one buffer that DirectML needs
    visit.explore(str(folder), directml=True)
    visit.type("Prompt", "the quick brown fox")
    visit.type("Steps", "6")
    visit.do("Run")
    expect(visit.answer("right")).to_contain_text("No, from step 1")
    visit.tab("right")
    expect(visit.find(".oxinb-outputs b")).to_have_text(["cpu", "directml"])
    expect(visit.find(".oxinb-outputs")).to_contain_text("differs from step")
    expect(visit.find("section[data-name=run] figure img")).to_have_attribute("alt", "Chart: steps")
    first = visit.find("[data-name='run steps'] tbody tr").first.locator("td")
    expect(first).to_contain_text(["1", "directml", re.compile(r"\d"), "no"])


def test_a_sound_can_be_heard_once_its_rate_is_known(visit):
    visit.explore(visit.export("tone.onnx", "g (float[1, 4000] x) => (float[1, 4000] audio) { audio = Sin(x) }"))
    visit.do("Run")
    visit.tab("right")
    expect(visit.find("section[data-name=run] figure img")).to_have_attribute("alt", "Chart: sounds")
    visit.type("Sample rate", "8000")
    expect(visit.find("audio")).to_have_count(2)
    expect(visit.find("audio").last).to_have_js_property("duration", 0.5)
    assert b"8,000 Hz" in visit.download("SVG", "figure")[1]
    visit.tab("fast")
    expect(visit.find("div[data-name='run latency']")).to_contain_text("host MB")


def test_advice_for_memory_has_the_trade_off(visit):
    visit.explore("sample:cnn")
    visit.tab("change")
    visit.choose("For", "memory")
    visit.find("label:has-text('float16') input").click()  # check() would fail if a drawing came in between
    expect(visit.find("label:has-text('float16') input[checked]")).to_be_visible()
    visit.do("Advise", "section")
    expect(visit.answer("change")).to_contain_text("float16")
    visit.press("tradeoff")
    expect(visit.find("figure img")).to_have_attribute("alt", "Chart: tradeoff")
    expect(visit.find("div[data-name='advice table']")).to_contain_text("file MB")
