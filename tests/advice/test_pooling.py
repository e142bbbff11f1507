"""Pooling whose windows do not fit the input exactly, where either provider can be wrong."""

import numpy as np
import pytest

import oxinb
from oxinb.analyses.hunt.trials import Trial
from oxinb.execution.judging.evaluator import evaluate
from oxinb.model.model import graph_of
from oxinb.rewrites import explicit_pads
from oxinb.rewrites.cpu_faults import CPU_FAULTS
from tests.advice.helpers import advise_allowed
from tests.fixing import outputs_of
from tests.helpers import parse

AVERAGE = """g (float[1, 1, {}] x) => (y) {{
    y = AveragePool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1],
        ceil_mode = 1, count_include_pad = 1> (x)
}}"""
FEEDS = {"x": np.arange(1, 17, dtype=np.float32).reshape(1, 1, 4, 4)}
PYTORCH = [[[[14 / 9, 30 / 9, 2], [57 / 9, 11, 6], [4.5, 7.5, 4]]]]


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize(("sides", "opset"), [("4, 4", 19), ("H, W", 21)])
def test_an_overhanging_average_is_directmls_fault_and_is_cured_there(sides, opset):
    model = parse(AVERAGE.format(sides), opset)
    assert list(oxinb.compare(model, inputs=FEEDS, seconds=0).errors["at_fault"]) == ["directml"]
    advice = advise_allowed(model, inputs=FEEDS)
    assert advice.best.fixes == ["explicit-pads"] and not len(advice.after.causes)
    np.testing.assert_allclose(outputs_of(advice.best, FEEDS, "directml")["y"], PYTORCH, 1e-5)


@pytest.mark.directml
def test_an_average_whose_windows_fit_agrees():
    assert oxinb.compare(parse(AVERAGE.format("5, 5"), 19), seconds=0).passed


@pytest.mark.slow
@pytest.mark.parametrize("op", explicit_pads.RULE.operators.split())
def test_the_rewrite_gives_the_third_opinions_values_and_the_cpus_faults_are_foreseen(op):
    (shows,), compared = (fault.shows for fault in CPU_FAULTS if fault.rule is explicit_pads.RULE), 0
    for seed in range(40):
        trial = Trial(op, str(seed), dict.fromkeys(("before", "after", "opset", "type", "with indices"), 0))
        graph = graph_of(trial.model)
        right = evaluate(site := graph.site(graph.nodes[0]), trial.feeds).get(name := site.node.output[0])
        if right is None or not right.size or np.isnan(right).any():
            continue
        rewritten, compared = trial.model._derive(explicit_pads.RULE.apply(graph).proto, "padded"), compared + 1
        np.testing.assert_allclose(outputs_of(rewritten, trial.feeds)[name], right, 1e-4, 1e-5, err_msg=str(seed))
        if not shows(site, trial.feeds["x"].shape, []):
            np.testing.assert_allclose(outputs_of(trial.model, trial.feeds)[name], right, 1e-4, 1e-5, err_msg=str(seed))
    assert compared > 20


@pytest.mark.slow
@pytest.mark.directml
def test_the_cpus_wrong_pooling_is_not_kept_where_directml_refuses_another_node():
    model = parse("""g (float[1, 1, 6] x, float[1, 1, 3] w) => (y, u) {
        y = MaxPool <kernel_shape = [3], dilations = [2], auto_pad = "SAME_UPPER"> (x)
        u = ConvTranspose <strides = [2], output_padding = [1]> (x, w)
    }""")
    feeds = {"x": np.arange(6, dtype=np.float32).reshape(1, 1, 6), "w": np.ones((1, 1, 3), np.float32)}
    best = advise_allowed(model, inputs=feeds).best
    assert outputs_of(best, feeds, best.provider)["y"].tolist() == [[[2, 3, 4, 5, 4, 5]]]
