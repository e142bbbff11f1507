"""What the summary of advice says first."""

from dataclasses import replace
from pathlib import Path

import pytest

import oxinb
from oxinb.advice import headline
from oxinb.advice.candidate import ONE_BUFFER
from oxinb.advice.moves import registry
from oxinb.results.findings import Kind
from tests.advice.helpers import CHAIN
from tests.findings import kinds, said
from tests.helpers import parse


@pytest.mark.parametrize("name", ["cnn_opset22-advice", "magika-advice", "llama_small-fixed"])
def test_the_gain_the_change_and_the_check_come_first(name):
    advice = oxinb.load_run(f"recorded:{name}")
    assert kinds(advice)[:3] == [Kind.ADVICE, Kind.CHANGE, Kind.AGREEMENT]
    first, before, after = advice.summary.splitlines()[0], advice.table["median_ms"][0], advice._best.median_ms
    assert all(f"{number:.3g} " in first for number in (before / after, before, after))


def test_a_faster_fix_that_is_not_allowed_follows_the_answer():
    advice = oxinb.load_run("recorded:magika-advice")
    statuses = advice.table["candidate"].map({"original": "best", "pin": "not allowed"}).fillna("rejected")
    advice = replace(advice, table=advice.table.assign(status=statuses))
    assert kinds(advice)[:2] == [Kind.ADVICE, Kind.ADVICE] and "8.7 times" in advice.summary.splitlines()[1]


def test_a_fix_that_costs_something_has_plain_words():
    moves = [*registry.MOVES, *filter(None, (move.fallback for move in registry.MOVES))]
    assert {move.name for move in moves if move.permission} <= headline._ACTIONS.keys()


def test_a_pipeline_leads_with_the_stage_that_gains_and_gives_a_caveat_once(no_directml):
    last = parse("g (float[N, 8] y) => (float[N, 8] z) { z = Gelu(y) }", 20)
    advice = oxinb.advise(oxinb.Pipeline({"first": parse(CHAIN), "last": last}), budget=0, seconds=0)
    assert advice.summary.index("'last'") < advice.summary.index("'first'")
    assert kinds(advice).count(Kind.CAVEAT) == 2  # one for the speed, and one for the budget


def test_only_the_fixes_that_cure_are_credited_with_the_cure():
    advice = oxinb.load_run("recorded:float16_overflow-advice")
    statuses = advice.table["candidate"].map({"keep-float32 + pin": "best", "original": "rejected"}).fillna("verified")
    first = replace(advice, table=advice.table.assign(status=statuses)).summary.splitlines()[0]
    assert "float32" in first and "shapes" not in first and "0.273 ms" in first


@pytest.mark.parametrize(("shapes", "is_said"), [(None, True), ({"batch": 2}, False)])
def test_sizes_that_oxinb_chose_and_pinned_are_a_caveat(shapes, is_said, no_directml):
    advice = oxinb.advise("sample:cnn", allow=("pin",), shapes=shapes)
    assert "pin" in advice.best.fixes and ("[1, 3, 64, 64]" in said(advice, Kind.CAVEAT)) == is_said


def test_a_condition_for_right_values_is_not_folded_away(no_directml):
    assert ONE_BUFFER in repr(oxinb.advise(Path(__file__).parents[1] / "generators" / "llama_genai", budget=0))
