from unittest import mock

import pytest

import oxinb
from benchmarks.cures import without_entries
from oxinb import OxinbError, OxinbWarning
from oxinb.analyses.hunt.families import FAMILIES
from oxinb.analyses.hunt.trials import Trial
from oxinb.backends.directml.faults import FAULTS
from oxinb.backends.directml.kernels import directml_kernels
from oxinb.backends.registry import engines_for
from oxinb.results.findings import Kind
from oxinb.rewrites import (
    asinh,
    attention_inputs,
    causal_bias,
    einsum,
    grouped_attention,
    nbits,
    per_axis_scales,
    skip_norm,
    zero_points,
)
from oxinb.runtime.failures import WorkerLost
from oxinb.runtime.host import Host
from tests.findings import said
from tests.fixing import assert_same_outputs, case_of, outputs_of
from tests.helpers import parse

LEFT_OUT = ("Memcpy", ".dml.", "SequenceEmpty")  # the runtime's own, and one with nothing to compare
quietly = pytest.mark.filterwarnings("ignore:A hunt runs odd models")


@pytest.mark.slow
def test_every_operator_with_a_kernel_has_valid_models():
    wanted = [op for op in directml_kernels().operators if not any(word in op for word in LEFT_OUT)]
    assert [op for op in wanted if op not in FAMILIES or not Trial.drawn(op, "test")] == []
    assert {op for each in FAULTS for op in each.operators.split()} <= {*wanted}


def test_one_choice_changes_alone():
    trial = Trial("Trilu", "0", {"rank of x": 0})
    (other,) = trial.others("upper")
    assert {name for name in trial.choices if trial.choices[name] != other.choices[name]} == {"upper"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("op", "rule"),
    [
        ("com.microsoft.GroupQueryAttention", grouped_attention.RULE),
        ("com.microsoft.MultiHeadAttention", causal_bias.RULE),
        ("com.microsoft.SkipLayerNormalization", skip_norm.RULE),
        ("DequantizeLinear", per_axis_scales.RULE),
        ("QuantizeLinear", per_axis_scales.RULE),
        ("Einsum", einsum.RULE),
        ("com.microsoft.MultiHeadAttention", attention_inputs.WHOLE_BIAS),
        ("com.microsoft.Attention", attention_inputs.WHOLE_BIAS),
        ("com.microsoft.MultiHeadAttention", attention_inputs.MERGED_HEADS),
        ("com.microsoft.MatMulNBits", nbits.FLOAT_ZEROS),
        ("com.microsoft.QAttention", zero_points.RULE),
        ("com.microsoft.QLinearAdd", zero_points.RULE),
        ("QuantizeLinear", zero_points.RULE),
        ("Asinh", asinh.RULE),
    ],
)
def test_a_rewrite_keeps_the_values_of_random_models(op, rule):
    changed = 0
    for seed in range(25):
        trial = Trial(op, str(seed), {"type": 0, "empty axis": 0, "keys": 0, "accuracy_level": 0})
        if trial.is_valid and (change := rule.apply(case_of(trial.model, inputs=trial.feeds).graph)):
            after = trial.model._derive(change.proto, "changed")
            assert_same_outputs(outputs_of(trial.model, trial.feeds), outputs_of(after, trial.feeds), 1e-3)
            changed += 1
    assert changed


@pytest.mark.parametrize("equation", ["...ij,jk->...ik", "...ij,jk", "aij,jk,kl->ail"])
def test_an_einsum_that_falls_back_is_brought_to_directml(equation):
    names = "abc"[: equation.count(",") + 1]
    declared = ", ".join(f"float[{'2, ' * (name == 'a')}3, 3] {name}" for name in names)
    advice = oxinb.advise(
        parse(f'g ({declared}) => (y) {{ y = Einsum <equation = "{equation}"> ({", ".join(names)}) }}')
    )
    assert advice.best.fixes == ["plain-einsum"] and advice.after.counts["cpu"] == 0


def test_a_hunt_needs_directml(no_directml):
    with pytest.raises(OxinbError, match="needs DirectML"):
        oxinb.survey(hunt=1)


@pytest.mark.slow
@pytest.mark.directml
def test_a_fault_that_is_not_foreseen_gets_its_edges_and_its_smallest_model():
    with without_entries(), pytest.warns(OxinbWarning, match="hang"):
        found = oxinb.survey("IsInf", hunt=2, seed=1)
    (first,) = found.faults.query("condition != ''")[:1].itertuples()
    assert "detect_negative: 0, not None" in first.condition and first.condition in said(found, Kind.CAUSE)
    assert oxinb.load(first.model.encode()).nodes["op"].tolist() == ["IsInf"]


@quietly
@pytest.mark.directml
def test_a_case_that_took_the_machine_down_is_not_tried_again(tmp_path):
    with mock.patch.object(Trial, "run", side_effect=SystemExit), pytest.raises(SystemExit):
        oxinb.survey("Abs", hunt=2, resume=tmp_path / "rows")
    found = oxinb.survey("Abs", hunt=2, resume=tmp_path / "rows")
    assert found.table["outcome"].tolist() == ["never finished", "right"] and "case 0 (Abs)" in said(found, Kind.CAVEAT)


@pytest.mark.directml
def test_a_worker_that_does_not_start_is_not_the_models_fault():
    trial, (engine,) = Trial.drawn("Abs", "0"), engines_for(["directml"])
    with mock.patch.object(Host, "upload", side_effect=WorkerLost("no answer")), pytest.raises(WorkerLost):
        trial.run(engine)
