"""The explorer's tabs. They only draw results, and hand them out as files."""

import base64
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import ipywidgets as widgets

from oxinb.measure.comparison import Comparison
from oxinb.placement.result import Placement
from oxinb.results.result import Result
from oxinb.views.export import chart_bytes, table_bytes, table_names
from oxinb.views.graph.svg import graph_svg
from oxinb.views.html import templates
from oxinb.views.report import report_html
from oxinb.widgets.graph import GraphWidget
from oxinb.widgets.sheet import Sheet

_macros: Any = templates.get_template("explorer.html").module
_SCREEN_DPI = 120


@dataclass(frozen=True)
class Shown:
    placement: Placement | None = None
    run: Comparison | None = None
    variants: Result | None = None
    remark: str = ""
    code: str = ""

    @property
    def main(self) -> Result | None:
        return self.run or self.placement


@dataclass(frozen=True)
class _Page:
    """`source` is a field of Shown. A page that names no charts has them all, and the findings."""

    title: str
    source: str
    when_empty: str
    charts: tuple[str, ...] = ()
    tables: tuple[str, ...] = ()


_UNMEASURED = "Press Run to measure."
_PAGES = (
    _Page("Placement", "placement", "", tables=("causes", "warnings", "transfers")),
    _Page("Speed", "run", _UNMEASURED, ("latency", "distribution", "run_order", "startup"), ("latency", "inputs")),
    _Page("Error", "run", _UNMEASURED, ("error", "error_histogram"), ("errors",)),
    _Page("Variants", "variants", "Run two variants to see them side by side.", tables=("latency", "differences")),
)


class Pages:
    def __init__(self, attempt: Callable[[Callable[[], object]], None]) -> None:
        self.shown = Shown()
        self.graph = GraphWidget()
        self._attempt = attempt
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
        if shown.placement:
            self.graph.show(shown.placement, shown.run._node_columns() if shown.run else None)
        self._draw_open_tab()

    def prepare(self) -> None:
        """Draw the closed tabs' charts ahead of time."""
        for page in _PAGES:
            self._html(page, getattr(self.shown, page.source))

    def static_html(self) -> str:
        placement, main = self.shown.placement, self.shown.main
        graph = base64.b64encode(graph_svg(placement).encode()).decode() if placement else ""
        return str(_macros.static(main._repr_html_() if main else "", graph))

    def _draw_open_tab(self) -> None:
        sheet, shown = self.tabs.children[self.tabs.selected_index or 0], self.shown
        if page := self._sheets.get(sheet):
            sheet.html = self._html(page, getattr(shown, page.source))
        elif sheet is self._export and shown.main:
            sheet.html = _macros.export(table_names(shown.main), shown.code)

    def _render(self, page: _Page, result: Result | None) -> str:
        if result is None:
            return str(_macros.page([page.when_empty], {}, {}))
        names = [name for name in result._charts() if not page.charts or name in page.charts]
        charts = {name: base64.b64encode(chart_bytes(result, name, "png", _SCREEN_DPI)).decode() for name in names}
        tables = {name: table for name, table in result._tables().items() if name in page.tables}
        return str(_macros.page([] if page.charts else result._findings(), charts, tables))

    def _pressed(self, sheet: Sheet, button: dict[str, str]) -> None:
        page = self._sheets.get(sheet)
        result = getattr(self.shown, page.source) if page else self.shown.main
        if result:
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
                return "report.html", report_html(result, *filter(None, [self.shown.variants])).encode()
        with tempfile.TemporaryDirectory() as folder:
            result.save(file := Path(folder, f"{result._kind}.oxinb"))
            return file.name, file.read_bytes()
