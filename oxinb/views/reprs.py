"""Static HTML for notebooks, which also shows where no kernel runs, as on GitHub."""

from oxinb.graph.identity import text
from oxinb.model.model import Model, graph_of
from oxinb.results.findings import Finding, Kind, all_of
from oxinb.results.result import Result
from oxinb.results.summary import Summary
from oxinb.views.html import templates
from oxinb.wording import listing, shorten


def model_html(model: Model) -> str:
    operators = [f"{op} {number:,}" for op, number in model.nodes["op"].value_counts().items()]
    described = (shorten(text(graph_of(model).proto.doc_string), 400), f"Operators: {listing(operators, most=60)}.")
    findings = [
        Finding(Kind.NOTE, repr(model).partition("\n")[0]),
        *all_of(Kind.CAVEAT, model.notes),
        *all_of(Kind.NOTE, filter(None, described)),
    ]
    return templates.get_template("repr.html").render(
        summary=Summary.of(findings),
        tables={"inputs": model.inputs, "outputs": model.outputs},
        opened=("inputs", "outputs"),
        footer="",
    )


def result_html(result: Result) -> str:
    return templates.get_template("repr.html").render(
        summary=result._summary(), tables=result._tables(), opened=(), footer=result._origin()
    )
