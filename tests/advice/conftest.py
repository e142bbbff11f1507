from dataclasses import replace

import pytest

from oxinb.backends.directml.execution import EXECUTION


@pytest.fixture
def timed(monkeypatch):
    """Only a GPU is timed, and none is at hand: the times are real, but the adapter's label is not."""
    choose = EXECUTION.choose_adapter
    monkeypatch.setattr(EXECUTION, "choose_adapter", lambda *given: replace(choose(*given), software=False))
