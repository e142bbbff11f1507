"""Static HTML for notebooks, which also shows where no kernel runs, as on GitHub."""

from oxinb.graph.identity import text
from oxinb.model.model import Model, graph_of
from oxinb.results.result import Result
from oxinb.views.html import templates
from oxinb.wording import listing, shorten


def model_html(model: Model) -> str:
    operators = [f"{op} {number:,}" for op, number in model.nodes["op"].value_counts().items()]
    return templates.get_template("repr.html").render(
        sentences=[
            repr(model).partition("\n")[0],
            *model.notes,
            shorten(text(graph_of(model).proto.doc_string), 400),
            f"Operators: {listing(operators, most=60)}.",
        ],
        tables={"inputs": model.inputs, "outputs": model.outputs},
        opened=("inputs", "outputs"),
        footer="",
    )


def result_html(result: Result) -> str:
    return templates.get_template("repr.html").render(
        sentences=result._sentences(), tables=result._tables(), opened=(), footer=result._origin()
    )
