import numpy as np
import pytest

import oxinb
from oxinb.model.inputs.request import make_inputs
from oxinb.model.model import graph_of
from scripts.public_models import PUBLIC_MODELS
from tests.helpers import case, parse

pytestmark = pytest.mark.directml


@pytest.mark.slow
@pytest.mark.parametrize("target", ["oxionnx", "basic"])
@pytest.mark.parametrize("name", ["ocr_classifier", "minilm"])
def test_public_models_run_under_a_routing_and_agree(name, target, public):
    model = public(name)
    feeds = make_inputs(graph_of(model), None, PUBLIC_MODELS[name].shapes, 0).feeds
    expected = oxinb.Session(model, "cpu").run(feeds)
    with oxinb.Session(model, "directml", target=target, fallback=False) as session:
        assert f"routing of {target} on ONNX Runtime's kernels" in repr(session) and session.ran_on == "directml"
        for output, value in session.run(feeds).items():
            np.testing.assert_allclose(value, expected[output], rtol=0, atol=1e-4)


def test_a_routing_is_timed_checked_and_labelled():
    run = oxinb.compare("sample:cnn", ["cpu", oxinb.Provider("directml", target="oxionnx")], seconds=0.05)
    assert run.passed and run.latency["provider"][1] == "directml (oxionnx routing)"
    assert run.placement.target == "oxionnx" and "ONNX Runtime's kernels" in run.summary


def test_outputs_that_are_inputs_or_weights_and_subgraphs():
    model = parse(
        "g (float[2] x) => (float[2] y, float[2] x, float[1] w) <float[1] w = {3}> { a = Add(x, w) y = Neg(a) }"
    )
    outputs = oxinb.Session(model, target="oxionnx", fallback=False).run({"x": [1.0, 2.0]})
    assert {name: list(value) for name, value in outputs.items()} == {"y": [-4, -5], "x": [1, 2], "w": [3]}
    assert oxinb.compare(case("loop_slice_add"), ["cpu", oxinb.Provider("directml", target="basic")], seconds=0).passed


def test_what_the_runtime_itself_keeps_on_the_cpu_is_said():
    assert "keeps nodes on the CPU" in oxinb.Session(case("conv_opset22"), target="basic").routing


def test_a_routing_with_nothing_on_directml_is_not_called_directml():
    with pytest.warns(oxinb.OxinbWarning, match="takes none"):
        assert oxinb.Session(case("conv_small"), target="oxionnx").ran_on == "cpu"


def test_other_questions_refuse_a_routing():
    with pytest.raises(oxinb.OxinbError, match="Session, compare and sweep only"):
        oxinb.profile("sample:cnn", oxinb.Provider("directml", target="basic"))
