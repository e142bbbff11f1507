"""The file behind each of the explorer's download buttons, named after its model."""

import itertools
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from oxinb.paths import user_path
from oxinb.views.export import chart_bytes, table_bytes, write
from oxinb.views.report import report_html
from oxinb.widgets.analyses import ADVICE, PLACEMENT, RUN
from oxinb.widgets.fixes import Fix
from oxinb.widgets.graph import GraphWidget
from oxinb.widgets.state import State
from oxinb.widgets.subject import file_name


def fix_file(state: State, source: str, candidate: str) -> tuple[str, bytes]:
    """A candidate of the advice on show, or else the chosen version."""
    if state.choice and source != ADVICE:
        fix = Fix.of(state.choice)
    else:
        fix = Fix.offered(state.shown[ADVICE].result, candidate, state.stem)
    with tempfile.TemporaryDirectory() as folder:
        return fix.file, fix.write(Path(folder, "fix"), state.settings.language).read_bytes()


def file_for(state: State, source: str, what: str, graph: GraphWidget) -> tuple[str, bytes]:
    """`source` names a result on show. `what` is a kind of file, then ":" and what that kind needs to know."""
    result, (kind, _, name) = state.shown[source].result, what.partition(":")
    match kind:
        case "chart" | "table":
            ending = f"{result._kind}-{name}".replace("_", "-")
            data = (chart_bytes if kind == "chart" else table_bytes)(result, *name.split("."))
        case "graph":
            ending, data = "graph.svg", graph.svg(whole=name == "whole").encode("utf-8", "replace")
        case "report":
            ending, data = "report.html", _report(state).encode("utf-8", "replace")
        case _:
            with tempfile.TemporaryDirectory() as folder:
                file = _written(result, kind, Path(folder))
                ending, data = file.name, file.read_bytes()
    return f"{file_name(state.stem)}-{file_name(ending)}", data


def _report(state: State) -> str:
    """Of all that is on show. A run has its placement with it."""
    shown = [each for name, each in state.shown.items() if name != PLACEMENT or RUN not in state.current]
    return report_html(*dict.fromkeys(each.result for each in shown), old={each.result: each.old for each in shown})


def _written(result: Any, kind: str, folder: Path) -> Path:
    if kind == "result":
        result.save(file := folder / f"{result._kind.replace('_', '-')}.oxinb")
        return file
    result.export(inside := folder / kind)
    return Path(shutil.make_archive(str(inside), "zip", inside))


def save_into(folder: str, name: str, data: bytes) -> Path:
    """Never over another file."""
    first = user_path(folder).absolute() / name
    numbered = (first.with_stem(f"{first.stem} ({number})") for number in itertools.count(2))
    return write(next(each for each in itertools.chain([first], numbered) if not os.path.lexists(each)), data)
