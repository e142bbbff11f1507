import copy
import pickle

import numpy as np
import pytest

import oxinb
from scripts.make_saved_samples import FOLDER
from tests.helpers import case

WAYS = {"copy": copy.copy, "deepcopy": copy.deepcopy, "pickle": lambda each: pickle.loads(pickle.dumps(each))}
pytestmark = pytest.mark.parametrize("again", WAYS.values(), ids=WAYS)


@pytest.fixture(scope="module")
def saved():
    return {(result := oxinb.load_run(file)): result.to_json() for file in FOLDER.glob("*.oxinb")}


@pytest.fixture(scope="module")
def isolation(directml):
    return oxinb.isolate(case("matmul_rank5"))


def test_every_kind_of_result_survives(again, saved):
    for result, text in saved.items():
        assert isinstance(result, oxinb.Result) and again(result).to_json() == text


def test_a_live_placement_still_gives_its_partitions(again):
    placement = oxinb.compare(case("det_between_relus"), ["cpu"], seconds=0).placement
    assert list(again(placement).extract(1).nodes["op"]) == ["Det"]


def test_live_advice_keeps_its_models(again, no_directml):
    advice = oxinb.advise(case("gelu_opset20"))
    best = again(advice).best
    assert isinstance(best, oxinb.Candidate) and best.fixes == advice.best.fixes != []
    assert np.array_equal(*(oxinb.Session(each, "cpu").run()["y"] for each in (best, advice.best)))


@pytest.mark.slow
@pytest.mark.directml
def test_a_live_isolation_keeps_its_reproducer(again, isolation):
    assert again(isolation).text == isolation.text and isolation.fault
