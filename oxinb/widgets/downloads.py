"""The file behind each of the explorer's download buttons, named after its model."""

import itertools
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from oxinb.model.model import Model, graph_of
from oxinb.model.pipeline import Pipeline
from oxinb.paths import user_path
from oxinb.views.export import chart_bytes, table_bytes, write
from oxinb.views.graph.svg import graph_svg
from oxinb.views.report import report_html
from oxinb.widgets.analyses import PLACEMENT, RUN
from oxinb.widgets.state import State
from oxinb.widgets.subject import file_name


def file_for(state: State, source: str, what: str, colour: str) -> tuple[str, bytes]:
    """`source` names a result on show. `what` is a kind of file, then ":" and what that kind needs to know."""
    shown, (kind, _, name) = state.shown[source], what.partition(":")
    result, choice = shown.result, shown.kept.choice if shown.kept else state.choice
    stem = choice.subject.stem if choice else result.model.replace(".onnx", "")
    match kind:
        case "chart" | "table":
            ending = f"{result._kind}-{name}".replace("_", "-")
            data = (chart_bytes if kind == "chart" else table_bytes)(result, *name.split("."))
        case "graph":
            ending, data = "graph.svg", graph_svg(result, state.columns, colour).encode("utf-8", "replace")
        case "report":
            results = [each for key, each in state.current.items() if key != PLACEMENT or RUN not in state.current]
            ending, data = "report.html", report_html(*dict.fromkeys(results or [result])).encode("utf-8", "replace")
        case _:
            with tempfile.TemporaryDirectory() as folder:
                file = _written(result, kind, name, Path(folder))
                ending, data = f"{name or file.stem}{file.suffix}", file.read_bytes()
    return f"{file_name(stem)}-{file_name(ending)}", data


def _written(result: Any, kind: str, name: str, folder: Path) -> Path:
    inside = folder / kind
    if kind == "result":
        result.save(file := folder / f"{result._kind.replace('_', '-')}.oxinb")
        return file
    if kind == "reproducer":
        result.export(inside)
    elif isinstance(candidate := result.best if result.stages else result.candidates[name], Pipeline):
        candidate.save(inside)
    else:
        Model.save(candidate, file := inside / "model.onnx")
        if not (candidate._saving_note(file.name) or graph_of(candidate).weight_files):
            return file
        (inside / "open.py").write_text(candidate.code, "utf-8")
    return Path(shutil.make_archive(str(inside), "zip", inside))


def save_into(folder: str, name: str, data: bytes) -> Path:
    """Never over another file."""
    first = user_path(folder).absolute() / name
    numbered = (first.with_stem(f"{first.stem} ({number})") for number in itertools.count(2))
    return write(next(each for each in itertools.chain([first], numbered) if not os.path.lexists(each)), data)
