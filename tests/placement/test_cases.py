"""Small models with the placement and outcome that were measured on the DirectML wheel."""

from functools import cache

import pytest

import oxinb
from tests.helpers import CASES, SOURCES, case


@cache
def placed(name, source):
    return oxinb.place(case(name), shapes=CASES[name].get("shapes"), observe=source == "observed")


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("source", SOURCES)
def test_placement_and_reasons(name, source):
    expected = CASES[name]
    placement = placed(name, source)
    assert (placement.source, placement.counts) == (source, expected["counts"])
    nodes = placement.nodes.set_index("name")
    assert {node: nodes["device"][node] for node in expected["placement"]} == expected["placement"]
    assert nodes["reason"][nodes["device"] == "cpu"].to_dict() == expected["reasons"]


@pytest.mark.parametrize("name", CASES)
def test_a_warning_foretells_the_outcome(name):
    expected = CASES[name]
    kinds = set(placed(name, "predicted").warnings["kind"]) - {"unfused"}
    refused = expected["outcome"].startswith("fails") and not expected["reasons"]
    assert kinds == ({"refused"} if refused else {expected["outcome"]} & {"differs"})


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize("name", CASES)
def test_outcome(name):
    expected = CASES[name]
    try:
        run = oxinb.compare(case(name), shapes=expected.get("shapes"), seconds=0, fallback=False)
        assert run.latency["ran_on"].iloc[1] == "directml"
        outcome = {True: "agrees", False: "differs", None: "no verdict"}[run.passed]
    except oxinb.OxinbError as error:
        outcome = f"fails-at-{error.stage}"
    if name == "pad_negative_opset13" and not run.provenance.software_adapter:
        pytest.skip("This fault may be the software driver's.")
    assert outcome == expected["outcome"]
