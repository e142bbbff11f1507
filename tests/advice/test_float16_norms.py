"""Float16 normalisations that overflow on DirectML, and float16 nodes that it does not take."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import oxinb
from oxinb.advice.moves import widen
from oxinb.results.findings import Kind
from oxinb.rewrites.in_float32 import NORMS
from tests.advice.helpers import advise_allowed
from tests.findings import said
from tests.fixing import assert_same_outputs, case_of, fixed, outputs_of
from tests.helpers import parse

REPORTS = Path(__file__).parents[1] / "reports"
CURE, OVERFLOW = widen.NORMS_MOVE, "sample:float16_overflow"
_ONE = 15360  # the bits of a float16 1
_WEIGHTS = f"""float16[4] g = {{{_ONE}, {_ONE}, {_ONE}, {_ONE}}}, float[4] wide = {{1, 1, 1, 1}}, float two = {{2}},
    float e = {{1e-5}}, float16 half_two = {{16384}}, float16 half_e = {{168}}"""
_WRITTEN_OUT = """u = ReduceMean <axes = [-1]> ({x}) v = Sub({x}, u) p = Pow(v, {t}two) m = ReduceMean <axes = [-1]> (p)
    a = Add(m, {t}e) s = Sqrt(a) d = Div(v, s)"""
_WITH_CASTS = (
    f"c = Cast <to = 1> (x) {_WRITTEN_OUT.format(x='c', t='')} h = Cast <to = 10> (d) k = Mul(h, g) y = Add(k, g)"
)
BODIES = {
    "layer": "y = LayerNormalization(x, g)",
    "simplified": "y = SimplifiedLayerNormalization(x, g)",
    "skip": "y = com.microsoft.SkipLayerNormalization(x, x, g, g)",
    "skip-simplified": 'n, "", "", t = com.microsoft.SkipSimplifiedLayerNormalization(x, x, g) '
    "y = com.microsoft.SkipSimplifiedLayerNormalization(n, t, g)",
    "instance": "y = InstanceNormalization(x, g, g)",
    "mean-variance": "y = MeanVarianceNormalization <axes = [2]> (x)",
    "l1": "y = LpNormalization <p = 1> (x)",
    "l2": "y = LpNormalization(x)",
    "written-out": _WITH_CASTS,
    "written-out-at-14": _WITH_CASTS,
}
each_norm = pytest.mark.parametrize("name", BODIES)


def model_of(body, opset=17):
    return parse(
        f"g (float16[2, 4, 4] x) => (float16[2, 4, 4] y) <{_WEIGHTS}> {{ {body} }}", opset, ', "com.microsoft" : 1'
    )


def norm(name):
    return model_of(BODIES[name], 14 if name.endswith("14") else 17)


def values(size):
    return {"x": (np.random.default_rng(0).standard_normal((2, 4, 4)) * size).astype(np.float16)}


def hazards(model):
    return set(oxinb.place(model, observe=False).warnings["hazard"])


def assert_right_on_directml(advice, inputs, right):
    assert advice.after.source == "observed" and not len(advice.after.causes)
    assert advice.best.provider == oxinb.Provider("directml")
    assert_same_outputs(right, outputs_of(advice.best, inputs, "directml"), 1e-2)


@each_norm
def test_it_is_warned_of_and_cured_only_if_it_overflows(name):
    assert "float16-norm" in hazards(model := norm(name))
    assert CURE.propose(case_of(model, inputs=values(20))) is None
    assert not hazards(fixed(CURE, case_of(model, inputs=values(2000))))


@pytest.mark.directml
@each_norm
def test_directml_is_right_up_to_its_limit_and_beyond_it_once_cured(name):
    model, quiet, loud = norm(name), values(20), values(2000)
    cured = fixed(CURE, case_of(model, inputs=loud))
    right = outputs_of(cured, loud)
    assert_same_outputs(outputs_of(model, quiet), outputs_of(model, quiet, "directml"), 1e-2)
    assert not np.allclose(outputs_of(model, loud, "directml")["y"], right["y"], 0.1, 0.1)
    assert_same_outputs(right, outputs_of(cured, loud, "directml"), 1e-2)


@pytest.mark.parametrize(
    "body", ["y = Div(x, g)", "c = Cast <to = 1> (x) n = LayerNormalization(c, wide) y = Cast <to = 10> (n)"]
)
def test_other_nodes_are_not_warned_of(body):
    assert not hazards(model_of(body))


def test_one_that_overflows_brings_the_cure_to_all_and_to_nothing_else():
    model = model_of("a = LayerNormalization(x, g) b = Mul(a, g) y = SimplifiedLayerNormalization(b, g)")
    nodes = fixed(CURE, case_of(model, inputs=values(2000))).nodes["op"].tolist()
    assert nodes[nodes.index("Mul") - 1] == nodes[nodes.index("Mul") + 1] == nodes[-1] == "Cast"


@pytest.mark.parametrize(("size", "fixes"), [(150, []), (2000, [NORMS.name])])
def test_without_directml_the_values_decide(size, fixes, no_directml):
    assert advise_allowed(norm("layer"), inputs=values(size)).best.fixes == fixes


@pytest.mark.parametrize(("size", "fixes"), [(0.001, []), (1, ["keep-float32"])])
def test_without_directml_a_measured_overflow_is_cured_outside_a_norm_too(size, fixes, no_directml):
    inputs = (size * np.random.default_rng(0).standard_normal((1, 64))).astype(oxinb.load(OVERFLOW).inputs["type"][0])
    assert advise_allowed(OVERFLOW, inputs=inputs).best.fixes == fixes


def test_a_warning_does_not_keep_a_norm_from_directml(no_directml):
    assert advise_allowed(model_of(BODIES["instance"], 22)).best.fixes == ["lower-opset"]


@pytest.mark.directml
def test_a_healthy_model_passes_and_is_left_alone():
    run, advice = oxinb.compare(norm("skip"), seconds=0), advise_allowed(norm("skip"))
    assert run.passed is True and advice.best.fixes == []
    (risk,) = run.placement.warnings["detail"]  # which these inputs were too small to meet
    assert risk in said(run, Kind.WEAK_TEST) and risk in said(advice, Kind.CAVEAT)


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize(
    ("body", "sets"),
    [
        (BODIES["layer"], [values(1), values(2000)]),
        (f"{_WRITTEN_OUT.format(x='x', t='half_')} k = Mul(d, g) y = Add(k, g)", [values(2000)]),
    ],
    ids=["on-later-inputs", "written-out-in-float16"],
)
def test_advice_cures_what_is_not_measured_as_a_norm(body, sets):
    advice = advise_allowed(model_of(body), inputs=sets)
    assert_right_on_directml(advice, sets[-1], outputs_of(model_of(body), sets[-1]))


@pytest.mark.slow
@pytest.mark.directml
@pytest.mark.parametrize(
    ("name", "fix"), [("rms_block", NORMS.name), ("groupnorm_loud", NORMS.name), ("flow_warp_half", "cast-to-float32")]
)
def test_advice_names_the_cause_of_a_report(name, fix):
    inputs, right = (dict(np.load(REPORTS / f"{name}.{part}.npz")) for part in ("inputs", "right"))
    advice = advise_allowed(REPORTS / f"{name}.onnx", inputs=inputs)
    assert advice.best.fixes == [fix]
    assert_right_on_directml(advice, inputs, right)


@pytest.mark.parametrize(("types", "fixes"), [(["float16"], True), (["float16", "float16-shaders"], False)])
def test_only_a_node_that_falls_back_is_cast(types, fixes):
    model = parse("g (float16[1, 1, 4, 4] x, float16[1, 2, 2, 2] grid) => (y) { y = GridSample(x, grid) }", 16)
    case = replace(case_of(model), placement=oxinb.place(model, adapter_types=types, observe=False))
    assert bool(widen.FALLBACKS.propose(case)) == fixes
