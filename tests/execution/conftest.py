import pytest

from oxinb.execution.judging.opinion import Arbiter


@pytest.fixture
def opinions(monkeypatch):
    """The third opinions that are given during the test, in order."""
    given, real = [], Arbiter.on

    def recording(arbiter, output):
        given.append(real(arbiter, output))
        return given[-1]

    monkeypatch.setattr(Arbiter, "on", recording)
    return given
