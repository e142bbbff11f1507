"""One offline HTML file for any results: findings, graph, charts, tables and provenance."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from oxinb.errors import OxinbError
from oxinb.paths import PathLike
from oxinb.placement.result import Placement
from oxinb.results.result import Result
from oxinb.results.summary import Summary
from oxinb.views import export
from oxinb.views.graph.embed import graph_html
from oxinb.views.html import templates
from oxinb.views.links import Links
from oxinb.views.theme import inline_chart

_MOST_ROWS = 500
_FROM_VALUES = ["scale"]  # a tensor's mean magnitude, which for a single element is its value


@dataclass
class _Graph:
    """One placement, drawn in the section of the first result that has it, in the colours of them all."""

    placement: Placement
    first: Result
    anchor: str
    columns: dict[str, Any] = field(default_factory=dict)

    def is_of(self, other: Placement) -> bool:
        own = self.placement
        return (own.model, own.source) == (other.model, other.source) and all(
            getattr(own, name).equals(getattr(other, name)) for name in ("nodes", "transfers", "warnings")
        )


def report_html(result: Result, *more: Result, old: Mapping[Result, str] | None = None) -> str:
    """`old` says of any result that was made with other settings than the rest what those were."""
    for each in more:
        if not isinstance(each, Result):
            raise OxinbError(
                f"A report is made of results, such as that of oxinb.place; not of a {type(each).__name__}."
            )
    old, graphs, drawn = old or {}, list[_Graph](), list[tuple[Result, _Graph | None]]()
    for each in (result, *more):
        placement = each._placed()
        graph = next((known for known in graphs if placement and known.is_of(placement)), None)
        if graph and each is placement:  # all that it has to say has been said
            continue
        if placement and not graph:
            graphs.append(graph := _Graph(placement, each, f"graph-{len(graphs) + 1}"))
        if graph and not old.get(each):
            for title, values in each._node_columns().items():
                graph.columns[f"{title}, result {len(drawn) + 1}" if title in graph.columns else title] = values
        drawn.append((each, graph))
    sections = [_section(each, graph) | {"old": old.get(each, "")} for each, graph in drawn]
    return templates.get_template("report.html").render(sections=sections, most_rows=_MOST_ROWS)


def save_report(path: PathLike, result: Result, *more: Result) -> Path:
    file = export.with_suffix(path, "A report", ".html", ".htm")
    return export.write(file, report_html(result, *more).encode("utf-8", "replace"))


def _section(result: Result, graph: _Graph | None) -> dict[str, Any]:
    placement, findings, raw = result._placed(), result._ordered_findings(), result._raw_tables()
    origins = [result._origin()]
    is_first = graph is not None and graph.first is result
    if placement and is_first:
        said = {each.text for each in findings}
        findings += [each for each in placement._ordered_findings() if each.text not in said]
        origins.append(placement._origin())
    charts = (name for name, plot in result._charts().items() if is_first or not _is_method_of(plot, placement))
    return {
        "kind": result._kind.replace("_", " "),
        "model": result.model,
        "summary": Summary.of(findings),
        "links": Links(placement),
        "anchor": graph.anchor if graph else "",
        "graph": graph_html(graph.placement, graph.columns) if graph and is_first else "",
        "charts": [inline_chart(result, name) for name in charts if name not in result._DATA_CHARTS],
        "tables": {
            name: table.drop(columns=_FROM_VALUES, errors="ignore")
            for name, (owner, table) in export.owned_tables(result).items()
            if name not in raw and (is_first or owner is result)
        },
        "left_out": raw,
        "origins": "\n".join(dict.fromkeys(origins)).split("\n"),
    }


def _is_method_of(plot: Any, placement: Placement | None) -> bool:
    return placement is not None and getattr(plot, "__self__", None) is placement
