"""`explore_operators`, apart from its widget so that importing oxinb loads no widget library."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from oxinb.widgets.operator_browser import OperatorBrowser


def explore_operators(search: str = "") -> "OperatorBrowser":
    """`operators`, `plot_opsets` and `basic_differences` in one widget, with a search box."""
    from oxinb.widgets.operator_browser import OperatorBrowser

    return OperatorBrowser(search)
