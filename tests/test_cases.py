"""Small models with the placement and outcome that were measured on the DirectML wheel."""

import pytest

import oxinb
from tests.helpers import CASES, case

pytestmark = pytest.mark.directml


@pytest.mark.parametrize("name", CASES)
def test_observed_placement(name):
    expected = CASES[name]
    placement = oxinb.place(case(name), shapes=expected.get("shapes"))
    assert (placement.source, placement.counts) == ("observed", expected["counts"])
    devices = placement.nodes.set_index("name")["device"]
    assert {node: devices[node] for node in expected["placement"]} == expected["placement"]


@pytest.mark.parametrize("name", CASES)
def test_outcome(name):
    expected = CASES[name]
    try:
        run = oxinb.compare(case(name), shapes=expected.get("shapes"), seconds=0, fallback=False)
        assert run.latency["ran_on"].iloc[1] == "directml"
        outcome = {True: "agrees", False: "differs", None: "no-cpu-baseline"}[run.passed]
    except oxinb.OxinbError as error:
        outcome = f"fails-at-{error.stage}"
    if name == "pad_negative_opset13" and not run.provenance.software_adapter:
        pytest.skip("This fault may be the software driver's.")
    assert outcome == expected["outcome"]
