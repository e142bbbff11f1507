"""What `compare` says of a language model's own texts, and of its tokens per second."""

import json
import re
from dataclasses import replace

import numpy as np
import onnx
import pytest

import oxinb
from oxinb import OxinbError, Provider
from oxinb.analyses.compare.texts import MARK
from oxinb.model.io.companions import decode
from oxinb.model.model import graph_of
from oxinb.results.findings import Kind
from tests.execution.test_generation import GENERATORS, PROMPT, expected, generator
from tests.findings import kinds, said
from tests.stateful import accumulator, decoder, greedy, tokens_of

CPUS = ("cpu", "cpu")


def text_of(tokens):
    return decode(graph_of(oxinb.load(GENERATORS / "llama")), tokens)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["llama", "t5"])
def test_each_provider_writes_its_text_also_with_a_fixed_cache(name):
    wanted, fixed = expected(name), Provider("cpu", pin=True, label="fixed")
    run = oxinb.compare(generator(name), ["cpu", fixed], wanted["prompt"], seconds=0, steps=16)
    assert run.texts == dict.fromkeys(["cpu", "fixed"], text_of(wanted["tokens"][:16]))
    assert run.passed and run.steps["passed"].eq(True).sum() == 16 and tokens_of(run, "fixed") == tokens_of(run)
    assert kinds(run)[0] is Kind.SPEED and "tokens" in said(run, Kind.SPEED) and MARK not in run.summary


@pytest.mark.slow
def test_a_pair_of_decoders_is_compared_as_one_and_by_stage():
    wanted = expected("t5")
    run = oxinb.compare(generator("t5_pair"), CPUS, wanted["prompt"], seconds=0, steps=6)
    assert run.passed and tokens_of(run) == wanted["tokens"][:6] and run.texts["cpu"] == text_of(tokens_of(run))
    assert tokens_of(run.stages["decoder_with_past"]) == wanted["tokens"][1:7]


@pytest.mark.slow
def test_by_default_the_text_goes_on_to_its_end_and_is_kept(tmp_path):
    wanted = expected("llama")
    run = oxinb.compare(GENERATORS / "llama", CPUS, wanted["prompt"], seconds=0)
    assert run.texts["cpu"] == text_of(wanted["tokens"]) and run.steps["step"].max() == 3
    assert [(row["tokens"], row["ended"]) for row in json.loads(run.to_json())["texts"]] == [(14, True)] * 2
    run.save(tmp_path / "run.oxinb")
    again = oxinb.load_run(tmp_path / "run.oxinb")
    assert again.texts == run.texts and again.summary == run.summary
    assert all(each.isprintable() or each in "\n\xad" for each in repr(run))
    assert "14 tokens" in run.report(tmp_path / "run.html").read_text("utf-8")


def test_a_late_difference_is_marked_and_judged():
    changed, late = decoder(), 9
    table = next(each for each in changed.graph.initializer if each.name == "table")
    values = onnx.numpy_helper.to_array(table).copy()
    values[len(PROMPT) + late - 1 :] *= -9
    table.CopyFrom(onnx.numpy_helper.from_array(values, "table"))
    run = oxinb.compare_models(decoder(), changed, ["cpu"], {"input_ids": [PROMPT]}, seconds=0)
    original, other = greedy(decoder(), PROMPT, 32), greedy(changed, PROMPT, 32)
    assert [list(map(int, each.split())) for each in run.texts.values()] == [original, other]
    assert np.flatnonzero(np.array(original) != other)[0] == late == run.first_bad_step
    marked = [line for line in said(run, Kind.TEXT).splitlines() if " ".join(map(str, original[:late])) in line]
    assert len(marked) == 2 and all(MARK in line.rpartition(': "')[2] for line in marked)


def test_the_winner_is_the_provider_with_the_faster_tokens():
    run = oxinb.compare(decoder(), CPUS, seconds=0)
    for times, winner in (([1, 2, 2, 2, 9, 1, 1, 1], "cpu #2"), ([1, 2, 2, 2, 9, 1, 2, 1], None)):
        timed = replace(run, steps=run.steps.assign(ms=np.array(times, float)))
        assert timed.winner == winner and re.match(r"cpu #2 \D*1,000 tokens", said(timed, Kind.SPEED))


def test_only_a_language_model_has_texts():
    run = oxinb.compare(accumulator("state", "stateN"), CPUS, seconds=0)
    assert len(run.steps) and run.texts == {} and "tokens" not in run.summary


@pytest.mark.slow
def test_steps_past_max_length_are_an_error_only_if_they_were_asked_for():
    wanted, providers = expected("gpt2"), ["cpu", Provider("cpu", max_length=24, label="fixed")]
    run = oxinb.compare(GENERATORS / "gpt2", providers, wanted["prompt"], seconds=0)
    assert run.passed and run.texts["fixed"] == text_of(wanted["tokens"][:6])
    with pytest.raises(OxinbError, match=r"step 6.*max_length=24"):
        oxinb.compare(GENERATORS / "gpt2", providers, wanted["prompt"], seconds=0, steps=8)


@pytest.mark.slow
@pytest.mark.directml
def test_a_merged_decoder_is_blamed_for_its_if_and_not_for_casting_the_logarithm_of_zero():
    run = oxinb.compare(GENERATORS / "t5", inputs=[5, 6, 7], seconds=0, steps=2)
    assert run.passed is False and "If 'optimum::if'" in run.summary
