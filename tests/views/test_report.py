import base64
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import onnx
import pandas as pd
import pytest

import oxinb
from oxinb.views.report import report_html
from tests.helpers import AWKWARD_NAMES, awkwardly_named, parse


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts = [], {}
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        if data.strip():
            self.texts.setdefault(self.tags[-1][0], []).append(data)


@pytest.fixture(scope="module")
def run():
    return replace(oxinb.compare(awkwardly_named(), ("cpu", "cpu"), seconds=0), model=AWKWARD_NAMES[0])


@pytest.fixture(scope="module")
def page(run, tmp_path_factory):
    file = run.report(tmp_path_factory.mktemp("report") / "report.html", oxinb.side_by_side(run, run))
    return Page(file.read_text("utf-8"))


@pytest.mark.slow
def test_findings_come_first_and_each_result_has_a_section(run, page):
    assert page.texts["b"][0] == run.summary.splitlines()[0]
    assert page.texts["h2"] == ["Graph", "Charts", "Tables", "Provenance", "Charts", "Tables", "Provenance"]
    assert [tag for tag, _ in page.tags].count("figure") == len(run._charts()) + 2
    assert {run._origin(), run.placement._origin()} <= set(page.texts["p"])


def test_names_stay_text(page):
    assert "alert(1)" not in page.texts["script"]
    assert {" ".join(name.split()) for name in AWKWARD_NAMES} <= set(page.texts["td"]) & set(page.texts["text"])
    assert page.texts["title"][0].startswith(AWKWARD_NAMES[0])


def test_nothing_comes_from_outside(page):
    links = [value for _, tag in page.tags for name, value in tag.items() if name.endswith(("src", "href"))]
    assert links and all(link.startswith(("#", "data:")) for link in links)
    (policy,) = (tag["content"] for _, tag in page.tags if tag.get("http-equiv") == "Content-Security-Policy")
    assert policy.startswith("default-src 'none'") and "http" not in policy and "*" not in policy


@pytest.mark.slow
def test_a_report_holds_no_weights_and_no_input_data():
    model = parse("""g (float[3] x) => (float[3] y) <float[3] w = {73519.25, 73519.25, 73519.25}> {
        c = Constant<value_floats = [86427.5, 86427.5, 86427.5]>()
        a = Add(x, w)
        y = Mul(a, c)
    }""")
    fed = np.full(3, 91283.75, np.float32)
    html = report_html(oxinb.compare(model, ("cpu", "cpu"), {"x": fed}, seconds=0)).encode()
    for values in (onnx.numpy_helper.to_array(model.graph.initializer[0]), np.full(3, 86427.5, np.float32), fed):
        forms = (f"{int(values[0])}.".encode(), values.tobytes(), base64.b64encode(values.tobytes()))
        assert not any(form in html for form in forms)


def test_a_lone_output_is_not_given_away_by_its_scale():
    model = parse("g (float[1] x) => (float[1] y) { y = Identity(x) }")
    html = report_html(oxinb.compare(model, ("cpu", "cpu"), {"x": np.float32([91283])}, seconds=0))
    assert "91,283" not in html


def test_a_huge_table_is_cut_and_says_so(run):
    placement = run.placement
    html = report_html(replace(placement, transfers=pd.concat([placement.transfers[:1]] * 2000, ignore_index=True)))
    assert "The first 500 of 2000 rows." in html and html.count("<tr>") < 600


def test_mistakes_lose_nothing(run, tmp_path):
    model = tmp_path / "model.onnx"
    model.write_bytes(b"mine")
    with pytest.raises(oxinb.OxinbError, match=r"'\.html'"):
        run.report(model)
    with pytest.raises(oxinb.OxinbError, match="made of results"):
        run.report(tmp_path / "report.html", "run.oxinb")
    assert list(tmp_path.iterdir()) == [model] and model.read_bytes() == b"mine"
