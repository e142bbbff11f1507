"""The explorer's tabs. They only draw results, and hand them out as files."""

import base64
import shutil
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from oxinb.measure.comparison import Comparison
from oxinb.measure.isolation.result import Isolation
from oxinb.placement.result import Placement
from oxinb.results.result import Result
from oxinb.views.export import chart_bytes, table_bytes, table_names
from oxinb.views.graph.svg import graph_svg
from oxinb.views.html import templates
from oxinb.views.report import report_html
from oxinb.widgets.analyses import ANALYSES
from oxinb.widgets.graph import GraphWidget
from oxinb.widgets.sheet import Sheet

_macros: Any = templates.get_template("explorer.html").module
_SCREEN_DPI = 120


@dataclass(frozen=True)
class Shown:
    """`more` has the variants and the analyses by name; `offers` has the buttons that start each analysis."""

    placement: Placement | None = None
    run: Comparison | None = None
    more: Mapping[str, Result] = field(default_factory=dict)
    offers: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    remark: str = ""
    code: str = ""

    @property
    def main(self) -> Result | None:
        return self.run or self.placement or next(iter(self.more.values()), None)

    def result(self, name: str) -> Result | None:
        return {"placement": self.placement, "run": self.run, **self.more}.get(name)


@dataclass(frozen=True)
class _Page:
    """`source` names its result. A page that names no charts has them all, with the findings and every table."""

    title: str
    source: str
    when_empty: str
    charts: tuple[str, ...] = ()
    tables: tuple[str, ...] = ()


_UNMEASURED = "Press Run to measure."
_PAGES = (
    _Page("Placement", "placement", ""),
    _Page("Speed", "run", _UNMEASURED, ("latency", "distribution", "run_order", "startup"), ("latency", "inputs")),
    _Page("Error", "run", _UNMEASURED, ("error", "error_histogram"), ("errors",)),
    _Page("Variants", "side_by_side", "Run two variants to see them side by side."),
    *(_Page(each.title, name, each.about) for name, each in ANALYSES.items()),
)


def _own_buttons(result: Result) -> str:
    if isinstance(result, Isolation) and result._bundle:
        return str(_macros.button("Download the reproducer", "reproducer"))
    return ""


class Pages:
    def __init__(self, attempt: Callable[[Callable[[], object]], None], start: Callable[[str, str], None]) -> None:
        """`start` gets the name of an analysis and the text of the button that was pressed."""
        self.shown = Shown()
        self.graph = GraphWidget()
        self._attempt, self._start = attempt, start
        self._html = lru_cache(64)(self._render)
        self.summary, self._export = Sheet(self._pressed), Sheet(self._pressed)
        self._sheets = {Sheet(self._pressed): page for page in _PAGES}
        titles = ["Graph", *(page.title for page in _PAGES), "Export"]
        self.tabs = widgets.Tab([self.graph, *self._sheets, self._export], titles=titles)
        self.tabs.observe(lambda _: attempt(self._draw_open_tab), "selected_index")

    def show(self, shown: Shown) -> None:
        self.shown = shown
        if shown.main:
            self.summary.html = _macros.summary(shown.main._findings(), shown.remark, shown.main._origin())
        self.graph.layout.display = None if shown.placement else "none"
        if shown.placement:
            columns = {title: each for result in shown.more.values() for title, each in result._node_columns().items()}
            self.graph.show(shown.placement, columns)
        self._draw_open_tab()

    def prepare(self) -> None:
        """Draw the closed tabs' charts ahead of time."""
        for page in _PAGES:
            self._html(page, self.shown.result(page.source))

    def static_html(self) -> str:
        placement, main = self.shown.placement, self.shown.main
        graph = base64.b64encode(graph_svg(placement).encode()).decode() if placement else ""
        return str(_macros.static(main._repr_html_() if main else "", graph))

    def _draw_open_tab(self) -> None:
        sheet, shown = self.tabs.children[self.tabs.selected_index or 0], self.shown
        if page := self._sheets.get(sheet):
            buttons = str(_macros.offers(shown.offers.get(page.source, ())))
            sheet.html = buttons + self._html(page, shown.result(page.source))
        elif sheet is self._export and shown.main:
            sheet.html = _macros.export(table_names(shown.main), shown.code)

    def _render(self, page: _Page, result: Result | None) -> str:
        if result is None:
            return str(_macros.page([page.when_empty], {}, {}, ""))
        names = [name for name in result._charts() if not page.charts or name in page.charts]
        charts = {name: base64.b64encode(chart_bytes(result, name, "png", _SCREEN_DPI)).decode() for name in names}
        tables = {name: table for name, table in result._tables().items() if not page.charts or name in page.tables}
        sentences = [] if page.charts else result._findings()
        return _own_buttons(result) + str(_macros.page(sentences, charts, tables, result._origin()))

    def _pressed(self, sheet: Sheet, button: dict[str, str]) -> None:
        page = self._sheets.get(sheet)
        if page and button["action"] == "start":
            self._attempt(lambda: self._start(page.source, button["name"]))
        elif result := self.shown.result(page.source) if page else self.shown.main:
            self._attempt(lambda: sheet.download(*self._file(result, button), button["view"]))

    def _file(self, result: Result, button: dict[str, str]) -> tuple[str, bytes]:
        name, format = button["name"], button["format"]
        match button["action"]:
            case "chart":
                return f"{name}.{format}", chart_bytes(result, name, format)
            case "table":
                return f"{name}.{format}", table_bytes(result, name, format)
            case "graph" if self.shown.placement:
                return "graph.svg", graph_svg(self.shown.placement).encode()
            case "report":
                more = (each for each in self.shown.more.values() if each is not result)
                return "report.html", report_html(result, *more).encode()
        with tempfile.TemporaryDirectory() as folder:
            if button["action"] == "reproducer" and isinstance(result, Isolation):
                result.export(inside := Path(folder, "reproducer"))
                file = Path(shutil.make_archive(str(inside), "zip", inside))
            else:
                result.save(file := Path(folder, f"{result._kind}.oxinb"))
            return file.name, file.read_bytes()
