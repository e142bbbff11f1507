from contextlib import nullcontext
from dataclasses import replace

import pytest

from oxinb.advice import budget, empty_outputs, evaluator, reference, verification
from oxinb.advice.precision import halving
from oxinb.backends.directml.execution import EXECUTION
from tests.advice.helpers import CLOCK


@pytest.fixture(autouse=True)
def _steady_clock(monkeypatch):
    """Advice leaves out work that it has no time for, so on the real clock a busy machine would change its answers."""
    for module in (budget, empty_outputs, evaluator, halving, reference, verification):
        monkeypatch.setattr(module, "time", CLOCK)
    monkeypatch.setattr(budget, "until", lambda _: nullcontext())


@pytest.fixture
def timed(monkeypatch):
    """Only a GPU is timed, and none is at hand: the times are real, but the adapter's label is not."""
    choose = EXECUTION.choose_adapter
    monkeypatch.setattr(EXECUTION, "choose_adapter", lambda *given: replace(choose(*given), software=False))
