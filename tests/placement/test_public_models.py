import pytest

import oxinb
from scripts.public_models import PUBLIC_MODELS
from tests.helpers import SOURCES

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("name", PUBLIC_MODELS)
def test_node_counts_and_every_node_accounted_for(name, source, public):
    model = public(name)
    placement = oxinb.place(model, observe=source == "observed")
    assert "unknown" not in set(placement.nodes["reason"])
    assert tuple(placement.counts.values()) == PUBLIC_MODELS[name].counts
    assert placement.nodes["id"].is_unique
    assert set(placement.nodes["sources"].explode()) == set(model.nodes["id"])


@pytest.mark.directml
@pytest.mark.parametrize("name", ["ocr_classifier", "magika", "silero", "minilm"])
def test_directml_agrees_with_the_cpu(name, public):
    about = PUBLIC_MODELS[name]
    run = oxinb.compare(public(name), inputs=about.inputs, shapes=about.shapes, seconds=0, fallback=False)
    assert list(run.latency["ran_on"]) == ["cpu", "directml"]
    assert run.passed and run.errors["max_abs"].max() < 1e-4
