import pytest

from tests.mutations import GOOD, outcomes

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("kind", "number"), [("models", 120), ("saved runs", 10)])
def test_a_mutation_ends_in_a_result_or_an_oxinb_error(kind, number):
    found = outcomes(kind, range(number))
    assert {seed: each for seed, each in found.items() if each not in GOOD} == {}
    assert set(found.values()) == set(GOOD)
