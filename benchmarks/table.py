"""Writes a benchmark's figures as a Markdown table."""

from collections.abc import Iterable
from typing import Any

Figures = dict[str, Any]


def _cell(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(value) or "none"
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def _line(cells: Iterable[Any]) -> str:
    return f"| {' | '.join(map(_cell, cells))} |"


def markdown(figures: Figures, commit: str) -> str:
    """A dict among the figures is a row with columns, and the plain figures then go under the table.

    The figure "on" names the machine, where that is not this one. Without it, the table is dated by `commit`.
    """
    plain = {name: value for name, value in figures.items() if name != "on" and not isinstance(value, dict)}
    rows = {name: value for name, value in figures.items() if isinstance(value, dict)}
    if not rows:
        rows, plain = {name: {"Value": value} for name, value in plain.items()}, {}
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    table = [_line(["", *columns]), "|---" * (len(columns) + 1) + "|"]
    table += [_line([name, *(row.get(column, "") for column in columns)]) for name, row in rows.items()]
    under = [f"{name}: {_cell(value)}." for name, value in plain.items()]
    under.append(f"*{figures.get('on') or f'oxinb at {commit}'}*")
    return "\n".join([*table, "", *under])
