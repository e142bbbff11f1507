import io
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex

import oxinb
from oxinb.execution.judging.difference import difference
from oxinb.views.export import chart_bytes
from oxinb.views.palette import HARMLESS
from tests.helpers import AWKWARD_NAMES, awkwardly_named, parse

TWICE = ("cpu", "cpu")
CHARTS = ["latency", "distribution", "run_order", "startup", "error", "error_histogram", "operators", "transfers"]
pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error:.*(layout|log-scal|positive).*")


@pytest.fixture(scope="module")
def run():
    return oxinb.compare(awkwardly_named(), TWICE, seconds=0)


def words(result, name):
    return " ".join(" ".join(ElementTree.fromstring(chart_bytes(result, name, "svg")).itertext()).split())


def with_outputs(run, pairs):
    """The run as if its outputs had been these pairs of reference and value."""
    found = [vars(difference(*pair)) for pair in pairs]
    rows = [{"provider": "cpu #2", "output": f"{'long/name/' * 20}{i}", **each} for i, each in enumerate(found)]
    histograms = np.array([each["histogram"] for each in found])
    return replace(run, errors=pd.DataFrame(rows).drop(columns="histogram"), _histograms=histograms).with_tolerance(
        None
    )


def with_calls(run, times):
    providers = np.array(["cpu", "cpu #2"])[np.arange(len(times)) * 20 // len(times) % 2]
    rounds = np.arange(len(times)) * 10 // len(times)
    return replace(run, samples=pd.DataFrame({"provider": providers, "round": rounds, "ms": times}))


def test_each_chart_draws_into_the_callers_axes_with_its_provenance(run):
    from matplotlib import pyplot

    assert list(run._charts()) == CHARTS
    for plot, ax in zip(run._charts().values(), pyplot.subplots(4, 2)[1].flat, strict=True):
        assert plot(ax) is ax and ax.get_title("left") and "live" in ax.texts[-1].get_text()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("name", ["error", "error_histogram", "transfers"])
def test_names_stay_text(run, name):
    shown = words(run, name)
    expected = run.placement.transfers["tensor"] if name == "transfers" else AWKWARD_NAMES
    assert all(" ".join(each.split()) in shown for each in expected) and AWKWARD_NAMES[1] in shown
    assert chart_bytes(run, name, "png", 40).startswith(b"\x89PNG") and chart_bytes(run, name, "pdf").startswith(
        b"%PDF"
    )


def test_labels_stay_text_and_variants_differ_by_more_than_colour():
    labels = ["_first", AWKWARD_NAMES[1] + "$"]
    run = oxinb.compare("sample:cnn", [oxinb.Provider("cpu", label=each) for each in labels], seconds=0)
    ax = run.plot_run_order()
    assert [text.get_text().strip() for text in ax.get_legend().get_texts()] == labels
    assert len({line.get_marker() for line in ax.lines}) == 2
    assert all(labels[1] in words(run, name) for name in CHARTS[:4])


def test_half_a_million_calls_make_a_small_chart_that_keeps_the_one_pause(run):
    times = np.random.default_rng(0).lognormal(-4, 0.1, 500_000)
    times[123_456] = 900
    many = with_calls(run, times)
    assert all(len(chart_bytes(many, name, "svg")) < 200_000 for name in ("distribution", "run_order"))
    spans = [segment for lines in many.plot_run_order().collections for segment in lines.get_segments()]
    assert max(segment[:, 1].max() for segment in spans) == 900


@pytest.mark.parametrize("times", [[0.0] * 40, [0, 1, np.inf, np.nan] * 20])
def test_odd_times_are_drawn_and_named(run, times):
    assert all("ends of the axis" in words(with_calls(run, times), name) for name in ("distribution", "run_order"))


def test_fifty_outputs_with_zeros_nan_and_inf(run):
    ones = np.ones(8, np.float32)
    pairs = [(ones, ones), (ones, ones * np.nan), (ones, ones * np.inf), (ones, ones[:2]), (ones[:0], ones[:0])]
    ax = with_outputs(run, pairs * 10).plot_error_histogram()
    ax.figure.savefig(io.BytesIO(), dpi=30)
    bars = {each.get_label(): len(each.get_paths()) for each in ax.collections}
    assert bars["tolerance"] == 12 and "within it" not in bars and "The worst 12 of 50" in ax.figure.get_supxlabel()
    assert ax.figure.get_figheight() < 0.85 * ax.figure.get_figwidth()
    assert ax.get_position().width > 0.3


def test_the_histogram_is_cut_at_the_tolerance(run):
    ones = np.ones(1000, np.float32)
    spread = with_outputs(run, [(ones, ones + np.geomspace(1e-6, 1, 1000, dtype=np.float32))]).with_tolerance(2e-3)
    _, within, beyond = (
        np.concatenate([path.vertices[:, 0] for path in each.get_paths()])
        for each in spread.plot_error_histogram().collections
    )
    assert within.max() == beyond.min() == 2e-3


def test_a_provider_that_fell_back_is_not_drawn_as_directml(no_directml):
    run = oxinb.compare("sample:cnn", seconds=0)
    for name in CHARTS[:6]:
        assert "DirectML was not tested" in words(run, name)
    assert [label.get_text() for label in run.plot_startup().get_yticklabels()] == ["cpu"]


def test_shape_nodes_look_harmless_and_no_legend_covers_the_plot():
    ax = oxinb.place("sample:transformer", observe=False).plot_operators()
    ax.figure.draw_without_rendering()
    colours = {each.get_label(): to_hex(each[0].get_facecolor()) for each in ax.containers}
    assert colours["CPU, only on shapes (harmless)"] == HARMLESS.lower()
    assert ax.get_legend().get_window_extent().y0 >= ax.get_window_extent().y1


def test_the_advice_chart_shows_candidates_that_have_no_cpu_node(no_directml):
    advice = oxinb.advise("sample:cnn")
    shown = words(advice, "candidates")
    assert all(f"{row.candidate} {row.status}" in shown for row in advice._rows) and "not tested" in shown


def test_each_text_in_an_svg_has_a_fallback_font(run):
    texts = ElementTree.fromstring(chart_bytes(run, "latency", "svg")).findall(".//{*}text")
    assert texts and all("sans-serif" in each.get("style") for each in texts)


def test_no_transfers():
    placement = oxinb.place(parse("g (float[2,2] x) => (float y) { y = Det(x) }"), observe=False)
    assert "Nothing is copied" in words(placement, "transfers")


def test_threads_leave_the_users_settings_alone(run):
    before = matplotlib.rcParams["svg.fonttype"]
    with ThreadPoolExecutor(3) as pool:
        charts = list(pool.map(lambda name: chart_bytes(run, name, "svg"), CHARTS[:3]))
    assert all(b"<text" in chart for chart in charts) and matplotlib.rcParams["svg.fonttype"] == before
