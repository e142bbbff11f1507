"""One offline HTML file for any results: findings, graph, charts, tables and provenance."""

import re
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.colors import to_hex

from oxinb.errors import OxinbError
from oxinb.paths import PathLike
from oxinb.results.result import Result
from oxinb.views import export
from oxinb.views.graph.embed import graph_html
from oxinb.views.html import templates

_MOST_ROWS = 500
_FROM_VALUES = ["scale"]  # a tensor's mean magnitude, which for a single element is its value


def report_html(result: Result, *more: Result) -> str:
    for each in more:
        if not isinstance(each, Result):
            raise OxinbError(
                f"A report is made of results, such as that of oxinb.place; not of a {type(each).__name__}."
            )
    sections = [_section(each) for each in (result, *more)]
    return templates.get_template("report.html").render(sections=sections, most_rows=_MOST_ROWS)


def save_report(path: PathLike, result: Result, *more: Result) -> Path:
    file = export.with_suffix(path, "A report", ".html", ".htm")
    return export.write(file, report_html(result, *more).encode("utf-8", "replace"))


def _section(result: Result) -> dict[str, Any]:
    placement, findings, raw = result._placed(), result._sentences(), result._raw_tables()
    origins = [result._origin()]
    if placement is not None:
        findings = findings + [each for each in placement._sentences() if each not in findings]
        origins.append(placement._origin())
    return {
        "kind": result._kind.replace("_", " "),
        "model": result.model,
        "findings": findings,
        "graph": "" if placement is None else graph_html(placement, result._node_columns() or None),
        "charts": [_inline_chart(result, name) for name in result._charts() if name not in result._DATA_CHARTS],
        "tables": {
            name: table.drop(columns=_FROM_VALUES, errors="ignore")
            for name, (_, table) in export.owned_tables(result).items()
            if name not in raw
        },
        "left_out": raw,
        "origins": "\n".join(dict.fromkeys(origins)).split("\n"),
    }


def _inline_chart(result: Result, name: str) -> str:
    """SVG whose text and axes take the page's colour, in a light theme or a dark one."""
    svg = export.chart_bytes(result, name, "svg", transparent=True).decode("utf-8")
    svg = re.sub(r"<(metadata|style)\b.*?</\1>", "", svg[svg.index("<svg") :], flags=re.DOTALL)
    ink = re.compile(
        "|".join({to_hex(matplotlib.rcParams["text.color"]), to_hex(matplotlib.rcParams["axes.edgecolor"])})
    )
    return re.sub(r"<[^>]*>", lambda tag: ink.sub("currentColor", tag[0]), svg)
