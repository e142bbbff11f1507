"""A summary shows five lines, and never folds away what casts doubt on the result."""

import json
from html.parser import HTMLParser

import pytest

import oxinb
from oxinb.cli import main
from oxinb.results.findings import SOFTWARE_CAVEAT, Finding, Kind
from oxinb.results.result import recording_names
from oxinb.results.summary import MOST_LINES, Summary
from scripts.make_saved_samples import FOLDER
from tests.findings import kinds, said
from tests.helpers import case


class Page(HTMLParser):
    """Sorts a page's text by whether it is in a fold."""

    def __init__(self, html):
        super().__init__()
        self.depth, self.shown, self.folded = 0, "", ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.depth += tag == "details"

    def handle_endtag(self, tag):
        self.depth -= tag == "details"

    def handle_data(self, data):
        if self.depth:
            self.folded += data
        elif self.lasttag != "script":
            self.shown += data


def summary_of(*kinds):
    return Summary.of(Finding(kind, str(at)) for at, kind in enumerate(kinds))


def test_a_doubt_takes_the_place_of_a_lesser_finding_and_the_order_stays():
    summary = summary_of(*[Kind.SPEED] * 5, Kind.CAVEAT, Kind.WEAK_TEST, Kind.DETAIL)
    assert ["".join(each.text for each in part) for part in (summary.shown, summary.folded)] == ["01256", "347"]


def test_doubts_are_shown_even_if_they_do_not_fit():
    summary = summary_of(Kind.SPEED, *[Kind.NOT_TESTED] * 6, Kind.DETAIL)
    assert len(summary.shown) == 7 and [each.kind for each in summary.folded] == [Kind.DETAIL]


@pytest.mark.slow
def test_every_recording_fits_and_says_where_it_came_from():
    for name in recording_names():
        result = oxinb.load_run(f"recorded:{name}")
        assert len(result._summary().shown) <= MOST_LINES and "· recorded" in repr(result), name


def test_every_surface_folds_the_same_findings(tmp_path):
    run = oxinb.load_run(FOLDER / "v2-comparison.oxinb")
    shown, folded = ([each.text for each in part] for part in (run._summary().shown, run._summary().folded))
    assert len(shown) == MOST_LINES and folded and SOFTWARE_CAVEAT in shown
    assert len(run.summary.splitlines()) == len(json.loads(run.to_json())["findings"]) == len(shown + folded)
    assert [text in repr(run) for text in (shown[-1], folded[0], ".summary")] == [True, False, True]
    detail = said(run, Kind.TIMING_DETAIL).splitlines()[0]
    (explorer := oxinb.explore(run))._actions.update(tab="fast")
    explorer._redraw()
    for html in (run._repr_html_(), run.report(tmp_path / "run.html").read_text("utf-8"), explorer._body.html):
        page = Page(html)
        assert SOFTWARE_CAVEAT in page.shown and detail in page.folded and detail not in page.shown


def test_the_command_says_how_to_see_the_rest(capsys):
    printed = []
    for flags in ([], ["--all"]):
        assert main(["place", "sample:cnn_opset22", "--predict", *flags]) == 0
        printed.append(capsys.readouterr().out.partition("\n[")[0].splitlines())
    short, whole = printed
    assert short[:-1] == whole[:MOST_LINES] and "--all" in short[-1] and len(whole) > len(short)


def test_noisy_timing_takes_one_line():
    run = oxinb.load_run(FOLDER / "v1-comparison.oxinb")
    assert kinds(run).count(Kind.NOISY_TIMING) == 1 and "cpu and directml" in said(run, Kind.NOISY_TIMING)


@pytest.mark.slow
@pytest.mark.directml
def test_a_placement_without_a_session_says_so_first():
    assert kinds(oxinb.place(case("matmul_rank5")))[:2] == [Kind.FAILURE, Kind.PLACEMENT]
