import csv
import io
import json
from dataclasses import replace
from xml.etree import ElementTree

import pandas as pd
import pytest

import oxinb
from oxinb.views.export import chart_bytes, table_bytes, table_names
from oxinb.views.spreadsheet import csv_bytes
from tests.helpers import AWKWARD_NAMES, awkwardly_named, parse


@pytest.fixture(scope="module")
def run():
    return oxinb.compare(awkwardly_named(), ("cpu", "cpu"), seconds=0)


def rows(data):
    assert data.startswith(b"\xef\xbb\xbf")
    return list(csv.DictReader(io.StringIO(data.decode("utf-8-sig"), newline="")))


@pytest.mark.parametrize("format", ["csv", "json"])
def test_every_table_is_saved_whole(run, tmp_path, format):
    files = {file.stem: file.read_bytes() for file in run.save_tables(tmp_path, format=format)}
    assert list(files) == table_names(run) and {"latency", "samples", "nodes", "transfers"} <= set(files)
    read = rows if format == "csv" else lambda data: json.loads(data)["rows"]
    assert [float(row["ms"]) for row in read(files["samples"])] == list(run.samples["ms"])
    assert b"live" in files["latency"] and b"predicted placement" in files["nodes"]


def test_names_stay_text(run):
    assert [row["output"] for row in json.loads(table_bytes(run, "errors", "json"))["rows"]] == AWKWARD_NAMES
    expected = [f"'{name}" if name == "=1+1" else name for name in AWKWARD_NAMES]
    assert [row["output"] for row in rows(table_bytes(run, "errors", "csv"))] == expected
    assert "<script>" not in run.placement._repr_html_() and "&lt;script&gt;" in run.placement._repr_html_()


@pytest.mark.parametrize("text", ["=A1", "+A1", "-A1", "@A1", " =A1", "\tA1", "\r=A1"])
def test_formulas_are_neutralised_wherever_they_are(text):
    table = pd.DataFrame({text: [text], "list": [[text, "b"]], "number": [-1.5]}, index=[7])
    assert rows(csv_bytes(table, text)) == [
        {f"'{text}": f"'{text}", "list": f"'{text}, b", "number": "-1.5", "provenance": f"'{text}"}
    ]


def test_odd_cells():
    table = pd.DataFrame({"x": [float("nan"), float("-inf"), -2], "y": [None, True, "a;=A1"]})
    assert [(row["x"], row["y"]) for row in rows(csv_bytes(table, ""))] == [
        ("", ""),
        ("'-inf", "True"),
        ("-2.0", "a;'=A1"),
    ]


def test_a_long_table_has_its_provenance_once(run):
    long = replace(run, samples=pd.concat([run.samples] * 1001))
    provenance = [row["provenance"] for row in rows(table_bytes(long, "samples", "csv"))]
    assert provenance[0] == run._origin() and not any(provenance[1:])


def test_the_graph_is_saved_as_svg(run, tmp_path):
    file = run.placement.save_graph(tmp_path / "graph.svg")
    assert "=1+1" in "".join(ElementTree.parse(file).getroot().itertext())


def test_mistakes_are_named_and_write_nothing(run, tmp_path):
    for mistake, words in (
        (lambda: run.save_tables(tmp_path, format="xlsx"), "'csv' and 'json'"),
        (lambda: table_bytes(run, "speed", "csv"), "'latency'"),
        (lambda: chart_bytes(run, "speed", "png"), "'latency'"),
        (lambda: run.placement.save_graph(tmp_path / "graph.png"), "'.svg'"),
    ):
        with pytest.raises(oxinb.OxinbError, match=words):
            mistake()
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_control_characters_leave_every_svg_valid(tmp_path):
    model = parse("g (float[4, 3, 3] x) => (float[4] y) { a = Relu(x) y = Det(a) }")
    for number, node in enumerate(model.graph.node):
        node.name = f"a\x01\x1b\uffff{number}"
    model.graph.node[1].output[0] = model.graph.output[0].name = "y\x02"
    model = oxinb.load(model)
    model.name, providers = "m\x03", ["cpu", oxinb.Provider("cpu", label="c\x04")]
    placement = oxinb.place(model, observe=False)
    results = [placement, oxinb.compare(model, providers, seconds=0), oxinb.layer_errors(model, providers)]
    files = [file for at, each in enumerate(results) for file in each.save_charts(tmp_path / str(at), format="svg")]
    assert all(
        ElementTree.parse(each).getroot().tag.endswith("svg")
        for each in [*files, placement.save_graph(tmp_path / "g.svg")]
    )
