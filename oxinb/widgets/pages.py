"""The explorer's tabs. They only draw results, and pass their buttons on."""

import base64
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import ipywidgets as widgets

from oxinb.advice.result import Advice
from oxinb.analyses.isolate.result import Isolation
from oxinb.results.findings import Audience
from oxinb.results.result import Result
from oxinb.views.export import chart_bytes, table_names
from oxinb.views.graph.svg import graph_svg
from oxinb.views.html import templates
from oxinb.widgets.analyses import ANALYSES
from oxinb.widgets.downloads import file_for
from oxinb.widgets.graph import GraphWidget
from oxinb.widgets.html_page import HtmlPage
from oxinb.widgets.shown import Shown

_macros: Any = templates.get_template("explorer.html").module
_SCREEN_DPI = 120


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
    _Page("Saved", "saved", "Type the path of a saved result under Model, or pick a recording from the samples."),
)


def _own_buttons(result: Result) -> str:
    if isinstance(result, Isolation) and result._bundle:
        return str(_macros.button("Download the reproducer", "reproducer"))
    if isinstance(result, Advice):
        changed = (name for name, each in result._candidates.items() if each.fixes and not each._on_cpu)
        return str(_macros.candidates(sorted(changed, key=lambda name: name != result._best.candidate)))
    return ""


class Pages:
    def __init__(
        self,
        attempt: Callable[[Callable[[], object]], None],
        start: Callable[[str, str], None],
        apply: Callable[[str], None],
    ) -> None:
        """`start` gets the name of an analysis and the text of its button; `apply` gets a candidate's name."""
        self.shown = Shown()
        self.graph = GraphWidget()
        self._attempt, self._start, self._apply = attempt, start, apply
        self._html = lru_cache(64)(self._render)
        self.summary, self._export = HtmlPage(self._pressed), HtmlPage(self._pressed)
        self._html_pages = {HtmlPage(self._pressed): page for page in _PAGES}
        titles = ["Graph", *(page.title for page in _PAGES), "Export"]
        self.tabs = widgets.Tab([self.graph, *self._html_pages, self._export], titles=titles)
        self.tabs.observe(lambda _: attempt(self._draw_open_tab), "selected_index")

    def show(self, shown: Shown) -> None:
        self.shown = shown
        if shown.main:
            self.summary.html = _macros.summary(
                shown.main._sentences(Audience.WIDGET), shown.remark, shown.main._origin()
            )
        self.graph.layout.display = None if shown.placement else "none"
        if shown.placement:
            columns = {title: each for result in shown.more.values() for title, each in result._node_columns().items()}
            self.graph.show(shown.placement, columns)
        self._draw_open_tab()

    def open_tab(self, title: str) -> None:
        self.tabs.selected_index = self.tabs.titles.index(title)

    def prepare(self) -> None:
        """Draw the closed tabs' charts ahead of time."""
        for page in _PAGES:
            self._html(page, self.shown.result(page.source))

    def static_html(self) -> str:
        placement, main = self.shown.placement, self.shown.main
        graph = base64.b64encode(graph_svg(placement).encode()).decode() if placement else ""
        return str(_macros.static(main._repr_html_() if main else "", graph))

    def _draw_open_tab(self) -> None:
        tab, shown = self.tabs.children[self.tabs.selected_index or 0], self.shown
        if page := self._html_pages.get(tab):
            buttons = str(_macros.offers(shown.offers.get(page.source, ())))
            tab.html = buttons + self._html(page, shown.result(page.source))
        elif tab is self._export and shown.main:
            tab.html = _macros.export(table_names(shown.main), shown.code)

    def _render(self, page: _Page, result: Result | None) -> str:
        if result is None:
            return str(_macros.page([page.when_empty], {}, {}, ""))
        names = [name for name in result._charts() if not page.charts or name in page.charts]
        charts = {name: base64.b64encode(chart_bytes(result, name, "png", _SCREEN_DPI)).decode() for name in names}
        tables = {name: table for name, table in result._tables().items() if not page.charts or name in page.tables}
        sentences = [] if page.charts else result._sentences(Audience.WIDGET)
        return _own_buttons(result) + str(_macros.page(sentences, charts, tables, result._origin()))

    def _pressed(self, tab: HtmlPage, button: dict[str, str]) -> None:
        page = self._html_pages.get(tab)
        if page and button["action"] == "start":
            self._attempt(lambda: self._start(page.source, button["name"]))
        elif button["action"] == "apply":
            self._attempt(lambda: self._apply(button["name"]))
        elif result := self.shown.result(page.source) if page else self.shown.main:
            self._attempt(lambda: tab.download(*file_for(button, result, self.shown), button["view"]))
