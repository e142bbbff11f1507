"""No surface of a comparison contradicts `passed`."""

import html
import json
import random
import re

import numpy as np
import pytest
from matplotlib.figure import Figure

import oxinb
from oxinb.cli import main
from oxinb.remedies import Audience
from oxinb.widgets.answers import GOOD, QUESTIONS
from tests.analyses.test_probes import PINNED, PRODUCTS, TWICE, behind_a_threshold, growing, in_a_branch, stale
from tests.helpers import case, parse
from tests.stateful import GQA, decoder

AGREES = re.compile(r"\b(outputs|they|it|directml|cpu #2|on cpu) agrees?\b", re.IGNORECASE)
DISAGREES = re.compile(r"\b(disagrees?|fails at step)\b")
OF_THE_VERDICT = ("error", "error_histogram", "steps", "pictures")


def unary(op, shape="9"):
    return parse(f"g (float[{shape}] x) => (float[{shape}] y) {{ y = {op} }}")


def stages(first):
    return oxinb.Pipeline({"first": first, "second": parse("g (float[2] y) => (float[2] z) { z = Tanh(y) }")})


def compared(model, *arguments, **options):
    return lambda: oxinb.compare(model, *arguments, seconds=0, **options)


def two_files(first, second, **options):
    return lambda: oxinb.compare_models(first, second, ["cpu"], seconds=0, **options)


PICTURE = "1, 3, 16, 16"
ON_THE_CPU = {
    "agrees": (True, compared(decoder(), TWICE)),
    "alone": (None, compared(decoder(), ["cpu"])),
    "constant": (None, compared(unary("Sub(x, x)", PICTURE), TWICE)),
    "random": (None, compared(unary("RandomNormalLike(x)"), TWICE)),
    "not finite": (None, compared(unary("Log(x)"), TWICE, -np.ones(9))),
    "differs": (False, two_files(unary("Relu(x)", PICTURE), unary("Abs(x)", PICTURE))),
    "below the metric": (False, two_files(unary("Neg(x)"), unary("Identity(x)"), metric="cosine")),
    "above the metric": (True, two_files(unary("Tanh(x)"), unary("Softsign(x)"), metric="cosine", threshold=0.5)),
}
ON_DIRECTML = {
    "refused": (None, compared(case("matmul_rank5"))),
    "fails in a step": (False, compared(growing("<float[1, 2, 1, 4] r>"))),
    "differs in a step": (False, compared(GQA)),
    "steps skipped": (None, compared(decoder(), PINNED, {"input_ids": [[3, 4], [5, 6]]})),
    "at another size": (False, compared(stale("<float[1, 4] r>"))),
    "in a branch": (False, compared(in_a_branch(f"{PRODUCTS[False]} p = Abs(m)"))),
    "in a stage": (False, compared(stages(behind_a_threshold(PRODUCTS[False])))),
    "healthy stages": (True, compared(stages(behind_a_threshold(PRODUCTS[True])))),
}
OUTCOMES = [
    *(pytest.param(*each, id=name) for name, each in ON_THE_CPU.items()),
    *(pytest.param(*each, id=name, marks=pytest.mark.directml) for name, each in ON_DIRECTML.items()),
]


def title(draw):
    figure = draw(Figure().add_subplot()).figure
    text = figure.get_suptitle() or " ".join(each.get_title("left") for each in figure.axes)
    return " ".join(text.split())


def chart_words(result, name):
    """All that the report's chart would say. Laying it out would take most of this file's time."""
    figure = result._charts()[name](Figure().add_subplot()).figure
    texts = [figure.get_suptitle(), figure.get_supxlabel(), *(ax.get_title("left") for ax in figure.axes)]
    return " ".join(" ".join([*texts, *(each.get_text() for ax in figure.axes for each in ax.texts)]).split())


def check_surfaces(run, charts):
    card, titles = QUESTIONS["right"].answer(run), {name: title(run._charts()[name]) for name in charts}
    for text in (run.summary, card.short, card.detail, *titles.values(), oxinb.side_by_side(run, run).summary):
        assert run.passed or not AGREES.search(text), text
        assert run.passed is False or not DISAGREES.search(text), text
    assert (card.tone == GOOD) is bool(run.passed) and json.loads(run.to_json())["passed"] is run.passed
    verdict = " ".join(run._verdict.text.split())
    assert all(text == verdict for name, text in titles.items() if name in OF_THE_VERDICT)
    assert card.detail == run._verdict.reason.words(Audience.WIDGET)
    if run.passed is False:
        assert run.summary.startswith(run._verdict.text)
        assert all(DISAGREES.search(text) for name, text in titles.items() if name in run._CHARTS)
    verdicts = [*run.errors["passed"], *run.steps["passed"], *(each.passed for each in run.stages.values())]
    assert (run.passed is False) == (False in verdicts)


@pytest.mark.slow
@pytest.mark.parametrize(("passed", "make"), OUTCOMES)
def test_no_surface_contradicts_the_verdict(passed, make, tmp_path, monkeypatch):
    monkeypatch.setattr("oxinb.views.report.inline_chart", chart_words)
    run, chance = make(), random.Random(0)
    assert run.passed is passed
    check_surfaces(run, [name for name in run._charts() if name in (*run._CHARTS, *OF_THE_VERDICT)])
    page = html.unescape(run.report(tmp_path / "run.html").read_text("utf-8"))
    assert bool(AGREES.search(page)) is bool(passed)
    run.save(tmp_path / "run.oxinb")
    saved = oxinb.load_run(tmp_path / "run.oxinb")
    assert saved.passed is passed
    for tolerance in (0, 10 ** chance.uniform(-7, 0), 1e9):
        check_surfaces(saved.with_tolerance(tolerance), [chance.choice(saved._CHARTS)])


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize(
    ("model", "flags", "code"),
    [
        (stale(""), [], 0),
        (stale("<float[1, 4] r>"), [], 1),
        (decoder(), [], 0),
        (decoder(), ["--pin", "--shape", "batch=2"], 1),  # a fixed cache holds one text, so the steps are skipped
    ],
)
def test_the_command_checks_by_the_same_verdict(model, flags, code, tmp_path):
    oxinb.load(model).save(tmp_path / "model.onnx")
    assert main(["compare", str(tmp_path / "model.onnx"), "--check", "--seconds", "0", *flags]) == code
