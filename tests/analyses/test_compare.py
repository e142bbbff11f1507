import numpy as np
import pytest

import oxinb
from oxinb.results.findings import Kind
from oxinb.views.export import chart_bytes
from tests.findings import kinds, said
from tests.helpers import AWKWARD_NAMES, awkwardly_named, parse

TWICE = ["cpu", "cpu"]


@pytest.fixture(scope="module")
def run():
    return oxinb.compare("sample:transformer", ["cpu", oxinb.Provider("cpu", optimization="none")], seconds=0.2)


def test_creation_first_run_and_steady_state_are_apart_and_samples_are_kept(run):
    latency = run.latency.set_index("provider")
    assert list(latency.index) == ["cpu", "cpu (optimization=none)"]
    assert (latency[["create_ms", "first_ms", "median_ms"]] > 0).all(axis=None)
    assert (latency["low_ms"] <= latency["median_ms"]).all() and (latency["median_ms"] <= latency["high_ms"]).all()
    assert run.samples.groupby("provider").size().to_dict() == latency["calls"].to_dict()
    assert "'x' [1, 32, 64]" in said(run, Kind.CHOSEN_INPUTS)


def test_a_provider_given_twice_gets_two_labels():
    assert list(oxinb.compare("sample:cnn", TWICE, seconds=0).latency["provider"]) == ["cpu", "cpu #2"]


def test_outputs_of_every_type_are_judged():
    model = parse(
        """g (float[4] x, string[2] words)
        => (float s, int64[1] i, bool[4] b, string[2] w, float[1, ?] none, seq(float[4]) q) {
        s = ReduceSum<keepdims=0>(x) i = ArgMax(x) b = IsNaN(x) w = Identity(words)
        nowhere = NonZero(b) none = Cast<to=1>(nowhere) q = SequenceConstruct(x, x) }"""
    )
    errors = oxinb.compare(model, TWICE, seconds=0).errors
    assert list(errors["type"]) == ["float32", "int64", "bool", "string", "float32", "float32"]
    assert errors["passed"].all() and errors["finding"][4] == "empty"


def test_the_tolerance_fits_the_coarsest_type_in_the_model():
    model = parse("g (float[4] x) => (float[4] y) { h = Cast<to=10>(x) e = Exp(h) y = Cast<to=1>(e) }")
    loose, tight = (oxinb.compare(each, TWICE, seconds=0).errors["tolerance"][0] for each in (model, "sample:cnn"))
    assert (loose, tight) == (2e-2, 1e-3)


@pytest.mark.slow
@pytest.mark.directml
def test_a_tolerance_changes_the_verdict_without_a_run():
    run = oxinb.compare("sample:cnn", seconds=0)
    assert run.passed and run.with_tolerance(1e-12).passed is False
    assert run.with_tolerance(1e-12).with_tolerance(None).errors.equals(run.errors)
    assert (Kind.CAVEAT in kinds(run)) == run.provenance.software_adapter


def test_a_failed_run_names_the_node_and_what_was_fed():
    model = parse("g (float[N] x) => (float[7] y) <int64[1] s = {7}> { [squash] y = Reshape(x, s) }")
    with pytest.raises(oxinb.OxinbError, match=r"squash.*oxinb fed 'x' \[2\].*shapes="):
        oxinb.compare(model, TWICE, shapes={"N": 2})


@pytest.mark.slow
@pytest.mark.parametrize(("format", "start"), [("png", b"\x89PNG"), ("svg", b"<?xml"), ("pdf", b"%PDF")])
def test_charts_export(run, tmp_path, format, start):
    run.plot_error().figure.savefig(tmp_path / f"own.{format}")
    files = [*run.save_charts(tmp_path, format=format), tmp_path / f"own.{format}"]
    assert len(files) > 2 and all(file.read_bytes().startswith(start) for file in files)


def test_a_chart_draws_into_the_callers_axes(run):
    from matplotlib import pyplot

    figure, (left, right) = pyplot.subplots(1, 2, figsize=(12, 3))
    assert (run.plot_latency(left), run.plot_error(ax=right)) == (left, right)
    assert np.array_equal(figure.get_size_inches(), [12, 3]) and "agree" in right.get_title("left")


def test_names_stay_text():
    run = oxinb.compare(awkwardly_named(), TWICE, seconds=0)
    for page in (run._repr_html_(), chart_bytes(run, "error", "svg").decode()):
        assert "<script>" not in page and "&lt;script&gt;" in page
        assert AWKWARD_NAMES[1] in page and AWKWARD_NAMES[4] in page
