import numpy as np
import pytest

import oxinb
from oxinb.backends.tables.target import load_target
from oxinb.execution.routed_session import _stages
from oxinb.model.inputs.request import make_inputs
from oxinb.model.model import graph_of
from oxinb.runtime.engine import Engine
from oxinb.runtime.host import local_host
from oxinb.runtime.session import run_once
from scripts.public_models import PUBLIC_MODELS
from tests.helpers import case, parse


@pytest.fixture(scope="module", params=["ocr_classifier", "minilm"])
def example(request, public):
    """A public model, with its inputs and outputs."""
    model = public(name := request.param)
    feeds = make_inputs(graph_of(model), None, PUBLIC_MODELS[name].shapes, 0).feeds
    return model, feeds, oxinb.Session(model, "cpu").run(feeds)


@pytest.mark.slow
@pytest.mark.parametrize("target", ["oxionnx", "basic"])
def test_the_stages_of_a_routing_compute_the_model(example, target):
    model, feeds, expected = example
    graph, values, stages = graph_of(model), dict(feeds), _stages(graph_of(model), load_target(target))
    for stage in (graph.derive(proto) for _, proto in stages):
        values |= run_once(Engine.cpu(local_host()), stage, {name: values[name] for name in stage.inputs})
    assert {device for device, _ in stages} == {"cpu", "directml"}
    for output, value in expected.items():
        np.testing.assert_allclose(values[output], value, rtol=0, atol=1e-4)


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize("target", ["oxionnx", "basic"])
def test_public_models_run_under_a_routing_and_agree(example, target):
    model, feeds, expected = example
    with oxinb.Session(model, "directml", target=target, fallback=False) as session:
        assert f"routing of {target}" in session.routing and session.routing in repr(session)
        assert session.ran_on == "directml"
        for output, value in session.run(feeds).items():
            np.testing.assert_allclose(value, expected[output], rtol=0, atol=1e-4)


@pytest.mark.directml
def test_a_routing_is_timed_checked_and_labelled():
    run = oxinb.compare("sample:cnn", ["cpu", oxinb.Provider("directml", target="oxionnx")], seconds=0)
    assert run.passed and run.latency["provider"][1] == "directml (oxionnx routing)"
    assert run.placement.target == "oxionnx" and run.latency["routing"][1] in run.summary
    assert "ONNX Runtime's kernels" in run.latency["routing"][1]


@pytest.mark.directml
def test_outputs_that_are_inputs_or_weights_and_subgraphs():
    model = parse(
        "g (float[2] x) => (float[2] y, float[2] x, float[1] w) <float[1] w = {3}> { a = Add(x, w) y = Neg(a) }"
    )
    outputs = oxinb.Session(model, target="oxionnx", fallback=False).run({"x": [1.0, 2.0]})
    assert {name: list(value) for name, value in outputs.items()} == {"y": [-4, -5], "x": [1, 2], "w": [3]}
    assert oxinb.compare(case("loop_slice_add"), ["cpu", oxinb.Provider("directml", target="basic")], seconds=0).passed


@pytest.mark.directml
def test_what_the_runtime_itself_keeps_on_the_cpu_is_said():
    assert "keeps nodes on the CPU" in oxinb.Session(case("conv_opset22"), target="basic").routing


@pytest.mark.directml
def test_a_routing_with_nothing_on_directml_is_not_called_directml():
    with pytest.warns(oxinb.OxinbWarning, match="takes none"):
        assert oxinb.Session(case("conv_small"), target="oxionnx").ran_on == "cpu"


@pytest.mark.slow
@pytest.mark.directml
def test_other_questions_refuse_a_routing():
    with pytest.raises(oxinb.OxinbError, match="Session, compare and sweep only"):
        oxinb.profile("sample:cnn", oxinb.Provider("directml", target="basic"))
