"""The catalogue of operators, with a search box."""

import base64
import io
from typing import Any

import ipywidgets
import pandas as pd
from matplotlib.figure import Figure

from oxinb.backends.catalogue.differences import basic_differences
from oxinb.backends.catalogue.table import operators
from oxinb.backends.tables.target import load_target
from oxinb.errors import OxinbError
from oxinb.views.charts.frame import OWN_FIGURE
from oxinb.views.charts.operators import plot_opsets
from oxinb.views.html import templates
from oxinb.widgets.html_page import HtmlPage
from oxinb.widgets.lasting import Lasting
from oxinb.wording import count

_TABS = LIST, OPSETS, DIFFERENCES = ("Operators", "Opsets", "Basic table")
_MOST_STATIC_ROWS = 20


class OperatorBrowser:
    def __init__(self, search: str) -> None:
        self._found = operators(search)
        self._search = ipywidgets.Text(search or "", placeholder="Conv2D, Multiply, DML_OPERATOR_GEMM, pooling")
        self._search.layout.width = "min(420px, 100%)"
        self._tabs = ipywidgets.Tab([HtmlPage(lambda *_: None) for _ in _TABS], titles=_TABS)
        row = ipywidgets.HBox([ipywidgets.Label("Search"), self._search]).add_class("oxinb-row")
        self._box = ipywidgets.VBox([row, self._tabs]).add_class("oxinb-explorer")
        self._search.observe(self._show, "value")
        self._tabs.observe(self._show, "selected_index")
        self._show()

    @property
    def table(self) -> pd.DataFrame:
        """The operators that the search finds."""
        return self._found.copy()

    def _show(self, _change: Any = None) -> None:
        """Only the tab in view is drawn, so that typing does not wait for the chart."""
        self._found = operators(self._search.value)
        index = self._tabs.selected_index or 0
        self._tabs.children[index].html = self._page(_TABS[index])

    def _page(self, tab: str, most: int | None = None) -> str:
        searched = bool(self._search.value.strip())
        page: dict[str, Any] = {"found": repr(self), "rows": [], "chart": "", "differences": None}
        if tab == LIST:
            page |= {"rows": [row for _, row in self._found[:most].iterrows()], "total": len(self._found)}
            page |= {"opened": searched, "notes": {name: load_target(name).notes[0] for name in ("oxionnx", "basic")}}
        elif tab == OPSETS:
            try:
                page |= {"chart": _chart(self._found if searched else None), "found": ""}
            except OxinbError:
                page["found"] = "The search finds no operator of ONNX's default domain."
        else:
            table = basic_differences()
            names = self._found.loc[self._found["table_name"] != "", "table_name"]
            table = table[table["name"].isin(names)] if searched else table
            found = f"{count(len(table), 'difference')} between the published basic table and the real provider"
            page |= {"differences": table, "found": found}
        return templates.get_template("operators.html").render(page)

    def __repr__(self) -> str:
        search = self._search.value.strip()
        return count(len(self._found), "operator") + (f" found for '{search}'" if search else "")

    def _ipython_display_(self) -> None:
        (lasting := Lasting(self._box)).show_widget()
        lasting.show_static(self._page(LIST, _MOST_STATIC_ROWS), repr(self))


def _chart(rows: pd.DataFrame | None) -> str:
    figure, png = Figure(layout="constrained", label=OWN_FIGURE), io.BytesIO()
    plot_opsets(rows, figure.subplots())
    figure.savefig(png, format="png", dpi=130)
    return base64.b64encode(png.getvalue()).decode("ascii")
